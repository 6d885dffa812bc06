"""One blocked operation or one stop, as plain data."""

import functools
import json
import logging
import re
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Final

from ares_kernel.language import _, english, translated

if TYPE_CHECKING:
    from pydantic import TypeAdapter

log = logging.getLogger(__name__)

MIME: Final = "application/vnd.ares.violation.v1+json"
KINDS = ("PolicyViolation", "CellTimeout", "LimitExceeded", "CellCrashed", "PolicyError", "GraderFault", "Notice")
_TEXT_FIELDS = ("target", "summary", "explanation", "remedy", "path")  # the fields that may be translated


@dataclass(frozen=True)
class Place:
    """A line of a cell or of a module."""

    origin: str  # "Cell 4" or "mine.py"
    line: int
    source: str = ""
    function: str = ""
    trusted: bool = False

    def __str__(self) -> str:
        template = _("{origin}, line {line}, in {function}()") if self.function else _("{origin}, line {line}")
        return template.format(origin=show_origin(self.origin), line=self.line, function=self.function)


def show_origin(origin: str) -> str:
    """Translates an origin for display. Stored origins identify cells, so they are always English."""
    cell = re.fullmatch(r"Cell (\d+)", origin)
    return _("Cell {number}").format(number=cell[1]) if cell else origin


@dataclass
class Violation:
    """The contents of one card. A kernel or its supervisor creates it, and sends it as JSON under `MIME`."""

    kind: str  # the name of its exception
    domain: str  # files, network, commands, threads, imports, denied, limits, setup or examiner
    action: str
    target: str
    summary: str  # what happened: "reading data/x.csv"
    explanation: str = ""  # for the student: what is allowed, or what to do now
    remedy: str = ""  # for the instructor
    place: Place | None = None
    path: str = ""  # the call chain that led the static check here
    grant: object = None  # the policy entry that would allow it
    trusted: bool = False  # whether trusted code was responsible
    count: int = 1
    others: list[str] = field(default_factory=list)  # further targets that were merged into this card

    def in_english(self) -> "Violation":
        record = replace(self, others=[english(other) for other in self.others])
        for name in _TEXT_FIELDS:
            setattr(record, name, english(getattr(self, name)))
        return record

    def pack(self) -> bytes:
        """Serialises a stop that the supervisor sends to its kernel, which needs the messages in both languages."""
        return json.dumps([self.to_json(), {name: getattr(self, name) for name in _TEXT_FIELDS}]).encode()

    @staticmethod
    def unpack(data: bytes) -> "Violation":
        record, shown = json.loads(data)
        return Violation(**record | {name: translated(shown[name], record[name]) for name in _TEXT_FIELDS})

    def to_json(self) -> dict[str, object]:
        """Returns the record for programs such as the grader. It is always in English."""
        return asdict(self.in_english())

    @staticmethod
    def from_json(data: object) -> "Violation | None":
        """Returns None if the data is not a valid record. It is untrusted, because a cell can display anything."""
        from pydantic import ValidationError

        if not data:
            return None
        try:
            violation = _adapter().validate_python(data)
        except ValidationError:
            log.debug("The displayed data is not a valid violation record", exc_info=True)
            return None
        return violation if violation.kind in KINDS else None


@functools.cache
def _adapter() -> "TypeAdapter[Violation]":
    from pydantic import TypeAdapter

    return TypeAdapter(Violation)
