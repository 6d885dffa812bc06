"""Reads the names that learning platforms give to the entries of a download. Each platform has one function.

Canvas, Moodle and ILIAS follow their source code. Blackboard, Brightspace and Gradescope follow other people's parsers.
"""

import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import yaml

from ares_kernel.util.errors import SetupError

GRADESCOPE_METADATA = "submission_metadata.yml"
_MOODLE = re.compile(r"(?P<student>.+?)(_(?P<id>\d+))?_assignsubmission_[a-z0-9]+(_(?P<file>.*))?", re.DOTALL)
# Canvas removes `_digits_` from a student's name, so the first such group is the user's id.
_CANVAS_FILE = r"((?P<attachment>[1-9]\d*)_(?P<file>.+)|(?P<page>(text|link)\.html))"
_CANVAS = re.compile(rf"(?P<student>[^\s.]*?)(?P<late>_LATE)?_(?P<id>[1-9]\d*)_{_CANVAS_FILE}", re.DOTALL)
_CANVAS_ANONYMOUS = re.compile(rf"(?P<late>LATE_)?(?P<student>anon_[A-Za-z0-9]{{5}})_{_CANVAS_FILE}", re.DOTALL)
_DATE = re.compile(r"(19|20)\d\d_(0[1-9]|1[0-2])_[0-3]\d")  # as in Otter's exports
_REPEATED_UPLOAD = re.compile(r"(.+?)-(?:[1-9]\d?|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})((?:\.[^.]+)*)")
_BLACKBOARD = re.compile(r"(?P<owner>.+?_.+?)_[^\W\d_]+_(?P<time>\d{4}(-\d\d){5})(_(?P<file>.+)|\.txt)", re.DOTALL)
_BRIGHTSPACE = re.compile(
    r"(?P<id>\d+)-\d+ - (?P<student>.+?) ?- (?P<month>[A-Z][a-z]{2})[a-z]* (?P<day>\d\d?), (?P<year>\d{4})"
    r" (?P<hour>\d\d?)[:_]?(?P<minute>\d\d) (?P<half>[AP])M( - (?P<file>.+))?",
    re.DOTALL,
)
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_ILIAS = re.compile(r"[^_]+_.+_.+_\d+", re.DOTALL)


@dataclass(frozen=True)
class Person:
    """Who has handed in one submission, as far as the download says."""

    name: str = ""
    lms_id: str = ""  # as in the platform's sheet
    platform: str = ""
    members: tuple[tuple[str, ...], ...] = ()  # what is known of each one, if the download names them
    attachments: tuple[str, ...] = ()  # Canvas takes feedback under these names
    tags: tuple[str, ...] = ()  # "late" and "draft"


@dataclass(frozen=True)
class LmsName:
    """What the name of an entry says."""

    person: Person
    key: str  # is equal exactly for the entries of one student
    file: str = ""  # the name that the student gave the file; empty for a folder
    attempt: tuple[int, ...] = ()  # a later one is greater


def lms_names(is_folder: Mapping[str, bool]) -> dict[str, LmsName]:
    """Returns the meaning of each name that a platform has made. `is_folder` has the entries of one folder."""
    found = {name: parsed for name in is_folder if (parsed := _parse(name, is_folder[name]))}
    owners = defaultdict(set)
    for parsed in found.values():
        owners[parsed.person.platform, parsed.person.lms_id].add(parsed.person.name)
    # Blackboard's names start with the assignment's title, which can have underscores, as a user name can.
    stems = [parsed.key for parsed in found.values() if parsed.person.platform == "Blackboard"]
    words = zip(*(stem.split("_")[:-1] for stem in stems), strict=False)
    title = "_".join(same[0] for same in itertools.takewhile(lambda each: len(set(each)) == 1, words))
    for name, parsed in list(found.items()):
        person = parsed.person
        if person.platform == "Blackboard":
            user = parsed.key.removeprefix(f"{title}_")
            found[name] = replace(parsed, person=replace(person, name=user, lms_id=user))
        elif person.platform == "Canvas" and person.lms_id and len(owners["Canvas", person.lms_id]) > 1:
            del found[name]  # a number that several students share is no id
    return found


