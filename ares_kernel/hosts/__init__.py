"""Every private name of another package that Ares touches, in a module for each host."""
