"""Packs the students' feedback for Moodle's or Canvas's bulk upload."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ares_kernel.lms.names import Person
from ares_kernel.lms.rosters import Roster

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
            info = zipfile.ZipInfo(name)  # it has a fixed time, so unchanged feedback gives the same file
            archive.writestr(
                info, content.read_bytes() if isinstance(content, Path) else content, zipfile.ZIP_DEFLATED, 1
            )
    return data.getvalue()
