"""Fills the grades into the sheet that an LMS has exported, so that it can be uploaded again."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ares_kernel.lms.roster_formats import Layout, Sheet, is_formula, is_lms_sheet, layout_of, number_in, parse_sheet
from ares_kernel.util.errors import SetupError, read_bounded

MAX_BYTES = 100 * 10**6
_SAMPLE_BYTES = 2**16
_CORRECTED = "keep a grade that Ares did not give (to replace it, empty its cell in the roster)"


@dataclass(frozen=True)
class Grade:
    """One student's result."""

    student: str
    lms_id: str
    points: float | None  # None if the work could not be judged
    max_points: float
    given: Sequence[float] = ()  # all the grades that Ares has ever given this student


def is_roster(path: Path) -> bool:
    """Returns whether a file starts like Canvas's gradebook export or Moodle's grading worksheet."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_SAMPLE_BYTES)
    except OSError:
        return False
    sheet = parse_sheet(start.decode(errors="replace"))
    if sheet and len(start) == _SAMPLE_BYTES:
        del sheet.rows[-1:]  # it is incomplete
    return sheet is not None and is_lms_sheet(sheet)


def read_roster(path: Path, column: str | None, assignment: str) -> "Roster":
    """Reads a sheet, and finds its grade column. `assignment` selects a column only if that is its whole title."""
    try:
        sheet = parse_sheet(read_bounded(path, MAX_BYTES).decode())
    except UnicodeError:
        raise SetupError(f'{path}: it is not UTF-8 text; use the LMS\'s own file, or save it as "CSV UTF-8"') from None
    try:
        layout = layout_of(sheet, column, assignment) if sheet else None
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
    if not sheet or not layout:
        raise SetupError(
            f"{path}: it is neither Canvas's gradebook export (with the columns Student, ID and SIS Login ID) "
            'nor Moodle\'s grading worksheet (in which every row starts like "Participant 4712")'
        )
    return Roster(sheet, layout)


class Roster:
    """An LMS's sheet. `column` is the title of the column that gets the grades."""

    def __init__(self, sheet: Sheet, layout: Layout) -> None:
        self.column = sheet.header[layout.column].strip()
        self._sheet = sheet
        self._layout = layout

    def filled(self, grades: list[Grade]) -> tuple[str, list[str]]:
        """Returns the text of the sheet with the grades, and warnings."""
        findings: dict[str, list[str]] = defaultdict(list)
        rows = [list(row) for row in self._sheet.rows]
        matched = self._match(grades, findings)
        mark = self._decimal_mark()
        for member in self._layout.members:
            row = rows[member.row]
            if member.row in matched:
                row[self._layout.column] = _new_cell(row[self._layout.column], matched[member.row], mark, findings)
            else:
                findings["are in the roster, but have no submission"].append(member.name)
            if any(map(is_formula, row)):
                findings["have a cell that starts like a formula, so it now starts with '"].append(member.name)
        text = self._sheet.text([[f"'{cell}" if is_formula(cell) else cell for cell in row] for row in rows])
        listed = [f"these students {finding}: {'; '.join(names)}" for finding, names in findings.items()]
        if self._layout.is_guess:
            listed.insert(0, f'the grades are in "{self.column}", the only assignment in the roster')
        return text, [*self._maximum_warnings(grades), *listed]

    def _match(self, grades: list[Grade], findings: dict[str, list[str]]) -> dict[int, list[Grade]]:
        """Returns the grades for each row."""
        by_id, by_alias = defaultdict(list), defaultdict(list)
        for member in self._layout.members:
            by_id[member.lms_id].append(member)
            for alias in set(map(_folded, member.aliases)):
                by_alias[alias].append(member)
        matched = defaultdict(list)
        for grade in grades:
            members = by_id[grade.lms_id] if grade.lms_id else by_alias[_folded(grade.student)]
            if not members:
                findings["have a submission, but are not in the roster"].append(grade.student)
                continue
            if len({member.lms_id for member in members}) > 1:
                findings["match several rows, so their grades were not entered"].append(grade.student)
                continue
            if grade.lms_id and not _names_agree(grade.student, members[0].name, self._layout.has_group_ids):
                outcome = "not entered" if self._layout.has_group_ids else "entered"
                finding = f"have another name in the roster, as a group would, and their grades were {outcome}"
                findings[finding].append(f"{grade.student}, whose id is that of {members[0].name}")
                if self._layout.has_group_ids:
                    continue
            for member in members:
                matched[member.row].append(grade)
        return matched

    def _decimal_mark(self) -> str:
        """Follows the maximum, or else the other numbers. Without any, a semicolon implies a decimal comma."""
        column = self._layout.column
        for cell in (self._layout.maximum, *(cell for row in self._sheet.rows for cell in row[column:])):
            if match := re.fullmatch(r"-?[\d.,]*\d([.,])\d{1,2}|-?\d+([.,])\d+", cell.strip()):
                return match[1] or match[2]
        return "," if self._sheet.separator == ";" else "."

    def _maximum_warnings(self, grades: list[Grade]) -> list[str]:
        maximum = number_in(self._layout.maximum)
        return [
            f'"{self.column}" has a maximum of {maximum:g} points, but the tests give {ours:g}; '
            "the points were not scaled"
            for ours in sorted({grade.max_points for grade in grades if grade.points is not None})
            if maximum is not None and not math.isclose(maximum, ours, abs_tol=0.005)
        ]


def _new_cell(cell: str, grades: list[Grade], mark: str, findings: dict[str, list[str]]) -> str:
    """An earlier grade is kept if there is no new one, because Canvas deletes a grade whose cell is empty."""
    grade, old = grades[0], cell.strip()
    if len(grades) > 1:
        findings["share one row, so their grades were not entered"] += [each.student for each in grades]
    elif old.upper() in ("EX", "N/A"):
        findings["are excused or not assigned, so their grades were not entered"].append(grade.student)
    elif grade.points is None:
        outcome = "keep their earlier grades" if old else "have no grade"
        findings[f"{outcome}, because their work could not be judged"].append(grade.student)
    else:
        new = f"{grade.points:.5f}".rstrip("0").rstrip(".").replace(".", mark)
        earlier = number_in(old)
        known = (grade.points, *grade.given)
        if not old or (earlier is not None and any(math.isclose(earlier, each, abs_tol=0.0051) for each in known)):
            return new
        findings[_CORRECTED].append(f"{grade.student} ({old}, not {new})")
    return cell


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()


def _words(name: str) -> set[str]:
    """Leaves out punctuation, which an LMS removes from the names of files."""
    return {"".join(filter(str.isalpha, word)) for word in re.split(r"[\s_]", _folded(name))} - {""}


def _names_agree(in_download: str, in_roster: str, needs_whole_word: bool) -> bool:
    """Returns whether the two names have a part in common. Canvas joins the parts, so it has no whole words."""
    ours, theirs = _words(in_download), _words(in_roster)
    if needs_whole_word:
        return len("".join(ours & theirs)) > 1
    return not ours or any(word in joined for word in theirs for joined in ours)
