"""Encodes and decodes values that are copied between the two processes."""
