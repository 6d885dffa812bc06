"""Finds a student's notebooks, and rebuilds them from the instructor's cells."""
