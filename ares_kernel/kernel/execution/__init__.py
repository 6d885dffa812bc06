"""Runs a student's cell statement by statement, and a trusted cell exactly as it was written."""
