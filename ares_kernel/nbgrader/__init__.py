"""Grading with nbgrader."""

from typing import Any

__all__ = ["configure"]


def configure(c: Any) -> None:
    """Makes a course grade in the sandbox. Call it in `nbgrader_config.py`."""
    from ares_kernel.nbgrader.plug import plug_in  # nbgrader takes seconds to import, and workers do without it

    plug_in(c)
