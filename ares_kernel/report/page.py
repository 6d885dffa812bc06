"""Renders the report page from data/report.html, with the style, the scripts and the class data inlined.

Students' text reaches the page only as JSON, and the scripts only put it into text nodes. The page's content
security policy allows no other scripts and no network requests.
"""

import base64
import hashlib
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote

import jinja2

from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.report.marks import key_of
from ares_kernel.report.rows import Column, Cost, Links, Row, TestMark, costs
from ares_kernel.violations.render import visible

_SCRIPTS = ("report.base.js", "report.overview.js", "report.matrix.js", "report.details.js", "report.start.js")


class _Texts:
    """Stores each long text once, because many tests show the same answer and many students the same traceback."""

    def __init__(self) -> None:
        self.numbers = {"": 0}

    def number_of(self, text: str) -> int:
        return self.numbers.setdefault(text, len(self.numbers))

    def shown(self) -> list[str]:
        return ["\n".join(map(_line, text.expandtabs(4).splitlines())) for text in self.numbers]


def _line(text: str) -> str:
    return text if text.isprintable() else visible(text, len(text))


def _test(test: TestMark, texts: _Texts) -> dict[str, object]:
    result = test.result
    known = {
        "outcome": result.outcome,
        "points": test.mark.points,
        "auto": test.mark.auto if test.mark.manual is not None else None,
        "manual": test.mark.manual,
        "extra": test.mark.extra or None,
        "below": test.mark.is_below_automatic or None,
        "review": result.review or None,
        "pending": test.is_pending or None,
        "comment": texts.number_of(test.mark.comment) or None,
        "error": _line(result.error) or None,
        "traceback": texts.number_of(result.traceback) or None,
        "code": [[_line(answer.cell), texts.number_of(answer.source)] for answer in result.code] or None,
        "causes": result.causes or None,
    }
    return {key: value for key, value in known.items() if value is not None}


def _links(links: Links, folder: Path) -> dict[str, str | None]:
    """Returns a notebook's links. The file link is relative, so it still works if the course is moved or served."""
    file = quote(os.fsencode(os.path.relpath(links.file, folder))) if links.file else None
    formgrader = f"formgrader/submissions/{quote(links.formgrader_id)}/" if links.formgrader_id else None
    return {"file": file, "formgrader": formgrader}


def _student(row: Row, folder: Path, texts: _Texts) -> dict[str, object]:
    return {
        "id": _line(row.student),
        "name": _line(row.entry.name),
        "points": row.points,
        "penalty": row.entry.penalty,
        "final": row.final_points,
        "adjustment": row.entry.adjustment,
        "tags": row.entry.tags,
        "status": row.status,
        "review": row.review,
        "notes": [_line(note) for note in row.notes],
        "digest": row.policy_digest if row.layers else None,
        "squares": [_test(test, texts) for test in row.tests],
        "links": [[notebook, _links(links, folder)] for notebook, links in row.entry.links.items()],
        "incidents": [
            {"cause": _line(each.cause), "place": _line(each.place)}
            | each.model_dump(include={"notebook", "cell", "count"})
            for each in row.violations
        ],
    }


def _cause(cost: Cost, command: str, positions: Mapping[str, int]) -> dict[str, object]:
    return {
        "id": cost.cause.id,
        "words": _line(cost.cause.cause),
        "kind": cost.cause.kind,
        "remedy": _line(cost.cause.remedy),
        "lost": cost.points_lost,
        "shares": [[positions[student], lost] for student, lost in cost.lost.items()],
        "command": f"{command} --only {shlex.quote(cost.cause.id)}",
    }


def _read(name: str) -> str:
    return (PACKAGE / "data" / name).read_text(encoding="utf-8")


def render_page(
    folder: Path,
    heading: Mapping[str, object],
    rows: list[Row],
    columns: list[Column],
    command: str | None,
    to_do: Sequence[Mapping[str, object]] | None = None,
) -> str:
    """Returns the HTML page. `heading` contains the keys of report.json that apply to the whole class.

    `to_do` is given for the front page of `ares review`.
    """
    texts = _Texts()
    # Only a course is graded by the assignment's name, and only a course has a Formgrader.
    has_formgrader = command is None
    refresh = shlex.join(["ares", "report", folder.name if command else str(heading["assignment"])])
    command = command or shlex.join(["ares", "grade", str(heading["assignment"])])
    positions = {row.student: position for position, row in enumerate(rows)}
    by_cost = sorted(costs(rows), key=lambda cost: -cost.points_lost)
    data = {
        **heading,
        "columns": [asdict(column) | {"key": key_of(column)} for column in columns],
        "students": [_student(row, folder, texts) for row in rows],
        "causes": [_cause(cost, command, positions) for cost in by_cost],
        "hasFormgrader": has_formgrader,
        "toDo": to_do,
        "maxPoints": rows[0].max_points if rows else 0,
    }
    data["texts"] = texts.shown()
    return render("report.html", _SCRIPTS, **heading, data=data, refresh=refresh)


def render(name: str, scripts: Sequence[str], **values: object) -> str:
    """Fills in a template, with the common style and with scripts that its content security policy names."""
    script = "\n".join(map(_read, ("page.js", *scripts)))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template: jinja2.Template = jinja2.Template(_read(name), autoescape=True)
    return template.render(values, style=_read("report.css"), script=script, script_hash=script_hash)
