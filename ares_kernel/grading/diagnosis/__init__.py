"""Explains why a test failed, and groups equal causes across the class."""
