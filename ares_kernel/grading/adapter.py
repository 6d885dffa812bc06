"""What a run of the grader is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class GradingOptions:
    """The choices that nbgrader's converter has no setting for."""

    only: Sequence[str] = ()  # statuses and causes' ids
    is_dry: bool = False
    checks_solution: bool = True
    policy: Path | None = None  # in place of the course's own, for a dry run
    is_nbgraders: bool = False  # `nbgrader autograde` or the Formgrader asks, and keeps its own rules of what to grade
