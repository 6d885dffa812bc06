"""Sets of files that are sent with a grading job, and the files in `grading.shared`, which are read in place."""

import fnmatch
import os
import shutil
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.policy.matching import covers
from ares_kernel.room.description import closed_below
from ares_kernel.util.errors import SetupError


@dataclass(frozen=True)
class SharedFile:
    """A file that each run's folder links to. Its size and modification time reveal a change without reading it."""

    path: Path  # the real one
    size: int
    mtime_ns: int


SharedFiles = dict[str, SharedFile]  # by relative name, with forward slashes


def find_shared(
    config: SandboxConfig, ignore: Collection[str], own: Collection[str]
) -> tuple[SandboxConfig, SharedFiles]:
    """Returns a config that allows access to exactly the shared files, and those files.

    `ignore` contains patterns, and `own` contains the names of files to skip.
    """
    # The rules for a module depend on its location, so modules are copied rather than shared.
    patterns = [*ignore, "*.ipynb", "*.py"]
    files: SharedFiles = {}
    places: dict[str, str] = {}
    left_out: list[str] = []

    def walk(name: str, path: Path) -> None:
        is_wanted = name not in own and not any(fnmatch.fnmatch(path.name, each) for each in patterns)
        if is_wanted and path.is_file():
            if path.is_symlink():
                places[name] = _shared_place(config, name, path)
                path = path.resolve()
            found = path.stat()
            files[name] = SharedFile(path, found.st_size, found.st_mtime_ns)
        elif path.is_symlink():
            return  # nbgrader does not follow links to folders either
        elif is_wanted and path.is_dir():
            for entry in sorted(os.listdir(path)):
                walk(f"{name}/{entry}", path / entry)
        else:
            left_out.append(str(path))

    for name in config.policy.grading.shared:
        path = Path(config.folder, name)
        places[name] = _shared_place(config, name, path)
        walk(name, path.resolve())
        if not any(covers(name, found) for found in files):
            cause = "it contains no data files; notebooks, modules and ignored files are not shared"
            raise _refusal(config, name, cause)
    return config.changed(secret=(*config.secret, *left_out)).for_grading(shared=places), files


def _shared_place(config: SandboxConfig, name: str, path: Path) -> str:
    """Returns the real path, or refuses a path that cannot be shared."""
    if not path.exists():
        raise _refusal(config, name, f"{config.folder} has no such file or folder")
    real = os.path.realpath(path)
    if any(covers(real, private) or covers(private, real) for private in config.private_files):
        raise _refusal(config, name, "it links to a private file")
    if path.is_dir() and (covers(real, config.folder) or real in config.secret or closed_below(real, config.secret)):
        raise _refusal(config, name, "it points to a folder that contains protected course files")
    return real


def _refusal(config: SandboxConfig, name: str, cause: str) -> SetupError:
    return SetupError(f"{config.policy_file}: grading.shared names {name}, but {cause}")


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
        for name in list(files):
            if name in folders or any(str(parent) in layer for parent in PurePosixPath(name).parents):
                del files[name]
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
