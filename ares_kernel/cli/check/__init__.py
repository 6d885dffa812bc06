"""`ares check`: finds mistakes in policies, notebooks and courses."""
