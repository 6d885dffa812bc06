"""Reads the names that Canvas and Moodle give to the entries of a download.

The formats are those of Canvas's `lib/content_zipper.rb` and Moodle's `mod/assign/classes/downloader.php`.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

_MOODLE = re.compile(r"(?P<student>.+?)(_(?P<id>\d+))?_assignsubmission_[a-z0-9]+(_(?P<file>.*))?", re.DOTALL)
# Canvas removes `_digits_` from a student's name, so the first such group is the user's id.
_CANVAS_FILE = r"([1-9]\d*_(?P<file>.+)|(?P<page>(text|link)\.html))"
_CANVAS = re.compile(rf"(?P<student>[^\s.]*?)(?P<late>_LATE)?_(?P<id>[1-9]\d*)_{_CANVAS_FILE}", re.DOTALL)
_CANVAS_ANONYMOUS = re.compile(rf"(?P<late>LATE_)?(?P<student>anon_[A-Za-z0-9]{{5}})_{_CANVAS_FILE}", re.DOTALL)
_REPEATED_UPLOAD = re.compile(r"(.+)-[1-9]\d?(\.\w+)")


@dataclass(frozen=True)
class LmsName:
    """What the name of an entry says."""

    student: str
    lms_id: str
    file: str  # the name that the student gave the file; empty for a folder
    is_canvas: bool = False
    is_late: bool = False


def lms_names(is_folder: Mapping[str, bool]) -> dict[str, LmsName]:
    """Returns the meaning of each name that an LMS has made. `is_folder` has the entries of one folder."""
    found = {name: parsed for name in is_folder if (parsed := _parse(name, is_folder[name]))}
    owners = defaultdict(set)
    for parsed in found.values():
        owners[parsed.lms_id].add(parsed.student)
    # A number that several students share is no id. It may be a year, as in `ann_2024_10_hw.ipynb`.
    return {
        name: parsed
        for name, parsed in found.items()
        if not (parsed.is_canvas and parsed.lms_id and len(owners[parsed.lms_id]) > 1)
    }


def _parse(name: str, is_folder: bool) -> LmsName | None:
    name = unicodedata.normalize("NFC", name)
    match = None if is_folder else _CANVAS_ANONYMOUS.fullmatch(name) or _CANVAS.fullmatch(name)
    moodle = _MOODLE.fullmatch(name)
    # The student chooses the end of the name, so the LMS whose part ends first is the one that made it.
    if moodle and not (match and 0 < match.start("file") <= moodle.end("student") + 1):
        return LmsName(moodle["student"], moodle["id"] or "", "" if is_folder else moodle["file"] or name)
    if not match:
        return None
    lms_id = match.groupdict().get("id", "")
    return LmsName(match["student"] or lms_id, lms_id, match["file"] or match["page"], True, bool(match["late"]))


def name_before_resubmission(file: str) -> str | None:
    """Canvas stores a second upload of `helper.py` as `helper-1.py`."""
    match = _REPEATED_UPLOAD.fullmatch(file)
    return match[1] + match[2] if match else None