def _parse(name: str, is_folder: bool) -> LmsName | None:
    name = unicodedata.normalize("NFC", name)
    blackboard = _blackboard(name, is_folder)
    canvas = None if blackboard else _canvas(name, is_folder)  # a title such as HW_1_2 looks like Canvas's ids
    parsed = filter(None, [_moodle(name, is_folder), blackboard, _brightspace(name, is_folder), canvas])
    # The student chooses the end of the name, so the platform whose part ends first is the one that made it.
    return min(parsed, key=lambda each: _end_of_own_part(name, each), default=None)


def _end_of_own_part(name: str, parsed: LmsName) -> int:
    if parsed.person.platform == "Moodle":
        return len(parsed.person.name) + 2
    return len(name) - len(parsed.file)


def _moodle(name: str, is_folder: bool) -> LmsName | None:
    if not (match := _MOODLE.fullmatch(name)):
        return None
    person = Person(match["student"], match["id"] or "", "Moodle")
    return LmsName(person, f"{person.name}_{person.lms_id}", "" if is_folder else match["file"] or name)


def _canvas(name: str, is_folder: bool) -> LmsName | None:
    match = None if is_folder else _CANVAS_ANONYMOUS.fullmatch(name) or _CANVAS.fullmatch(name)
    lms_id = match.groupdict().get("id", "") if match else ""
    if not match or (lms_id and _DATE.match(name, match.start("id"))):
        return None
    attachments = (f"{lms_id}_{match['attachment']}_{match['file']}",) if lms_id and match["file"] else ()
    person = Person(match["student"] or lms_id, lms_id, "Canvas", (), attachments, ("late",) if match["late"] else ())
    return LmsName(person, f"{person.name}_{lms_id}", match["file"] or match["page"])


def _blackboard(name: str, is_folder: bool) -> LmsName | None:
    if is_folder or not (match := _BLACKBOARD.fullmatch(name)):
        return None
    attempt = tuple(map(int, match["time"].split("-")))
    return LmsName(Person(platform="Blackboard"), match["owner"], match["file"] or name[match.start("time") :], attempt)


def _brightspace(name: str, is_folder: bool) -> LmsName | None:
    """Its sheet does not have the id that its download has."""
    match = _BRIGHTSPACE.fullmatch(name)
    if not match or match["month"] not in _MONTHS:
        return None
    hour = int(match["hour"]) % 12 + (12 if match["half"] == "P" else 0)
    attempt = (int(match["year"]), _MONTHS.index(match["month"]), int(match["day"]), hour, int(match["minute"]))
    file = "" if is_folder else match["file"] or name
    return LmsName(Person(match["student"], platform="Brightspace"), match["id"], file, attempt)


def is_ilias_folder(name: str) -> bool:
    """ILIAS has a plain folder for each student, but two levels down."""
    return bool(_ILIAS.fullmatch(name))


@functools.lru_cache(1)
def gradescope_names(metadata: bytes) -> dict[str, LmsName]:
    """Returns the submitters of each folder in an export."""
    try:
        found = {}
        for folder, submission in yaml.load(metadata, getattr(yaml, "CBaseLoader", yaml.BaseLoader)).items():
            submitters = submission[":submitters"]
            members = tuple(tuple(str(each.get(key, "")) for key in (":email", ":sid", ":name")) for each in submitters)
            name = " & ".join(member[2] for member in members) or folder
            found[folder] = LmsName(Person(name, platform="Gradescope", members=members), folder)
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, RecursionError):
        raise SetupError(f"{GRADESCOPE_METADATA} is damaged; export the submissions from Gradescope again") from None
    return found


def name_before_resubmission(file: str) -> str | None:
    """Canvas stores a second upload of `data.csv.gz` as `data-1.csv.gz`, and a ninth with a UUID."""
    match = _REPEATED_UPLOAD.fullmatch(file)
    return match[1] + match[2] if match else None
