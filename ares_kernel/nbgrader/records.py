"""What is kept of each submission's run, in .ares/ in the course. The report is made from these."""

from pathlib import Path
from typing import Literal
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from ares_kernel.policy.saving import save
from ares_kernel.violations.record import Violation
from ares_kernel.violations.render import headline

Status = Literal["graded", "blocked", "timed out", "crashed", "unreadable", "grader fault"]
# The first that a submission has decides.
_STATUS: dict[str, Status] = {
    "GraderFault": "grader fault",
    "CellCrashed": "crashed",
    "CellTimeout": "timed out",
    "LimitExceeded": "blocked",
    "PolicyViolation": "blocked",
}
MOST_INCIDENTS = 100


class Incident(BaseModel):
    notebook: str
    cell: str  # its nbgrader id, or its position
    kind: str
    domain: str
    cause: str
    place: str
    remedy: str
    count: int

    @classmethod
    def of(cls, violation: Violation, notebook: str, cell: str) -> "Incident":
        place, once = violation.place, Violation(violation.kind, "", "", "", violation.summary)
        texts = {
            "cause": headline(once),
            "place": f"{place}: {place.source}" if place else "",
            "remedy": violation.remedy,
        }
        short = {key: text[:500].encode(errors="replace").decode() for key, text in texts.items()}
        return cls(
            notebook=notebook,
            cell=cell,
            kind=violation.kind,
            domain=violation.domain[:50],
            count=violation.count,
            **short,
        )


class Record(BaseModel):
    version: Literal[1] = 1
    student: str
    status: Status = "graded"
    in_progress: bool = False
    review: bool = False  # a person should look at it
    notes: list[str] = []
    violations: list[Incident] = []
    policy_digest: str | None = None
    layers: dict[str, str] = {}

    def add(self, incidents: list[Incident]) -> None:
        kinds = {incident.kind for incident in [*self.violations, *incidents]}
        self.violations = [*self.violations, *incidents][:MOST_INCIDENTS]
        if self.status not in ("unreadable", "grader fault"):
            self.status = next((status for kind, status in _STATUS.items() if kind in kinds), "graded")


class Records:
    def __init__(self, root: str, assignment: str) -> None:
        self.folder = Path(root, ".ares", assignment)

    def _path(self, student: str) -> Path:
        return self.folder / f"{quote(student, safe=' ', errors='surrogateescape')[:240]}.json"

    def write(self, record: Record) -> None:
        record.notes = [note[:2000].encode(errors="replace").decode() for note in record.notes]
        save(self._path(record.student), record.model_dump_json())

    def read(self, student: str) -> Record | None:
        try:
            return Record.model_validate_json(self._path(student).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
