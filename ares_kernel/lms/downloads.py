"""Turns what `--submissions` names into one folder for each student."""

import contextlib
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from ares_kernel.grading.files import MAX_FILES
from ares_kernel.grading.submission.archives import is_junk
from ares_kernel.grading.submission.reading import MAX_BYTES as MAX_STUDENT_BYTES
from ares_kernel.grading.submission.search import composed
from ares_kernel.lms.download_entries import DiskEntry, Entry, files_in, open_zip
from ares_kernel.lms.names import (
    GRADESCOPE_METADATA,
    LmsName,
    Person,
    gradescope_names,
    is_ilias_folder,
    lms_names,
    name_before_resubmission,
)
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite, writing_to

MAX_STUDENTS = 20_000
MAX_BYTES = 50 * 10**9  # the total that is copied or unpacked
_MAX_NAME_BYTES = 200
_MAX_NAMED = 10
_ADVICE = "grade it in parts"
_MAX_METADATA_BYTES = 200 * 10**6
_SUFFIXES = (".ipynb", ".zip", ".py", ".ipynb.txt", ".ipynb.json")  # of a submission that is a single file
_OTTER_EXPORT = {"__zip_filename__", ".OTTER_LOG"}
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|\u2028-\u202e\ud800-\udfff]|^[. ]|[. ]\Z')


@dataclass(frozen=True)
class Upload:
    """What one student handed in. If a part of it could not be read, the folder is empty and `refusal` says why."""

    person: Person
    folder: Path
    remarks: list[str]
    refusal: str = ""


@dataclass(frozen=True)
class Download:
    """The uploads by student, and a warning for each entry that belongs to no student."""

    uploads: dict[str, Upload]
    warnings: list[str]


@dataclass
class _Work:
    """The entries of one student, before anything is copied."""

    name: str
    parts: list[tuple[str, Entry]] = field(default_factory=list)  # a file with its new name, or a folder
    person: Person = field(default_factory=Person)
    key: str = ""  # tells apart two students with the same name
    refusal: str = ""
    remarks: list[str] = field(default_factory=list)
    files: list[tuple[str, Entry]] = field(default_factory=list)  # what has to be copied

    @property
    def own_folder(self) -> Path | None:
        """The folder that can be used where it is."""
        (_, entry), *others = self.parts
        if isinstance(entry, DiskEntry) and entry.is_folder and not entry.contains_ignored and not others:
            return entry.path
        return None

    def give_up(self, cause: str) -> None:
        """Drops every file, because the rest of the work could get a wrong grade without the missing part."""
        self.refusal = cause
        self.files = []


def open_download(path: Path, scratch: Path, ignored: Collection[Path] = (), is_single: bool = False) -> Download:
    """Finds each student's work. The folders that have to be made are in `scratch`.

    The `ignored` paths are the instructor's own.
    """
    finder = _Finder()
    try:
        with _top_entry(path, ignored, finder.warnings) as top:
            works = [_work_in(top)] if is_single else finder.students_in(top)
            if not works:
                raise SetupError("; ".join([f"{path}: no submission was found", *finder.warnings[:_MAX_NAMED]]))
            if len(works) > MAX_STUDENTS:
                raise SetupError(f"{path}: it has more submissions than the limit of {MAX_STUDENTS:,}; {_ADVICE}")
            for work in works:
                _list_files(work)
            if sum(entry.size for work in works for _, entry in work.files) > MAX_BYTES:
                raise SetupError(f"{path}: its files are larger than the limit of {MAX_BYTES:,} bytes; {_ADVICE}")
            uploads = {}
            for number, (student, work) in enumerate(sorted(_by_student(works).items())):
                folder = work.own_folder or _copy_files(work, scratch / str(number))
                uploads[student] = Upload(replace(work.person, name=work.name), folder, work.remarks, work.refusal)
    except OSError as error:
        raise SetupError(f"{error.filename or path}: cannot be read ({error.strerror})") from None
    return Download(uploads, finder.warnings)


@contextlib.contextmanager
def _top_entry(path: Path, ignored: Collection[Path], warnings: list[str]) -> Iterator[Entry]:
    path.stat()  # names a path that does not exist
    real = path.resolve()
    if real.is_file() and real.suffix.lower() == ".zip" and not lms_names({real.name: False}):
        with open_zip(path, warnings) as top:
            yield top
    else:
        forms = {form for each in ignored for form in (each.resolve(), each.parent.resolve() / each.name)}
        yield DiskEntry(real, forms)


