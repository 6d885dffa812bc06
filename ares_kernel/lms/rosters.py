"""Fills in a platform's grade sheet, and packs the feedback for the students in it."""

import html
import io
import math
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ares_kernel.lms.names import Person
from ares_kernel.lms.roster_formats import (
    Layout,
    Member,
    Sheet,
    is_formula,
    is_lms_sheet,
    layout_of,
    number_in,
    parse_sheet,
)
from ares_kernel.util.errors import SetupError, read_bounded

MAX_BYTES = 100 * 10**6
_SAMPLE_BYTES = 2**16
_OWN_COMMENT = "[Ares]"  # starts the part of a comment that the next run replaces
_MOODLE_ADVICE = (
    'When you upload upload.csv, tick "Allow updating records that have been modified more recently in Moodle than in'
    ' the spreadsheet". Otherwise Moodle skips every grade that you have uploaded before.'
)
_OTHER_NAME = "have another name in the roster, as a group would"
_ABOVE_MAXIMUM = "have more than the maximum, which Moodle would skip, so they get the maximum"
_NOT_JUDGED = "because their work could not be judged or waits to be graded by hand"
_CORRECTED = "keep a grade that Ares did not give (to replace it, empty its cell in the roster)"


@dataclass(frozen=True)
class Grade:
    student: str
    person: Person
    points: float | None  # None if the work could not be judged
    max_points: float
    given: Sequence[float] = ()  # all the grades that Ares has ever given this student
    summary: Sequence[str] = ()  # for the student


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
            f"{path}: it is neither a sheet of Blackboard or Brightspace (with the column Username), nor Canvas's "
            "gradebook export (with the columns Student, ID and SIS Login ID), "
            'nor Moodle\'s grading worksheet (in which every row starts like "Participant 4712")'
        )
    return Roster(sheet, layout)


