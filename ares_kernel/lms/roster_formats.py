"""Reads a platform's CSV sheet, finds the students and the grade column in it, and writes it in the same form.

The formats are those of Canvas's `lib/gradebook_exporter.rb` and Moodle's `mod/assign/gradingtable.php`.
"""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ares_kernel.util.errors import SetupError

_BOM = "\ufeff"
_MIN_COLUMNS = 3
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def number_in(cell: str) -> float | None:
    """Reads a number with either decimal mark."""
    return float(cell.strip().replace(",", ".")) if _NUMBER.fullmatch(cell.strip()) else None


def is_formula(cell: str) -> bool:
    """Moodle writes a lone hyphen for a missing date, which no spreadsheet runs."""
    text = cell.strip()
    return text.startswith(("=", "+", "-", "@")) and text != "-" and number_in(text) is None


@dataclass(frozen=True)
class Sheet:
    """A table without empty rows. Every row is at least as long as the header."""

    header: list[str]
    rows: list[list[str]]
    separator: str
    line_end: str
    has_bom: bool

    @cached_property
    def names(self) -> list[str]:
        """The header in a form that can be compared."""
        return list(map(_title, self.header))

    def text(self, rows: list[list[str]], kept: list[int] | None) -> str:
        lines = []
        for row in (self.header, *rows):
            line = io.StringIO()  # the writer's own line end makes it quote \r and \n
            csv.writer(line, delimiter=self.separator).writerow(row if kept is None else [row[at] for at in kept])
            lines.append(line.getvalue().removesuffix("\r\n") + self.line_end)
        return (_BOM if self.has_bom else "") + "".join(lines)