def _work_in(entry: Entry) -> _Work:
    """One student's file or folder, which has the student's name."""
    return _Work(entry.name if entry.is_folder else Path(entry.name).stem, [(entry.name, entry)])


def _is_submission(entry: Entry) -> bool:
    return not entry.is_folder and entry.name.lower().endswith(_SUFFIXES)


def _has_work(entry: Entry, is_deep: bool) -> bool:
    if not entry.is_folder:
        return _is_submission(entry)
    try:
        inside = (each for _, each in files_in(entry)) if is_deep else entry.children()
        return any(_is_submission(each) and not each.name.endswith(".py") for each in inside)
    except OSError:
        return True


class _Finder:
    """Decides which entries belong to which student."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def students_in(self, top: Entry) -> list[_Work]:
        if not top.is_folder:
            return self._group([top])
        if name := lms_names({top.name: True}).get(top.name):
            return [_Work(name.person.name, [("", top)], name.person)]
        folder = top
        entries = self._entries(folder)
        while wrapper := self._wrapper_among(entries):
            folder = wrapper
            entries = self._entries(folder)
        if work := self._single_work(folder, entries, is_top=folder is top):
            return [work]
        return self._group(entries)

    def _entries(self, folder: Entry) -> list[Entry]:
        """Returns a folder's entries, without those of operating systems, editors and tools."""
        entries = [each for each in folder.children() if not is_junk(each.name, ["Thumbs.db", "__pycache__"])]
        named = _lms_names(entries)
        visible = []
        for entry in entries:
            if not entry.name.startswith(".") or entry.name in named:
                visible.append(entry)
            elif _has_work(entry, is_deep=False):
                self.warnings.append(f"{entry.name} was skipped: its name starts with a dot")
        return visible

    def _wrapper_among(self, entries: list[Entry], depth: int = 2) -> Entry | None:
        """On disk, or beside files, a lone subfolder is one student's, unless a platform has named its entries."""
        folders = [each for each in entries if each.is_folder]
        if len(folders) != 1 or any(map(_is_submission, entries)) or _lms_names(entries):
            return None
        (folder,) = folders
        if len(entries) == 1 and not isinstance(folder, DiskEntry):
            return None if is_ilias_folder(folder.name) else folder
        inside = self._entries(folder)
        is_class = _lms_names(inside) or any(each.is_folder and is_ilias_folder(each.name) for each in inside)
        return folder if is_class or (depth > 1 and self._wrapper_among(inside, depth - 1)) else None

    def _single_work(self, folder: Entry, entries: list[Entry], is_top: bool) -> _Work | None:
        """Recognises a folder that is one student's work: Otter's export, or one notebook with its own files."""
        if _lms_names(entries):
            return None
        is_on_disk = isinstance(folder, DiskEntry)
        if not is_on_disk and {each.name for each in folder.children()} >= _OTTER_EXPORT:
            return _Work(folder.name, parts=[("", folder)])
        loose = list(filter(_is_submission, entries))
        loose = [each for each in loose if not each.name.endswith(".py")] or loose  # a notebook's modules
        folders = [each for each in entries if each.is_folder]
        if len(loose) != 1 or loose[0].refusal or loose[0].name.lower().endswith(".zip"):
            return None
        if any(_has_work(each, is_deep=True) for each in folders):
            return None
        if others := [each.name for each in entries if each is not loose[0]]:
            listed = ", ".join(others[:_MAX_NAMED]) + (" and more" if len(others) > _MAX_NAMED else "")
            self.warnings.append(f"{loose[0].name} is the only submission, so these count as its files: {listed}")
        is_named_by_file = is_on_disk or (is_top and not others)
        return _Work(Path(loose[0].name).stem if is_named_by_file else folder.name, parts=[("", folder)])

    def _group(self, entries: list[Entry]) -> list[_Work]:
        named = _lms_names(entries)
        latest = {name.key: name.attempt for name in sorted(named.values(), key=lambda name: name.attempt)}
        from_lms: dict[str, _Work] = {}
        works = []
        for entry in entries:
            if entry.refusal:
                self.warnings.append(f"{entry.name} was skipped: {entry.refusal}")
            elif name := named.get(entry.name):
                person = name.person
                work = from_lms.setdefault(name.key, _Work(person.name, person=person, key=person.lms_id or name.key))
                if name.attempt == latest[name.key]:
                    work.parts.append((name.file, entry))
                    attachments = tuple(dict.fromkeys([*work.person.attachments, *person.attachments]))
                    work.person = replace(person, attachments=attachments, tags=person.tags or work.person.tags)
                else:
                    work.remarks = ["there are earlier attempts, and only the latest was graded"]
            elif named and entry.name in (GRADESCOPE_METADATA, "index.html"):
                continue
            elif entry.is_folder or _is_submission(entry):
                works.append(_work_in(entry))
            else:
                kinds = ".ipynb, .zip or .py"
                self.warnings.append(f"{entry.name} was skipped: it is not a folder, and does not end in {kinds}")
        return [*from_lms.values(), *works]


