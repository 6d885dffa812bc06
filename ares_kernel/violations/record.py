"""One blocked operation or one stop, as plain data."""

import functools
from dataclasses import asdict, dataclass, field
from typing import Any

MIME = "application/vnd.ares.violation.v1+json"
KINDS = ("PolicyViolation", "CellTimeout", "LimitExceeded", "CellCrashed", "PolicyError", "GraderFault", "Notice")


@dataclass(frozen=True)
class Place:
    """A line of a cell or of a module."""

    origin: str  # "Cell 4" or "mine.py"
    line: int
    source: str = ""
    function: str = ""
    trusted: bool = False

    def __str__(self) -> str:
        return f"{self.origin}, line {self.line}" + (f", in {self.function}()" if self.function else "")


@dataclass
class Violation:
    kind: str  # the name of its exception
    domain: str  # files, network, commands, threads, imports, denied, limits, setup or examiner
    action: str
    target: str
    summary: str  # what happened: "reading data/x.csv"
    explanation: str = ""  # for the student: what is allowed, or what to do now
    remedy: str = ""  # for the instructor
    place: Place | None = None
    path: str = ""  # how the static check got there
    grant: Any = None  # the policy entry that would allow it
    trusted: bool = False  # whether trusted code was responsible
    count: int = 1
    others: list[str] = field(default_factory=list)  # further targets that were folded into this one

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(data: object) -> "Violation | None":
        """None for all that is no record. It comes from a kernel, where a cell can display anything."""
        from pydantic import ValidationError

        try:
            violation: Violation | None = _adapter().validate_python(data) if data else None
        except ValidationError:
            return None
        return violation if violation and violation.kind in KINDS else None


@functools.cache
def _adapter() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Violation)
