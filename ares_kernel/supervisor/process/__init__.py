"""Starts, polls and ends kernel processes."""
