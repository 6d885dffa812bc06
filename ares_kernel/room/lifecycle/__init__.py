"""Starts and ends sandboxed processes, and manages their scratch folders."""
