"""A violation, and its rendering as a card: HTML for any theme, plain text, and JSON for programs."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Final, NamedTuple

from ares_kernel.language import N_, _, english, ngettext, translated
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.models import adapter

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

    def pack(self) -> bytes:
        """Serialises a stop that the supervisor sends to its kernel, which needs the messages in both languages."""
        return json.dumps([self.to_json(), {name: getattr(self, name) for name in _TEXT_FIELDS}]).encode()

    @staticmethod
    def unpack(data: bytes) -> "Violation":
        record, shown = json.loads(data)
        return Violation(**record | {name: translated(shown[name], record[name]) for name in _TEXT_FIELDS})

    def to_json(self) -> dict[str, object]:
        """Returns the record for programs such as the grader. It is always in English."""
        texts = {name: english(getattr(self, name)) for name in _TEXT_FIELDS}
        return {**asdict(self), **texts, "others": [english(other) for other in self.others]}

    @staticmethod
    def from_json(data: object) -> "Violation | None":
        """Returns None if the data is not a valid record. It is untrusted, because a cell can display anything."""
        from pydantic import ValidationError

        with suppress_and_log(ValidationError, "The displayed data is not a valid violation record"):
            violation: Violation | None = adapter(Violation).validate_python(data) if data else None
            if violation and violation.kind in KINDS:
                return violation
        return None


_LABELS = {
    "PolicyViolation": (N_("Blocked: {summary}"), "#d9534f"),
    "CellTimeout": (N_("Stopped: {summary}"), "#d98a1f"),
    "LimitExceeded": (N_("Stopped: {summary}"), "#d98a1f"),
    "CellCrashed": (N_("Crashed: {summary}"), "#d98a1f"),
    "PolicyError": (N_("Not run: {summary}"), "#8a6fd1"),
    "RuleBroken": (N_("Rule broken: {summary}"), "#d98a1f"),
    "Notice": (N_("Note: {summary}"), "#3f8fd2"),
    "GraderFault": (N_("Not judged: {summary}"), "#8a6fd1"),
}
# Colours are inherited or translucent, so that they suit a light and a dark page alike.
_CARD = (
    "border-left:4px solid {0};background:{0}1f;border-radius:4px;padding:8px 12px;margin:4px 0;"
    "line-height:1.5;overflow-wrap:anywhere;white-space:pre-wrap;text-align:left"
)
_CODE = "font-family:var(--jp-code-font-family,monospace);background:#8882;color:inherit;padding:1px 5px"


def visible(text: str, most: int = 600) -> str:
    """Truncates text, and escapes characters that could move a terminal's cursor or reverse the text direction."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:most])
    return shown + ("…" if len(text) > most else "")


def headline(violation: Violation) -> str:
    text = _(_LABELS[violation.kind][0]).format(summary=violation.summary)
    if violation.count <= 1:
        return text
    repeated = ngettext("{headline} ({count} time)", "{headline} ({count} times)", violation.count)
    return repeated.format(headline=text, count=violation.count)


class _Row(NamedTuple):
    """One line of a card."""

    text: str
    code: str = ""
    style: str = ""


def _rows(violation: Violation) -> list[_Row]:
    rows = [_Row(headline(violation), style="font-weight:600")]
    if place := violation.place:
        rows.append(_Row(f"{place}:   " if place.source else str(place), place.source))
    if violation.path:
        rows.append(_Row(violation.path))
    if violation.others:
        rows.append(_Row(_("Also: {others}").format(others=", ".join(violation.others))))
    rows += [_Row(line) for line in violation.explanation.split("\n") if line]
    if violation.remedy:
        rows.append(_Row(_("Instructors: {remedy}").format(remedy=violation.remedy), style="opacity:.75;font-size:92%"))
    return [_Row(visible(row.text), visible(row.code, 200), row.style) for row in rows]


def as_text(violation: Violation) -> str:
    return "\n  ".join(row.text + row.code for row in _rows(violation))


def _row_as_html(row: _Row) -> str:
    code = f'<code style="{_CODE}">{escape(row.code)}</code>' if row.code else ""
    return f'<div style="{row.style}">{_inert(row.text)}{code}</div>'


def as_html(violation: Violation) -> str:
    body = "".join(map(_row_as_html, _rows(violation)))
    style = _CARD.format(_LABELS[violation.kind][1])
    return f'<div class="ares-card tex2jax_ignore mathjax_ignore" role="alert" style="{style}">{body}</div>'


def is_card(data: Mapping[str, object]) -> bool:
    """Returns whether the `data` of a display message is a card, with or without its record."""
    return str(data.get("text/html")).startswith('<div class="ares-card')


def _inert(text: str) -> str:
    # MathJax does not match its delimiters across elements.
    return escape(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def as_notice(violation: Violation) -> dict[str, object]:
    """Renders a card without its record, for information when nothing was blocked."""
    return {"text/plain": as_text(violation), "text/html": as_html(violation)}


def as_bundle(violation: Violation) -> dict[str, object]:
    return {**as_notice(violation), MIME: violation.to_json()}
