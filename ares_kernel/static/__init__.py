"""Analyses a student's code before it runs, and rejects any use of a domain in which the policy allows nothing."""
