"""`ares review`: grading by hand, for every kind of course."""
