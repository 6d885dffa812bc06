"""The id, the role and the points of a notebook cell.

They are stored in nbgrader's metadata format, which instructors' tools already write. This is the only module outside
the nbgrader adapter that grading asks about the format.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

TRUSTED_TAG = "ares-trusted"
CONTINUATION = "ares_continuation"  # in the metadata of the second part of a cell that the grader has split
CHECK_NAME = "ares_check_name"  # in the metadata of a test that runs wherever a student's cell asks for it
NUMBER = "ares_number"  # in the metadata of a student's cell that the grader has moved: its number in their file
QUESTION = "ares_question"  # in the metadata of a cell without nbgrader's marks that is graded by hand
SAVED_OUTPUTS = "ares_saved_outputs"  # in the metadata of a student's cell, until its job is made; as JSON
USED_NAMES = "ares_used_names"  # in the metadata of a cell that Ares generated to run a test file
GRADERS_LINE = re.compile(r"^_otter_\w+\(.*\)\n?", re.MULTILINE)  # which the grader has added to a student's cell

Cell = Mapping[str, Any]
# Students edit an `answer` and a `free` cell. A `test` and a `locked` cell belong to the instructor.
Role = Literal["answer", "test", "locked", "free"]


@dataclass(frozen=True)
class CellSpec:
    """What an assignment says about one of its cells."""

    id: str | None
    role: Role
    points: object = None  # as it is written in the notebook; None for a cell that earns none

    @property
    def max_points(self) -> float:
        return float(str(self.points or 0))

    @property
    def is_instructors(self) -> bool:
        return self.role in ("test", "locked")


def marks_of(cell: Cell) -> dict[str, Any] | None:
    marks: dict[str, Any] | None = cell["metadata"].get("nbgrader")
    return marks


def spec_of(cell: Cell) -> CellSpec:
    marks = marks_of(cell) or {}
    is_code = cell["cell_type"] == "code"
    role: Role = "free"
    if marks.get("solution"):
        role = "answer"
    elif marks.get("grade") and is_code:
        role = "test"
    elif any(map(marks.get, ("locked", "grade", "task"))) or (is_code and TRUSTED_TAG in tags_of(cell)):
        role = "locked"
    name = marks.get("grade_id")
    points = marks.get("points", 0) if marks.get("grade") or marks.get("task") else None
    return CellSpec(name if isinstance(name, str) else None, role, points)


def cell_id(cell: Cell) -> str | None:
    return spec_of(cell).id


def is_answer(cell: Cell) -> bool:
    return spec_of(cell).role == "answer"


def is_instructors(cell: Cell) -> bool:
    return spec_of(cell).is_instructors


def names_used_by_case(cell: Cell) -> list[str] | None:
    """Returns the names that a generated test cell may read from the notebook. For any other cell, it is None."""
    names: list[str] | None = cell["metadata"].get(USED_NAMES)
    return names


def tags_of(cell: Cell) -> list[str]:
    return list(cell["metadata"].get("tags", ()))


def manual_answers(cells: Iterable[Any]) -> dict[str, list[Any]]:
    """Returns the cells of each question that is graded by hand, with those that the student has added below it."""
    found: dict[str, list[Any]] = {}
    current: list[Any] = []
    for cell in cells:
        spec = spec_of(cell)
        if name := cell["metadata"].get(QUESTION):
            found.setdefault(name, []).append(cell)
        elif spec.role == "free":
            current.append(cell)
        else:
            current = [cell] if spec.role == "answer" else []
            if spec.id and spec.role != "test" and spec.points is not None:
                found[spec.id] = current
    return found
