"""A violation as a card: HTML for any theme, plain text, and JSON for programs."""

from html import escape
from typing import Any

from ares_kernel.violations.record import MIME, Violation

_LABELS = {
    "PolicyViolation": ("Blocked", "#d9534f"),
    "CellTimeout": ("Stopped", "#d98a1f"),
    "LimitExceeded": ("Stopped", "#d98a1f"),
    "CellCrashed": ("Crashed", "#d98a1f"),
    "PolicyError": ("Not run", "#8a6fd1"),
    "Notice": ("Note", "#3f8fd2"),
    "GraderFault": ("Not judged", "#8a6fd1"),
}
# Colours are inherited or translucent, so that they suit a light and a dark page alike.
_CARD = (
    "border-left:4px solid {0};background:{0}1f;border-radius:4px;padding:8px 12px;margin:4px 0;"
    "line-height:1.5;overflow-wrap:anywhere;white-space:pre-wrap;text-align:left"
)
_CODE = "font-family:var(--jp-code-font-family,monospace);background:#8882;color:inherit;padding:1px 5px"


def visible(text: str, most: int = 600) -> str:
    """Text of bounded length, in which no character can move a terminal's cursor or turn the line around."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:most])
    return shown + ("…" if len(text) > most else "")


def headline(violation: Violation) -> str:
    repeats = f" ({violation.count} times)" if violation.count > 1 else ""
    return f"{_LABELS[violation.kind][0]}: {violation.summary}{repeats}"


def _rows(violation: Violation) -> list[tuple[str, str, str]]:
    """Each row's style, words and code."""
    rows = [("font-weight:600", headline(violation), "")]
    if place := violation.place:
        rows.append(("", f"{place}:   " if place.source else str(place), place.source))
    notes = [violation.path, f"Also: {', '.join(violation.others)}" if violation.others else ""]
    rows += [("", note, "") for note in [*notes, *violation.explanation.split("\n")] if note]
    if violation.remedy:
        rows.append(("opacity:.75;font-size:92%", f"Instructors: {violation.remedy}", ""))
    return [(style, visible(words), visible(code, 200)) for style, words, code in rows]


def as_text(violation: Violation) -> str:
    return "\n  ".join(words + code for _, words, code in _rows(violation))


def as_html(violation: Violation) -> str:
    body = "".join(
        f'<div style="{style}">{_inert(words)}'
        + (f'<code style="{_CODE}">{escape(code)}</code>' * bool(code))
        + "</div>"
        for style, words, code in _rows(violation)
    )
    style = _CARD.format(_LABELS[violation.kind][1])
    return f'<div class="ares-card tex2jax_ignore mathjax_ignore" role="alert" style="{style}">{body}</div>'


def _inert(words: str) -> str:
    # MathJax does not match its delimiters across elements.
    return escape(words).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def as_notice(violation: Violation) -> dict[str, Any]:
    """For what is worth saying, though nothing was blocked."""
    return {"text/plain": as_text(violation), "text/html": as_html(violation)}


def as_bundle(violation: Violation) -> dict[str, Any]:
    return as_notice(violation) | {MIME: violation.to_json()}