def parse_sheet(text: str) -> Sheet | None:
    """Uses the separator that gives the widest header. Titles above the header are dropped, as no LMS accepts them."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a cell can contain a student's essay
    sheets = filter(None, (_parse(text, separator) for separator in ",;\t"))
    return max(sheets, key=lambda sheet: len(sheet.header), default=None)


def _parse(text: str, separator: str) -> Sheet | None:
    reader = csv.reader(io.StringIO(text.removeprefix(_BOM), newline=""), delimiter=separator)
    rows = (row for row in reader if "".join(row).strip())
    for _, header in zip(range(10), rows, strict=False):
        if sum(map(bool, header)) >= _MIN_COLUMNS:
            padded = [row + [""] * (len(header) - len(row)) for row in rows]
            line_end = "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"
            return Sheet(header, padded, separator, line_end, text.startswith(_BOM))
    return None


_CANVAS_ASSIGNMENT = re.compile(r"(.*) \(\d+\)", re.DOTALL)
_CANVAS_LOGINS = ("id", "sis user id", "sis login id", "integration id")
_MOODLE_PARTICIPANT = re.compile(r"(\D+)(\d+)")
_MOODLE_STATUS = ("status", "statut", "estado", "stato")
_MOODLE_TAGS = {
    "draft": r"draft|entwurf|brouillon|borrador|bozza",
    "late": r"\blate\b|zu spät|verspätet|en retard|tarde|ritardo",
}
_MOODLE_GRADE = ("grade", "bewertung")  # in other languages, the column is recognised by its values


@dataclass(frozen=True)
class Member:
    """A student in the sheet."""

    row: int
    lms_id: str
    name: str
    aliases: list[str]  # the cells by which a submission without an id is matched
    groups: tuple[str, ...] = ()  # the cells that may name the student's group
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """Where the students and their grades are."""

    members: list[Member]
    column: int
    maximum: str
    platform: str
    kept: list[int] | None = None  # the columns to upload, if the others could replace newer grades
    comments: int | None = None  # their column
    is_guess: bool = False  # whether the column was chosen only because there is no other


def is_lms_sheet(sheet: Sheet) -> bool:
    """Is strict, so that a table of data is not mistaken for a class list."""
    if _is_canvas(sheet) or _plain_format(sheet):
        return True
    # "Last modified (submission)" and "Last modified (grade)", in any language.
    stems = [name.partition("(")[0] for name in sheet.names if name.endswith(")")]
    has_grade = bool(_moodle_columns(sheet)) or any(name in _MOODLE_GRADE for name in sheet.names)
    return bool(_moodle_members(sheet)) and len(set(stems)) < len(stems) and has_grade


def layout_of(sheet: Sheet, column: str | None, assignment: str) -> Layout | None:
    if _is_canvas(sheet):
        return _canvas_layout(sheet, column, assignment)
    if plain := _plain_format(sheet):
        return _plain_layout(sheet, plain, column, assignment)
    if members := _moodle_members(sheet):
        return _moodle_layout(sheet, members, column)
    return None


def _title(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()  # some languages have brackets of their own


def _words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text.casefold())


def _choose(sheet: Sheet, fitting: list[int], choices: list[int], column: str | None) -> int:
    if len(fitting) == 1:
        return fitting[0]
    cause = "it is not clear which column is for the grades"
    if column is not None:
        cause = f'{"several columns are" if fitting else "no column for grades is"} called "{column}"'
    listed = ", ".join(f'"{sheet.header[index].strip()}"' for index in fitting or choices)
    raise SetupError(f"{cause}; pass --column with one of these: {listed}")


def _is_canvas(sheet: Sheet) -> bool:
    names = sheet.names
    return "id" in names and "sis login id" in names and ("student" in names or "lastname" in names)


def _canvas_layout(sheet: Sheet, column: str | None, assignment: str) -> Layout:
    names = sheet.names
    at = names.index("id")
    name_columns = [index for index, name in enumerate(names) if name in ("student", "lastname", "firstname")]
    members = []
    possible = [""] * len(names)
    for number, row in enumerate(sheet.rows):
        name = ", ".join(row[index].strip() for index in name_columns)
        if lms_id := row[at].strip().removesuffix(".0"):  # as pandas saves a column with gaps
            logins = [cell for title, cell in zip(names, row, strict=False) if title in _CANVAS_LOGINS]
            members.append(Member(number, lms_id, name, [name, *logins]))
        elif name.casefold().startswith("points possible"):
            possible = row
    # Totals have "(read only)", in the user's language, where an assignment has its points.
    titles = {
        index: match[1]
        for index, name in enumerate(names)
        if (match := _CANVAS_ASSIGNMENT.fullmatch(name)) and not possible[index].strip().startswith("(")
    }
    if not titles:
        raise SetupError("it has no column for an assignment; publish the assignment in Canvas, and export again")
    index, is_guess = _assignments_column(sheet, titles, column, assignment)
    last = max(at for at, name in enumerate(names) if name in (*_CANVAS_LOGINS, "section", "student", "firstname"))
    kept = [at for at in range(len(names)) if at == index or (at <= last and at not in titles)]
    return Layout(members, index, possible[index], "Canvas", kept, is_guess=is_guess)


def _assignments_column(sheet: Sheet, titles: dict[int, str], column: str | None, assignment: str) -> tuple[int, bool]:
    """Also returns whether the column was chosen only because there is no other."""
    if column is not None:
        fitting = [index for index, title in titles.items() if _title(column) in (title, sheet.names[index])]
    else:
        fitting = [index for index, title in titles.items() if _words(title) == _words(assignment)]
    is_guess = column is None and not fitting and len(titles) == 1
    return _choose(sheet, list(titles) if is_guess else fitting, list(titles), column), is_guess


class _PlainFormat(NamedTuple):
    """A sheet that has one row for each student, and each maximum in the title of its column."""

    platform: str
    assignment: re.Pattern[str]
    key: str  # the column that has the download's ids, if there is one
    own: tuple[str, ...]  # further columns that an upload needs


_PERSON = ("username", "orgdefinedid", "student id", "email", "last name", "first name")
_PLAIN_FORMATS = (
    _PlainFormat("Blackboard", re.compile(r"(.*?) \[total pts: (?:up to )?([\d.,]+) score\] \|\d+"), "username", ()),
    _PlainFormat(
        "Brightspace", re.compile(r"(.*) points grade(?: <.*?maxpoints:([\d.,]+).*>)?"), "", ("end-of-line indicator",)
    ),
)


def _plain_format(sheet: Sheet) -> _PlainFormat | None:
    names = sheet.names
    has_key = "username" in names or "orgdefinedid" in names
    return next((each for each in _PLAIN_FORMATS if has_key and any(map(each.assignment.fullmatch, names))), None)


def _plain_layout(sheet: Sheet, plain: _PlainFormat, column: str | None, assignment: str) -> Layout:
    names = sheet.names
    matches = {index: match for index, name in enumerate(names) if (match := plain.assignment.fullmatch(name))}
    index, is_guess = _assignments_column(sheet, {at: match[1] for at, match in matches.items()}, column, assignment)
    members = []
    for number, row in enumerate(sheet.rows):
        cells = {
            name: cell.strip().removeprefix("#") for name, cell in zip(names, row, strict=False) if name in _PERSON
        }
        first, last = cells.pop("first name", ""), cells.pop("last name", "")
        name = f"{first} {last}".strip() or next(iter(cells.values()))
        aliases = [name, f"{last}, {first}", f"{last} {first}", *cells.values()]
        members.append(Member(number, cells.get(plain.key) or f"row {number}", name, aliases))
    kept = [at for at, name in enumerate(names) if at == index or name in (*_PERSON, *plain.own)]
    return Layout(members, index, matches[index][2] or "", plain.platform, kept, is_guess=is_guess)


def _moodle_members(sheet: Sheet) -> list[Member]:
    matches = [_MOODLE_PARTICIPANT.fullmatch(row[0].strip()) for row in sheet.rows]
    if len({match and match[1] for match in matches}) != 1:
        return []
    members = []
    for number, (row, match) in enumerate(zip(sheet.rows, matches, strict=True)):
        if match:
            # With anonymous submissions, the status takes the place of the name.
            name = f"{row[1].strip()} ({match[0]})"
            aliases = [row[1], match[0], *(cell for cell in row[2:5] if "@" in cell)]
            status = " ".join(row[at] for at, title in enumerate(sheet.names) if title in _MOODLE_STATUS)
            tags = tuple(tag for tag, words in _MOODLE_TAGS.items() if re.search(words, status, re.IGNORECASE))
            members.append(Member(number, match[2], name, aliases, tuple(row[2:7]), tags))
    return members


def _moodle_columns(sheet: Sheet) -> list[int]:
    """Returns the columns that are followed by a maximum, which is the same number in every row."""
    return [
        index
        for index in range(1, len(sheet.header) - 1)
        if len(maxima := {number_in(row[index + 1]) for row in sheet.rows}) == 1
        and None not in maxima
        and all(not row[index].strip() or number_in(row[index]) is not None for row in sheet.rows)
    ]


def _moodle_layout(sheet: Sheet, members: list[Member], column: str | None) -> Layout:
    names = sheet.names
    wanted = _MOODLE_GRADE if column is None else (_title(column),)
    likely = _moodle_columns(sheet)
    fitting = [index for index, name in enumerate(names) if name in wanted] or (likely if column is None else [])
    if (fitting or column is None) and not set(fitting) & set(likely):
        raise SetupError(
            "it has no column of points that is followed by the same maximum grade in every row; check that the "
            "assignment's grade type in Moodle is Point, and use the grading worksheet without editing it"
        )
    index = _choose(sheet, fitting, likely, column)
    has_comments = len(names) > index + 3 and names[-2].endswith(")") and not names[-1].endswith(")")
    return Layout(members, index, sheet.rows[0][index + 1], "Moodle", comments=len(names) - 1 if has_comments else None)
