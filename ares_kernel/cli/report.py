"""`ares report`."""

import contextlib
import importlib.util
from pathlib import Path

from ares_kernel.cli.console import say, shown, warn
from ares_kernel.util.errors import SetupError


def report(assignment: str | None) -> int:
    """Without an assignment, it writes a report for each one that has grades."""
    if importlib.util.find_spec("nbgrader") is None:
        raise SetupError('ares report needs nbgrader; in the ares-kernel folder, run: pip install ".[grading]"')
    from nbgrader.converters import Autograde

    from ares_kernel.nbgrader.course import app_for
    from ares_kernel.nbgrader.gradebook.report import report_again

    app = app_for(Path.cwd())
    converter = Autograde(coursedir=app.coursedir, parent=app)
    with contextlib.chdir(converter.coursedir.root):
        pages = report_again(converter, Path(assignment).name if assignment else None)
    for page, warnings in pages:
        for warning in warnings:
            warn(warning)
        say(f"Report: {shown(page)}")
    return 0
