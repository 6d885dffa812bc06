"""Enforces time limits from outside the kernel."""
