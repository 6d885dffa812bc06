"""Reads the arguments of a guarded call as the operating system will, without running any of the caller's code."""

import os
import pathlib
import sys
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from typing_extensions import TypeIs

T = TypeVar("T")
PathObject = os.PathLike[str] | os.PathLike[bytes]
PathArgument = str | bytes | PathObject
PathOrDescriptor = PathArgument | int

_PATH_TYPES = (pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath, os.DirEntry)


def has_class(value: object, kind: type[T]) -> "TypeIs[T]":
    """Like `isinstance`, but ignores an overridden `__class__` attribute."""
    return issubclass(type(value), kind)


def _is_standard_path(value: object) -> "TypeIs[PathObject]":
    return type(value) in _PATH_TYPES


def as_text(value: PathArgument) -> str:
    """Returns the text that the operating system will see, without calling methods that a subclass overrides."""
    if type(value) is str:
        return value
    if _is_standard_path(value):
        value = os.fspath(value)
    if has_class(value, str):
        return str.__str__(value)
    return os.fsdecode(bytes(memoryview(value)))


def path_of_descriptor(descriptor: int) -> str:
    os.fstat(descriptor)
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def absolute(path: PathOrDescriptor, dir_fd: int | None = None) -> str:
    if has_class(path, int):
        return path_of_descriptor(path)
    text = as_text(path)
    return os.path.join(path_of_descriptor(dir_fd), text) if dir_fd is not None and dir_fd >= 0 else text


def target(path: PathOrDescriptor, dir_fd: int | None = None) -> str:
    """Returns the file that a path resolves to, following all symlinks."""
    return os.path.realpath(absolute(path, dir_fd))


def entry(path: PathOrDescriptor, dir_fd: int | None = None) -> str:
    """Returns the directory entry that a path names. A symlink in the last component is not followed."""
    folder, name = os.path.split(absolute(path, dir_fd).rstrip(os.sep) or os.sep)
    return target(path, dir_fd) if name in ("", ".", "..") else os.path.join(os.path.realpath(folder), name)
