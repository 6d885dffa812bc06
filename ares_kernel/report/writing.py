"""Writes the class report as JSON, CSV and one HTML page, and the table of grades.

The page comes from data/report.html, with the style, the scripts and the class data inlined. Students' text reaches it
only as JSON, and the scripts only put it into text nodes. The page's content security policy allows no other scripts
and no network requests.
"""

import base64
import csv
import hashlib
import io
import json
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args
from urllib.parse import quote

import jinja2

from ares_kernel.grading.assignment import notice
from ares_kernel.grading.records import Status
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.report.marks import key_of
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.rows import Column, Cost, Links, Row, TestMark, column_names, costs, final_grade, points_of_test
from ares_kernel.violations.record import visible

VERSION = 1
_SCRIPTS = ("report.base.js", "report.overview.js", "report.matrix.js", "report.details.js", "report.start.js")
_CSV_COLUMNS = (
    *("student", "points", "max_points", "status", "review", "violations", "notes", "policy_digest", "room"),
    *("penalty", "final_points"),
)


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
        "digest": row.record.policy_digest if row.record.layers else None,
        "squares": [_test(test, texts) for test in row.tests],
        "links": [[notebook, _links(links, folder)] for notebook, links in row.entry.links.items()],
        "incidents": [
            {"cause": _line(each.cause), "place": _line(each.place)}
            | each.model_dump(include={"notebook", "cell", "count"})
            for each in row.record.violations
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
    folder: Path, heading: "Heading", rows: list[Row], columns: list[Column], to_do: Sequence[object] | None = None
) -> str:
    """Returns the HTML page. `to_do` is given for the front page of `ares review`."""
    texts, tree = _Texts(), heading.tree(rows)
    # Only a course is graded by the assignment's name, and only a course has a Formgrader.
    refresh = shlex.join(["ares", "report", folder.name if heading.command else heading.assignment])
    command = heading.command or shlex.join(["ares", "grade", heading.assignment])
    positions = {row.student: position for position, row in enumerate(rows)}
    by_cost = sorted(costs(rows), key=lambda cost: -cost.points_lost)
    data = {
        **tree,
        "columns": [asdict(column) | {"key": key_of(column)} for column in columns],
        "students": [_student(row, folder, texts) for row in rows],
        "causes": [_cause(cost, command, positions) for cost in by_cost],
        "hasFormgrader": heading.command is None,
        "toDo": to_do,
        "maxPoints": rows[0].max_points if rows else 0,
        "texts": texts.shown(),  # last, because the students add to them
    }
    return render("report.html", _SCRIPTS, **tree, data=data, refresh=refresh)


def render(name: str, scripts: Sequence[str], **values: object) -> str:
    """Fills in a template, with the common style and with scripts that its content security policy names."""
    script = "\n".join(map(_read, ("page.js", *scripts)))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template: jinja2.Template = jinja2.Template(_read(name), autoescape=True)
    return template.render(values, style=_read("report.css"), script=script, script_hash=script_hash)


def _spreadsheet_cell(value: object) -> object:
    """Escapes text that starts like a formula, which a spreadsheet would otherwise run."""
    if not isinstance(value, str):
        return value
    text = visible(value, 30_000)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def spreadsheet(lines: Iterable[Iterable[object]]) -> str:
    """Returns a CSV file. Its byte order mark tells Excel that it is UTF-8."""
    table = io.StringIO()
    csv.writer(table, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_spreadsheet_cell, line) for line in lines)
    return "\ufeff" + table.getvalue()


def _layers(rows: list[Row]) -> dict[str, str]:
    """Returns, for each layer, all the states that it had across the students."""
    states: dict[str, list[str]] = {}
    for row in rows:
        for name, state in row.record.layers.items():
            states.setdefault(name, []).append(state)
    return {name: " | ".join(dict.fromkeys(each)) for name, each in states.items()}


def _test_json(test: TestMark) -> dict[str, object]:
    return {
        "notebook": test.column.notebook,
        "cell": test.column.cell,
        "points": test.mark.points,
        "max_points": test.column.max_points,
        "outcome": test.result.outcome,
        "error": test.result.error,
        "comment": test.mark.comment,
        "verdict_points": test.result.verdict_points,
        "confirmed_points": test.result.confirmed_points,
    }


def _student_json(row: Row) -> dict[str, object]:
    return {
        "student": row.student,
        "points": row.points,
        "max_points": row.max_points,
        "penalty": row.entry.penalty,
        "final_points": row.final_points,
        "adjustment": row.entry.adjustment,
        "is_pending": any(test.is_pending for test in row.tests),
        "status": row.status,
        "review": row.review,
        "notes": row.notes,
        "violations": [each.model_dump() for each in row.record.violations],
        "policy_digest": row.record.policy_digest,
        "layers": row.record.layers,
        "tests": [_test_json(test) for test in row.tests],
    }


def _csv_line(row: Row, student: dict[str, object]) -> list[object]:
    """Returns the values of the student's entry in report.json, with each list as one text."""
    violations = " | ".join(f"{each.cause} ({each.notebook}, {each.cell})" for each in row.record.violations)
    texts = {"violations": violations, "notes": " | ".join(row.notes), "room": row.record.layers.get("room")}
    values = student | texts
    return [values[name] for name in _CSV_COLUMNS]


@dataclass(frozen=True)
class Heading:
    """What the report says about the whole class."""

    assignment: str
    policy_file: str | None = None
    policy_digest: str | None = None
    unconfirmable: Mapping[str, list[str]] = field(default_factory=dict)  # the names of tests, by notebook
    command: str | None = None  # grades the class again, if it is not an nbgrader course
    absent: Sequence[str] = ()  # the students on the roster who have handed in nothing

    def tree(self, rows: list[Row]) -> dict[str, object]:
        counts = Counter(row.status for row in rows)
        return {
            "version": VERSION,
            "assignment": self.assignment,
            "made": datetime.now(UTC).isoformat(timespec="seconds"),
            "policy": {"file": self.policy_file, "digest": self.policy_digest},
            "layers": _layers(rows),
            "not_isolated": [
                {"notebook": name, "tests": tests, "notice": notice(name, tests)}
                for name, tests in self.unconfirmable.items()
            ],
            "statuses": {status: counts[status] for status in get_args(Status)},
            "without_submission": list(self.absent),
        }


def write_report(output: OutputFolder, heading: Heading, rows: list[Row], columns: list[Column]) -> Path:
    """Returns the path of the page."""
    folder = output.path
    causes = [
        cost.cause.model_dump() | {"points_lost": cost.points_lost, "students": list(cost.lost)} for cost in costs(rows)
    ]
    students = list(map(_student_json, rows))
    data = heading.tree(rows) | {"causes": causes, "students": students}
    output.save(folder / "report.json", json.dumps(data, indent=1, ensure_ascii=False) + "\n")
    output.save(folder / "report.csv", spreadsheet([_CSV_COLUMNS, *map(_csv_line, rows, students)]))
    output.save(folder / "report.html", render_page(folder, heading, rows, columns))
    return folder / "report.html"


def write_grades(output: OutputFolder, rows: Sequence[Row], columns: Sequence[Column]) -> None:
    header = ["student", "lms_id", "points", "max_points", "status", "review", *column_names(columns)]
    lines = []
    for row in rows:
        summary = [row.student, row.entry.lms_id, final_grade(row), round(row.max_points, 6), row.status, row.review]
        lines.append([*summary, *(points_of_test(row, test) for test in row.tests)])
    output.save(output.path / "grades.csv", spreadsheet([header, *lines]))
