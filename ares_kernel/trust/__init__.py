"""Whose code is whose: the seal, attribution by stack, and the rule for names."""
