"""Writes the class report as JSON, CSV and one HTML page."""

import csv
import io
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from ares_kernel.grading.assignment import notice
from ares_kernel.grading.records import Status
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.page import render_page
from ares_kernel.report.rows import Column, Cost, Row, TestMark, costs
from ares_kernel.violations.render import visible

VERSION = 1
_COLUMNS = (
    "student",
    "points",
    "max_points",
    "status",
    "review",
    "violations",
    "notes",
    "policy_digest",
    "room",
    "penalty",
    "final_points",
)


def spreadsheet_cell(value: object) -> object:
    """Escapes text that starts like a formula, which a spreadsheet would otherwise run."""
    if not isinstance(value, str):
        return value
    text = visible(value, 30_000)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(rows: list[Row]) -> str:
    table = io.StringIO()
    writer = csv.writer(table, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    for row in rows:
        flat = vars(row) | {
            "violations": " | ".join(f"{each.cause} ({each.notebook}, {each.cell})" for each in row.violations),
            "notes": " | ".join(row.notes),
            "room": row.layers.get("room"),
            "penalty": row.entry.penalty,
            "final_points": row.final_points,
        }
        writer.writerow(spreadsheet_cell(flat[column]) for column in _COLUMNS)
    return table.getvalue()


def _layers(rows: list[Row]) -> dict[str, str]:
    """Returns, for each layer, all the states that it had across the students."""
    states: dict[str, list[str]] = {}
    for row in rows:
        for name, state in row.layers.items():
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
        "violations": [each.model_dump() for each in row.violations],
        "policy_digest": row.policy_digest,
        "layers": row.layers,
        "tests": [_test_json(test) for test in row.tests],
    }


def _cause_json(cost: Cost) -> dict[str, object]:
    return {
        "id": cost.cause.id,
        "cause": cost.cause.cause,
        "kind": cost.cause.kind,
        "remedy": cost.cause.remedy,
        "points_lost": cost.points_lost,
        "students": list(cost.lost),
    }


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
    folder, tree, causes = output.path, heading.tree(rows), costs(rows)
    data = tree | {"causes": list(map(_cause_json, causes)), "students": list(map(_student_json, rows))}
    output.save(folder / "report.json", json.dumps(data, indent=1, ensure_ascii=False) + "\n")
    output.save(folder / "report.csv", "\ufeff" + _csv(rows))  # the byte order mark tells Excel that this is UTF-8
    output.save(folder / "report.html", render_page(folder, tree, rows, columns, heading.command))
    return folder / "report.html"
