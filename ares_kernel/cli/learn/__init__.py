"""`ares learn`: writes a policy from a run of the instructor's solution."""
