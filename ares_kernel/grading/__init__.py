"""The grading pipeline, which is the same for every kind of course.

An adapter provides the assignment, the submissions and a grade store, as `adapter.py` describes. `pipeline.py` then
selects the submissions that are due (`selection.py`), checks the instructor's solution (`solution.py`), and takes each
submission through `submission/`, `run/` and `diagnosis/` to its record (`records.py`).

A template is the instructor's notebook with all its tests, and with stubs in place of the answers.
"""
