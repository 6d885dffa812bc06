"""Measures the resources that Linux cannot limit without privileges."""
