"""Grades a download from a learning management system (LMS) against a pytest file or a notebook, with no course."""
