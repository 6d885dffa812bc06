"""Reads a student's code before it runs, and rejects the use of a domain that has no allowance at all."""
