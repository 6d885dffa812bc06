"""Tests and trusted modules in a process of their own, and the bridge to the student's."""
