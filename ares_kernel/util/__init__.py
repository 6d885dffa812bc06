"""General utilities: the error for invalid input, safe file writing, and the base class of file models."""