def _lms_names(entries: list[Entry]) -> dict[str, LmsName]:
    has_folders = any(each.name.startswith("submission_") and each.is_folder for each in entries)
    for entry in entries:
        is_metadata = entry.name == GRADESCOPE_METADATA and not (entry.is_folder or entry.refusal)
        if is_metadata and has_folders and entry.size < _MAX_METADATA_BYTES:
            with tempfile.TemporaryDirectory() as folder:
                entry.copy_to(copy := Path(folder, entry.name))
                return gradescope_names(copy.read_bytes())
    return lms_names({each.name: each.is_folder for each in entries})


def _by_student(works: list[_Work]) -> dict[str, _Work]:
    """Gives each student a name that is unique even where the file system ignores case and accents' encoding."""
    uses = Counter(_safe(work.name).casefold() for work in works)
    named: dict[str, tuple[str, _Work]] = {}
    for work in works:
        name = _safe(work.name)
        if uses[name.casefold()] > 1:
            name = _safe(f"{name}_{work.key[:30]}") if work.key else _safe(work.parts[0][0] or name)
        unique, number = name, 1
        while unique.casefold() in named:
            number += 1
            unique = f"{name}_{number}"
        named[unique.casefold()] = unique, work
    return dict(named.values())


def _safe(name: str) -> str:
    short = composed(name).encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE.sub("_", short) or "_"


def _list_files(work: _Work) -> None:
    if work.own_folder:
        return
    every = (file for name, entry in work.parts for file in (files_in(entry) if entry.is_folder else [(name, entry)]))
    try:
        files = list(islice(every, MAX_FILES + 1))
        work.remarks += [f"{name} was skipped: {entry.refusal}" for name, entry in files if entry.refusal][:_MAX_NAMED]
        work.files = [(name, entry) for name, entry in files if not entry.refusal]
        if len(files) > MAX_FILES:
            work.give_up(f"there are more files than the limit of {MAX_FILES:,}")
        elif sum(entry.size for _, entry in work.files) > MAX_STUDENT_BYTES:
            work.give_up(f"the files are larger than the limit of {MAX_STUDENT_BYTES:,} bytes")
    except OSError as error:
        work.give_up(f"{error.filename} cannot be read ({error.strerror})")
    if work.person.platform == "Canvas":
        _restore_names(work)


def _restore_names(work: _Work) -> None:
    """Lets the notebook find a module or a data file that Canvas has renamed. Notebooks are found under any name."""
    originals = {name: name_before_resubmission(name) for name, _ in work.files}
    uses = Counter([*originals, *originals.values()])
    for name, entry in list(work.files):
        original = originals[name]
        is_module = name.endswith(".py")
        if original and uses[original] == 1 and (is_module or not name.lower().endswith(_SUFFIXES)):
            if is_module:  # a data file keeps both names, because the number may be the student's own
                work.files.remove((name, entry))
            work.files.append((original, entry))
            work.remarks.append(f"{name} was provided as {original}, because Canvas numbers repeated uploads")


def _copy_files(work: _Work, folder: Path) -> Path:
    """Returns the folder, or an empty one if a file cannot be read."""
    with writing_to(folder.parent):
        folder.mkdir(parents=True)
    for name, entry in work.files:
        target = folder / name
        try:
            with writing_to(folder.parent):
                if target.exists():
                    raise SetupError("another file has the same name")
                target.parent.mkdir(parents=True, exist_ok=True)
                entry.copy_to(target)
        except CannotWrite:
            raise
        except (SetupError, OSError) as error:
            work.give_up(f"{name} cannot be read: {error.strerror if isinstance(error, OSError) else error}")
            empty = folder.with_suffix(".empty")
            empty.mkdir()
            return empty
    return folder
