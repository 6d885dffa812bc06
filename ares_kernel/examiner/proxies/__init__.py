"""Proxies for objects that stay in the other process."""
