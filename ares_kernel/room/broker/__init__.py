"""Answers, from outside the sandbox, the system calls that no static rule can decide."""
