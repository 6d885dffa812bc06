"""The options of one grading run. The command line needs them before the rest of the pipeline is imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class GradingOptions:
    """Which submissions to grade, and how."""

    only: Sequence[str] = ()  # statuses and ids of causes
    force: bool = False
    is_dry: bool = False
    checks_solution: bool = True
    policy: Path | None = None  # replaces the assignment's own
    output: Path | None = None  # where grades.csv and the students' files are written
    # Another program has asked. It has its own rules for what to grade, and cannot be refused.
    is_embedded: bool = False
