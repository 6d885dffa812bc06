"""Runs the cases of a test file inside a kernel, one for each test cell that the grader has generated."""