class Roster:
    """An LMS's sheet. `column` is the title of the column that gets the grades."""

    def __init__(self, sheet: Sheet, layout: Layout) -> None:
        self.column = sheet.header[layout.column].strip()
        self.maximum = number_in(layout.maximum)
        self._sheet = sheet
        self._layout = layout
        self.platform = layout.platform
        self.advice = [_MOODLE_ADVICE] if layout.platform == "Moodle" else []
        self._by_id, self._by_alias, self._by_group = (defaultdict[str, list[Member]](list) for _ in range(3))
        for member in layout.members:
            self._by_id[_folded(member.lms_id)].append(member)
            for alias in set(map(_folded, member.aliases)) - {""}:
                self._by_alias[alias].append(member)
            for group in set(map(_letters, member.groups)) - {""}:
                self._by_group[group].append(member)

    def members_for(self, person: Person) -> tuple[list[Member], str]:
        """Returns the rows that get a submission's grade, and what the instructor should know about the match."""
        missing = "have a submission, but are not in the roster"
        if person.members:
            found = [self._unique(each) for each in person.members]
            return [member for each in found for member in each], "" if all(found) else missing
        is_moodle = self.platform == "Moodle"
        by_id = self._by_id.get(_folded(person.lms_id), []) if person.lms_id else []
        if by_id and is_moodle and _is_called(by_id[0], person):
            return by_id, ""
        # In Moodle, a group's id can equal that of a student who is not in it.
        if person.platform == "Moodle" and (group := self._by_group.get(_letters(person.name))):
            return group, ""
        if by_id and is_moodle:
            return [], f"{_OTHER_NAME}, and their grades were not entered"
        if by_id:
            has_other_name = self.platform == "Canvas" and not _names_agree(person.name, by_id[0].name)
            return by_id, f"{_OTHER_NAME}, and their grades were entered" if has_other_name else ""
        if person.lms_id or _folded(person.name) not in self._by_alias:
            return [], missing
        named = self._unique([person.name])
        return named, "" if named else "match several rows, so their grades were not entered"

    def _unique(self, aliases: Sequence[str]) -> list[Member]:
        found = (self._by_alias.get(_folded(alias), []) for alias in aliases)
        return next((members for members in found if len({member.lms_id for member in members}) == 1), [])

    def absent(self, people: Mapping[str, Person]) -> list[str]:
        present = {member.row for person in people.values() for member in self.members_for(person)[0]}
        return [member.name for member in self._layout.members if member.row not in present]

    def with_states(self, people: Mapping[str, Person]) -> dict[str, Person]:
        """Adds which submissions the sheet shows as late or as drafts."""
        found = {}
        for student, person in people.items():
            tags = [*person.tags, *(tag for member in self.members_for(person)[0] for tag in member.tags)]
            found[student] = replace(person, tags=tuple(dict.fromkeys(tags)))
        return found

    def filled(self, grades: list[Grade], scales: bool | None) -> tuple[str | None, list[str]]:
        """Returns the text to upload, and warnings. There is no text if it is not clear how to count the points."""
        layout, maximum = self._layout, self.maximum
        most = max((grade.max_points for grade in grades), default=0)
        if maximum is not None and scales is None and not math.isclose(maximum, most, abs_tol=0.005):
            cause = f'"{self.column}" has a maximum of {maximum:g} points, but the assignment has {most:g}'
            return None, [f"it was not written, because {cause}; grade again with --scale or --no-scale"]
        factor = maximum / most if maximum and most else 1
        findings: dict[str, list[str]] = defaultdict(list)
        matched = defaultdict(list)
        for grade in grades:
            members, finding = self.members_for(grade.person)
            if finding:
                findings[finding].append(grade.student)
            points = grade.points and grade.points * (factor if scales else 1)
            if layout.platform == "Moodle" and points and maximum and points > maximum + 1e-9:
                findings[_ABOVE_MAXIMUM].append(grade.student)
                points = maximum
            given = [*grade.given, *(each * factor for each in grade.given)]
            for member in members:
                matched[member.row].append(replace(grade, points=points, given=given))
        rows = [list(row) for row in self._sheet.rows]
        mark = self._decimal_mark()
        for member in layout.members:
            row = rows[member.row]
            if member.row not in matched:
                findings["are in the roster, but have no submission"].append(member.name)
            elif (new := _new_cell(row[layout.column], matched[member.row], mark, findings)) is not None:
                row[layout.column] = new
                if layout.comments is not None and (summary := matched[member.row][0].summary):
                    own = html.escape("\n".join(summary), quote=False).replace("\n", "<br>")
                    theirs = row[layout.comments].partition(_OWN_COMMENT)[0].rstrip()
                    row[layout.comments] = f"{theirs} {_OWN_COMMENT} {own}".lstrip()
            # Moodle takes any change of a comment for a new one, and tells the student.
            uploaded = layout.kept or range(len(row))
            if formulas := [at for at in uploaded if at != layout.comments and is_formula(row[at])]:
                findings["have a cell that starts like a formula, so it now starts with '"].append(member.name)
                rows[member.row] = [f"'{cell}" if at in formulas else cell for at, cell in enumerate(row)]
        listed = [f"these students {finding}: {'; '.join(names)}" for finding, names in findings.items()]
        if layout.is_guess:
            listed.insert(0, f'the grades are in "{self.column}", the only assignment in the roster')
        return self._sheet.text(rows, layout.kept), listed

    def _decimal_mark(self) -> str:
        """Follows the maximum, or else the other numbers. Without any, a semicolon implies a decimal comma."""
        column = self._layout.column
        for cell in (self._layout.maximum, *(cell for row in self._sheet.rows for cell in row[column:])):
            if match := re.fullmatch(r"-?[\d.,]*\d([.,])\d{1,2}|-?\d+([.,])\d+", cell.strip()):
                return match[1] or match[2]
        return "," if self._sheet.separator == ";" else "."


