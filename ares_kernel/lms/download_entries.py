"""Presents a folder and a zip file as the same kind of tree, whose files can be copied one at a time."""

import calendar
import contextlib
import io
import os
import shutil
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ares_kernel.grading.submission import archives
from ares_kernel.util.errors import SetupError

MAX_ENTRIES = 200_000  # the members of a zip file, or the entries of one folder
_MAX_LISTING_BYTES = 100 * 10**6


@dataclass
class DiskEntry:
    """A file or folder on disk. The `ignored` paths do not appear in it, and no link is followed."""

    path: Path
    ignored: Collection[Path]

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def is_folder(self) -> bool:
        return self.path.is_dir() and not self.path.is_symlink()

    @property
    def refusal(self) -> str | None:
        is_regular = not self.path.is_symlink() and (self.path.is_dir() or self.path.is_file())
        return None if is_regular else "it is a link or a special file"

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    @property
    def contains_ignored(self) -> bool:
        return any(self.path in each.parents for each in self.ignored)

    def children(self) -> list["Entry"]:
        names = os.listdir(self.path)
        if len(names) > MAX_ENTRIES:
            raise SetupError(f"{self.path}: it has more entries than the limit of {MAX_ENTRIES:,}")
        found = [DiskEntry(self.path / name, self.ignored) for name in sorted(names)]
        return [each for each in found if not each._is_ignored()]

    def _is_ignored(self) -> bool:
        return self.path in self.ignored or (self.contains_ignored and self.is_folder and not self.children())

    def copy_to(self, target: Path) -> None:
        shutil.copy2(self.path, target)


@dataclass
class ZipEntry:
    """A member of a zip file, or a folder if it has no `member`."""

    name: str
    archive: zipfile.ZipFile
    member: zipfile.ZipInfo | None = None
    refusal: str | None = None
    inside: dict[str, "ZipEntry"] = field(default_factory=dict)
    is_repeated: bool = False

    @property
    def is_folder(self) -> bool:
        return self.member is None

    @property
    def size(self) -> int:
        return self.member.file_size if self.member else 0

    def children(self) -> list["Entry"]:
        return [self.inside[name] for name in sorted(self.inside)]

    def copy_to(self, target: Path) -> None:
        assert self.member
        if cause := "the zip file has it twice" if self.is_repeated else archives.why_unreadable(self.member):
            raise SetupError(cause)
        try:
            with self.archive.open(self.member) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)  # zipfile stops at the declared size, and checks the CRC
        except archives.DAMAGE as error:
            raise SetupError(f"it is damaged ({error!s:.80})") from None
        target.chmod(archives.member_mode(self.member))
        # The digest of a large file uses its time, which must therefore be the same in every run.
        year, month, *rest = self.member.date_time
        time = calendar.timegm((year, min(max(month, 1), 12), *rest))
        os.utime(target, (time, time))


Entry = DiskEntry | ZipEntry


def files_in(folder: Entry) -> Iterator[tuple[str, Entry]]:
    """Yields everything under a folder that is neither a folder nor junk, with its relative name."""
    pending = [("", folder)]
    while pending:
        prefix, parent = pending.pop()
        for entry in parent.children():
            if _is_junk(entry.name) or entry.name == ".git":
                continue
            if entry.is_folder:
                pending.append((f"{prefix}{entry.name}/", entry))
            else:
                yield prefix + entry.name, entry


def _is_junk(name: str) -> bool:
    """Keeps Jupyter's backups, so that the note about a damaged notebook can name them."""
    return archives.is_junk(name.replace(".ipynb_checkpoints", ""))


class _ListingGuard(io.BufferedReader):
    """Refuses a long list of members. zipfile reads that list in one call, and then creates an object for each."""

    is_listing = True

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.is_listing:
            return super().read(size)
        if (size or 0) <= _MAX_LISTING_BYTES:
            data = super().read(size)
            if data.count(archives.LISTED_MEMBER) <= MAX_ENTRIES:
                return data
        raise SetupError(f"{self.name}: it has more entries than the limit of {MAX_ENTRIES:,}; grade it in parts")


@contextlib.contextmanager
def open_zip(path: Path, warnings: list[str]) -> Iterator[ZipEntry]:
    """Yields the top folder of a zip file. A member that would lie outside that folder gets a warning."""
    with _ListingGuard(io.FileIO(path)) as file:
        with archives.reading_zip(path):
            archive = zipfile.ZipFile(file)
        file.is_listing = False
        top = ZipEntry(path.stem, archive)
        for member in archive.infolist():
            _insert(top, member, warnings)
        yield top


def _insert(top: ZipEntry, member: zipfile.ZipInfo, warnings: list[str]) -> None:
    spelled = archives.member_name(member)
    path = PurePosixPath(spelled)
    is_folder = spelled.endswith("/")
    if _is_junk(spelled) or (is_folder and not path.name):
        return
    if cause := archives.name_refusal(str(path)):
        warnings.append(f"{spelled[:200]} was skipped: {cause}")
        return
    entry = top
    for part in path.parts:
        entry = entry.inside.setdefault(part, ZipEntry(part, top.archive))
        entry.is_repeated |= entry.member is not None
    if not is_folder:
        entry.is_repeated |= bool(entry.inside)
        entry.member = member
        entry.refusal = archives.member_refusal(str(path), member)
