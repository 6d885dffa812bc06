"""Limits and folds the output of a cell, and shows cards."""
