"""Reads students' zip files into memory. Nothing is extracted to disk, so member names cannot escape a folder."""

import contextlib
import fnmatch
import io
import re
import stat
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from ares_kernel.grading.files import MAX_FILES, File, FileData
from ares_kernel.util.errors import SetupError, read_bounded

MAX_BYTES = 200 * 10**6  # limits one zip file, and the total read while searching a submission
_MAX_NAME_LENGTH = 1000  # the length of a member's path, in bytes
_MAX_PART_LENGTH = 255
_MAX_PARTS = 30
_ENCRYPTED = 0x1
_NAME_IS_UTF8 = 0x800
CHECKPOINTS = ".ipynb_checkpoints/*.ipynb"
LISTED_MEMBER = b"PK\x01\x02"
# With other compression methods, zipfile does not limit the output of one decompression step.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_JUNK = ("__MACOSX", "._*", ".DS_Store", ".ipynb_checkpoints", ".virtual_documents")
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, ValueError)


def is_junk(name: str, ignore: Collection[str] = ()) -> bool:
    """Returns whether a file was created by an operating system or an editor rather than by the student."""
    return any(fnmatch.fnmatch(part, pattern) for part in name.split("/") for pattern in (*_JUNK, *ignore))


class ByteBudget:
    """The bytes that may still be read for one submission. One total also stops many small zip bombs."""

    def __init__(self) -> None:
        self._left = MAX_BYTES

    def spend(self, size: int, where: str) -> None:
        if size > self._left:
            raise SetupError(f"{where}: reading it would exceed the limit of {MAX_BYTES:,} bytes per submission")
        self._left -= size


class Archive:
    """One zip file. Each SetupError that it raises names the file and the cause."""

    def __init__(
        self, name: str, file: File, ignore: Collection[str], budget: ByteBudget, outer: "Archive | None" = None
    ) -> None:
        self.name = name
        self.outer = outer  # the zip file that contains this one
        self.checkpoints: list[str] = []
        self.members: dict[str, zipfile.ZipInfo] = {}  # by their paths, which start with this file's
        self.left_out: list[str] = []
        self._budget = budget
        data = read_bounded(file, MAX_BYTES) if isinstance(file, Path) else file.data
        # Count the members first, because zipfile creates an object for each one when it opens the file.
        if data.count(LISTED_MEMBER) > MAX_FILES:
            raise SetupError(f"{name}: it contains more files than the limit of {MAX_FILES:,}")
        with reading_zip(self.name):
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        for member in self._zip.infolist():
            self._list(member, ignore)
        for folder in {str(parent) for path in self.members for parent in PurePosixPath(path).parents}:
            if self.members.pop(folder, None):
                self.left_out.append(f"{folder} was skipped: a folder has the same name")

    def _list(self, member: zipfile.ZipInfo, ignore: Collection[str]) -> None:
        spelled = member_name(member)
        inner = str(PurePosixPath(spelled))
        if PurePosixPath(inner).match(CHECKPOINTS) and member.file_size:
            self.checkpoints.append(f"{self.name}/{inner}")
        if spelled.endswith("/") or is_junk(inner, ignore):
            return
        if cause := member_refusal(inner, member):
            self.left_out.append(f"{spelled[:200]} in {self.name} was skipped: {cause}")
        else:
            self.members[f"{self.name}/{inner}"] = member

    def read(self, names: Collection[str]) -> dict[str, FileData]:
        self._budget.spend(sum(self.members[name].file_size for name in names), self.name)
        return {name: self._read(self.members[name]) for name in names}

    def start_of(self, name: str, size: int) -> bytes:
        """Returns nothing for a member that cannot be read."""
        member = self.members[name]
        with contextlib.suppress(*DAMAGE):
            if not why_unreadable(member):
                with self._zip.open(member) as file:
                    return file.read(size)
        return b""

    def _read(self, member: zipfile.ZipInfo) -> FileData:
        if cause := why_unreadable(member):
            raise SetupError(f"{self.name}: {cause}")
        with reading_zip(self.name), self._zip.open(member) as file:
            # Without a size, zipfile would decompress the whole of a member that understates its size.
            data = file.read(member.file_size + 1)
        return FileData(data, member_mode(member))


@contextlib.contextmanager
def reading_zip(name: Path | str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise SetupError(f"{name}: it is damaged, or is not a zip file ({error!s:.80})") from None


def member_name(member: zipfile.ZipInfo) -> str:
    """Returns a member's normalised name.

    macOS writes UTF-8 without declaring it, and some Windows programs write backslashes.
    """
    name = member.filename
    if not member.flag_bits & _NAME_IS_UTF8:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def name_refusal(name: str) -> str | None:
    parts = name.encode().split(b"/")
    if name == "." or b".." in parts or re.match("/|[A-Za-z]:/", name):
        return "its path points outside the folder"
    if len(name.encode()) > _MAX_NAME_LENGTH or len(parts) > _MAX_PARTS or max(map(len, parts)) > _MAX_PART_LENGTH:
        return "its name is too long"
    return None


def member_refusal(name: str, member: zipfile.ZipInfo) -> str | None:
    is_regular = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG)
    return name_refusal(name) or (None if is_regular else "it is a link or a special file")


def why_unreadable(member: zipfile.ZipInfo) -> str | None:
    if member.flag_bits & _ENCRYPTED:
        return "it is encrypted"
    if member.compress_type not in _METHODS:
        return "it uses a compression method other than Deflate"
    return None


def member_mode(member: zipfile.ZipInfo) -> int:
    is_program = (member.external_attr >> 16) & stat.S_IXUSR
    return 0o755 if is_program else 0o644
