"""`run_cell`, which tests an answer that is a whole program by running its cell again.

`api.py` runs where the test does, and `execution.py` runs in the student's process.
"""
