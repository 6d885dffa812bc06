"""The private names of pandas and Otter-Grader."""

from typing import Any


def update_in_place(target: Any, new: object) -> None:
    """Replaces the content of a Series or a DataFrame, as pandas's own `inplace=True` does."""
    target._update_inplace(new)


def leave_grading_mode(notebook_class: Any) -> None:
    """Undoes Otter's `Notebook.init_grading_mode`."""
    notebook_class._grading_mode = False
    notebook_class._tests_dir_override = None
