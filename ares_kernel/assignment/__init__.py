"""Everything that a kernel starts with: the notebooks, the seal, the trusted modules and their policy."""
