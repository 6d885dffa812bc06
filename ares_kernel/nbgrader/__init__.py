"""The plug-in for nbgrader, and its gradebook."""

import os
import sys

from traitlets.config import Config

__all__ = ["configure", "sandbox_validate"]


def configure(c: Config) -> None:
    """Makes a course grade in the sandbox. Call it in `nbgrader_config.py`."""
    from ares_kernel.nbgrader.plugin import plug_in  # nbgrader takes seconds to import, and workers do without it

    plug_in(c)


def sandbox_validate() -> None:
    """Makes Validate use the sandbox in this process. For `nbgrader validate`, call it in `nbgrader_config.py`."""
    # nbgrader has put the student's folder first on the path, and nothing that Ares imports may come from there.
    path = sys.path[:]
    sys.path[:] = [entry for entry in path if entry not in ("", ".", os.getcwd())]
    try:
        from ares_kernel.nbgrader.validate import extend_validator
    finally:
        sys.path[:] = path
    extend_validator()
