"""Renders a violation as a card: HTML for any theme, plain text, and JSON for programs."""

from collections.abc import Mapping
from html import escape
from typing import NamedTuple, TypedDict

from ares_kernel.language import N_, _, ngettext
from ares_kernel.violations.record import MIME, Violation

# The `data` of a Jupyter display message. A bundle also holds the record, for programs.
Notice = TypedDict("Notice", {"text/plain": str, "text/html": str})
Bundle = TypedDict(
    "Bundle", {"text/plain": str, "text/html": str, "application/vnd.ares.violation.v1+json": dict[str, object]}
)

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


def as_notice(violation: Violation) -> Notice:
    """Renders a card without its record, for information when nothing was blocked."""
    return {"text/plain": as_text(violation), "text/html": as_html(violation)}


def as_bundle(violation: Violation) -> Bundle:
    return {**as_notice(violation), MIME: violation.to_json()}
