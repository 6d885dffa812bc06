"""Sets of files that can be sent with a grading job."""

import fnmatch
import os
import shutil
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ares_kernel.util.errors import SetupError

MAX_FILES = 20_000
EXCHANGE_FILES = ("timestamp.txt", "submission_secret.txt")  # nbgrader's exchange writes these into a submission


@dataclass(frozen=True)
class FileData:
    """A file in memory, which can be sent to another machine."""

    data: bytes
    mode: int


File = Path | FileData
Files = dict[str, File]  # by relative name, with forward slashes


def regular_files(
    folder: Path, ignore: Collection[str] = (), skip: Collection[str] = ()
) -> tuple[dict[str, Path], list[str]]:
    """Returns the regular files under a folder, and the names of links and special files.

    `ignore` contains patterns, and `skip` contains full relative names.
    """
    files = {}
    others = []
    pending = [folder]
    seen = 0
    while pending:
        for entry in list(os.scandir(pending.pop())):
            name = Path(entry).relative_to(folder).as_posix()
            if name in skip:
                continue
            seen += 1
            if seen > MAX_FILES:
                raise SetupError(f"there are more files than the limit of {MAX_FILES:,}")
            if any(fnmatch.fnmatch(entry.name, pattern) for pattern in ignore):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(Path(entry))
            elif entry.is_file(follow_symlinks=False):
                files[name] = Path(entry)
            else:
                others.append(name)
    return files, others


def loaded(file: File) -> FileData:
    return FileData(file.read_bytes(), file.stat().st_mode) if isinstance(file, Path) else file


def size_of(file: File) -> int:
    return file.stat().st_size if isinstance(file, Path) else len(file.data)


def packed(files: Mapping[str, File]) -> Files:
    return {name: loaded(file) for name, file in files.items()}


def merged(*layers: Mapping[str, File]) -> Files:
    """Merges sets of files. Later layers win, even if one has a file and another a folder of the same name."""
    files: Files = {}
    for layer in layers:
        folders = {str(parent) for name in layer for parent in PurePosixPath(name).parents}
        clashes = {
            name for name in files if name in folders or any(str(p) in layer for p in PurePosixPath(name).parents)
        }
        files = {name: file for name, file in files.items() if name not in clashes}
        files.update(layer)
    return files


def write_files(files: Mapping[str, File], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        target = folder / name
        if target == file:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if isinstance(file, Path):
            shutil.copyfile(file, target)
            mode = file.stat().st_mode
        else:
            target.write_bytes(file.data)
            mode = file.mode
        target.chmod(mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR)
