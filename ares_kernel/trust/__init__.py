"""Separates student code from trusted code: attribution by stack, module loading and the protection of names."""
