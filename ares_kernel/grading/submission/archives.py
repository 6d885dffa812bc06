"""Reads students' zip files into memory. Nothing is written, so no name in one can lead anywhere."""

import contextlib
import fnmatch
import io
import re
import stat
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from ares_kernel.grading.files import MAX_FILES, FileData
from ares_kernel.util.errors import SetupError, read_bounded

MAX_BYTES = 200 * 10**6  # of a zip file, and of all that is read in search of a submission's notebooks
_MAX_NAME_LENGTH = 1000  # bytes of a member's path
_MAX_PART_LENGTH = 255
_MAX_PARTS = 30
_ENCRYPTED = 0x1
_NAME_IS_UTF8 = 0x800
_LISTED_MEMBER = b"PK\x01\x02"
# zipfile puts no bound on what one step of the other methods yields.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_JUNK = ("__MACOSX", "._*", ".DS_Store", ".ipynb_checkpoints", ".virtual_documents")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, ValueError)


def is_junk(name: str, ignore: Collection[str] = ()) -> bool:
    """Whether a file is one that a system or an editor made beside the student's work."""
    return any(fnmatch.fnmatch(part, pattern) for part in name.split("/") for pattern in (*_JUNK, *ignore))


class ByteBudget:
    """The bytes that may still be read for one submission, so that many small bombs are no better than a large one."""

    def __init__(self) -> None:
        self._left = MAX_BYTES

    def spend(self, size: int, where: str) -> None:
        if size > self._left:
            raise SetupError(f"{where}: it would pass the limit of {MAX_BYTES:,} bytes that are unpacked or searched")
        self._left -= size


class Archive:
    """One zip file. Each SetupError that it raises names the file and the cause."""

    def __init__(self, name: str, path: Path, ignore: Collection[str], budget: ByteBudget) -> None:
        self.name = name
        self.members: dict[str, zipfile.ZipInfo] = {}
        self.left_out: list[str] = []
        self._budget = budget
        data = read_bounded(path, MAX_BYTES)
        # Counted first, because zipfile makes an object for each member as it opens the file.
        if data.count(_LISTED_MEMBER) > MAX_FILES:
            raise SetupError(f"{name}: it holds more files than the limit of {MAX_FILES:,}")
        with self._reading():
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        for member in self._zip.infolist():
            self._list(member, ignore)
        for folder in {str(parent) for inner in self.members for parent in PurePosixPath(inner).parents}:
            if self.members.pop(folder, None):
                self.left_out.append(f"{name}/{folder} was left out: a folder has the same name")

    def _list(self, member: zipfile.ZipInfo, ignore: Collection[str]) -> None:
        spelled = _name_of(member)
        inner = str(PurePosixPath(spelled))
        if spelled.endswith("/") or is_junk(inner, ignore):
            return
        if cause := _refusal(inner, member):
            self.left_out.append(f"{spelled[:200]} in {self.name} was left out: {cause}")
        else:
            self.members[inner] = member

    def read(self, names: Collection[str]) -> dict[str, FileData]:
        self._budget.spend(sum(self.members[name].file_size for name in names), self.name)
        return {name: self._read(self.members[name]) for name in names}

    def _read(self, member: zipfile.ZipInfo) -> FileData:
        if member.flag_bits & _ENCRYPTED:
            raise SetupError(f"{self.name}: it is encrypted")
        if member.compress_type not in _METHODS:
            raise SetupError(f"{self.name}: it is packed with another method than Deflate")
        with self._reading(), self._zip.open(member) as file:
            # With no size, zipfile would inflate all of a member that understates its own.
            data = file.read(member.file_size + 1)
        is_program = (member.external_attr >> 16) & stat.S_IXUSR
        return FileData(data, 0o755 if is_program else 0o644)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise SetupError(f"{self.name}: it is damaged, or no zip file ({error!s:.80})") from None


def _name_of(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 and does not say so, and some programs on Windows write backslashes."""
    name = member.filename
    if not member.flag_bits & _NAME_IS_UTF8:
        try:
            name = name.encode("cp437").decode()
        except UnicodeError:
            name = member.filename
    return name.replace("\\", "/")


def _refusal(name: str, member: zipfile.ZipInfo) -> str | None:
    parts = name.encode().split(b"/")
    if name == "." or b".." in parts or re.match("/|[A-Za-z]:/", name):
        return "its name leads out of the folder"
    if len(name.encode()) > _MAX_NAME_LENGTH or len(parts) > _MAX_PARTS or max(map(len, parts)) > _MAX_PART_LENGTH:
        return "its name is too long"
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
        return "it is a link or a special file"
    return None