def _new_cell(cell: str, grades: list[Grade], mark: str, findings: dict[str, list[str]]) -> str | None:
    """Returns None to keep the cell as it is. Canvas would delete a grade whose cell is empty."""
    grade, old = grades[0], cell.strip()
    if len(grades) > 1:
        findings["share one row, so their grades were not entered"] += [each.student for each in grades]
    elif old.upper() in ("EX", "N/A"):
        findings["are excused or not assigned, so their grades were not entered"].append(grade.student)
    elif grade.points is None:
        outcome = "keep their earlier grades" if old else "have no grade"
        findings[f"{outcome}, {_NOT_JUDGED}"].append(grade.student)
    else:
        new = f"{grade.points:.5f}".rstrip("0").rstrip(".").replace(".", mark)
        earlier = number_in(old)
        known = (grade.points, *grade.given)
        if not old or (earlier is not None and any(math.isclose(earlier, each, abs_tol=0.0051) for each in known)):
            return new
        findings[_CORRECTED].append(f"{grade.student} ({old}, not {new})")
    return None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()


def _words(name: str) -> set[str]:
    """Leaves out punctuation, which an LMS removes from the names of files."""
    return {"".join(filter(str.isalpha, word)) for word in re.split(r"[\s_]", _folded(name))} - {""}


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, _folded(text)))


def _is_called(member: Member, person: Person) -> bool:
    """Moodle names an anonymous student by the word for participant."""
    name, participant = member.aliases[:2]
    is_same_name = sorted(_letters(person.name)) == sorted(_letters(name))  # in any order
    return is_same_name or _words(person.name) == _words(participant)


def _names_agree(in_download: str, in_roster: str) -> bool:
    """Returns whether the two names have a part in common. Canvas joins the parts, so it has no whole words."""
    ours = _words(in_download)
    return not ours or any(word in joined for word in _words(in_roster) for joined in ours)


# Packs the students' feedback for Moodle's or Canvas's bulk upload.

_PAGE = "feedback.html"


def feedback_archive(
    folder: Path, people: Mapping[str, Person], roster: Roster | None, warnings: list[str]
) -> bytes | None:
    """`folder` has a subfolder for each student. Returns None if the download is of neither platform."""
    if not roster and any(person.platform == "Moodle" for person in people.values()):
        warnings.append("there is no feedback.zip without --roster, because a group's id could be another student's")
    entries: dict[str, Path | bytes] = {}
    for student, person in people.items():
        files = {path.name: path for path in sorted((folder / student).glob("*")) if _is_feedback(path)}
        if _PAGE in files and person.platform == "Canvas":
            entries |= (own := dict(_for_canvas(person, files)))
            if not own:
                warnings.append(f"feedback.zip has nothing for {student}, who handed in neither a notebook nor a zip")
        elif roster and roster.platform == "Moodle":
            for member in roster.members_for(person)[0]:
                name = "".join(each for each in member.aliases[0] if each.isalnum() or each == " ")[:100] or "student"
                entries |= {f"{name}_{member.lms_id}_assignsubmission_file_/{file}": files[file] for file in files}
    return _zipped(entries) if entries else None


def _is_feedback(path: Path) -> bool:
    return path.name == _PAGE or (path.suffix == ".ipynb" and ".edited-" not in path.name)


def _for_canvas(person: Person, files: Mapping[str, Path]) -> Iterator[tuple[str, Path | bytes]]:
    """The first two numbers in a name are the ids, and the student receives the file under the attachment's name."""
    prefix = "".join(filter(str.isalpha, person.name)) or "student"
    notebooks = [path for name, path in files.items() if name != _PAGE]
    for attachment in person.attachments:
        if attachment.lower().endswith(".zip"):
            yield f"{prefix}_{attachment}", _zipped(files)
        elif attachment.lower().endswith(".ipynb"):
            fitting = notebooks if len(notebooks) == 1 else [each for each in notebooks if each.stem in attachment]
            yield from ((f"{prefix}_{attachment}", notebook) for notebook in fitting[:1])


def _zipped(entries: Mapping[str, Path | bytes]) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in entries.items():
            # A ZipInfo has a fixed time, so unchanged feedback gives the same file.
            raw = content.read_bytes() if isinstance(content, Path) else content
            archive.writestr(zipfile.ZipInfo(name), raw, zipfile.ZIP_DEFLATED, 1)
    return data.getvalue()
