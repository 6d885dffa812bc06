"""The gradebook data that the report uses, as plain values."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Column:
    """A cell that earns points."""

    notebook: str
    cell: str  # its nbgrader id
    max_points: float
    by_hand: bool = False
    input_index: int | None = field(default=None, compare=False)  # of its score among the Formgrader's input fields


@dataclass(frozen=True)
class Mark:
    """One student's grade for one cell."""

    auto: float | None = None
    manual: float | None = None
    extra: float | None = None
    waits: bool = False  # nbgrader's "needs manual grade"

    @property
    def score(self) -> float | None:
        """The manual grade if there is one, or else the automatic grade, without extra credit."""
        return self.auto if self.manual is None else self.manual

    @property
    def points(self) -> float | None:
        """The score plus extra credit. As in nbgrader, extra credit counts only if there is a score."""
        return None if self.score is None else self.score + (self.extra or 0)

    @property
    def is_below_automatic(self) -> bool:
        return self.manual is not None and self.auto is not None and self.manual < self.auto


@dataclass(frozen=True)
class Links:
    """The locations at which a graded notebook can be viewed."""

    file: Path | None
    formgrader_id: str | None = None  # None without an nbgrader course


@dataclass(frozen=True)
class StudentMarks:
    """One student's submission in the gradebook."""

    marks: dict[Column, Mark] = field(default_factory=dict)
    penalty: float = 0
    name: str = ""
    links: dict[str, Links] = field(default_factory=dict)  # by notebook
    lms_id: str = ""


@dataclass(frozen=True)
class ClassMarks:
    """One assignment in the gradebook."""

    columns: list[Column]
    entries: dict[str, StudentMarks]  # by student
