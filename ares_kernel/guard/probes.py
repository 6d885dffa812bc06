"""Distinguishes a library's own probing of the machine from reads that it makes for the student.

Libraries look for a GPU, a container or their settings, and carry on if access is denied. Such a path appears in the
library's own code, whereas a student's path is passed in as an argument. The result only decides whether a card is
shown immediately. The read is refused either way, and the card is still shown if the error ends the cell.
"""

import os
import pathlib
import re
from collections.abc import Iterator
from types import FrameType

from ares_kernel.policy.matching import covers

_FIXED_START = re.compile(r"/[^*?\[{%\0\n]+")  # the literal prefix of a path, pattern or template
_MAX_ITEMS = 100  # the number of items inspected in each list


def is_named_by(libraries: list[FrameType], entry: FrameType, path: str) -> bool:
    """Returns whether the code of `libraries` contains `path` or a parent, and it was not passed to `entry`."""
    own = (text for frame in libraries for value in _written_in(frame) for text in _texts(value))
    if not any(_leads_to(text, path) for text in own):
        return False
    return not any(_leads_to(text, path) for value in _given_to(entry) for text in _texts(value))


def _written_in(frame: FrameType) -> Iterator[object]:
    yield from frame.f_code.co_consts
    yield from map(frame.f_globals.get, frame.f_code.co_names)


def _given_to(frame: FrameType) -> Iterator[object]:
    code = frame.f_code
    return map(frame.f_locals.get, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def _texts(value: object) -> Iterator[str]:
    items = value[:_MAX_ITEMS] if type(value) is tuple or type(value) is list else [value]
    return (str(item) for item in items if type(item) in (str, pathlib.PosixPath))


def _leads_to(text: str, path: str) -> bool:
    start = _FIXED_START.match(text)
    if start is None:
        return False
    prefix = os.path.realpath(start[0])
    if prefix == os.sep:
        return False
    # A prefix such as "/sys/class/drm/card" may end in the middle of a name.
    return covers(prefix, path) or (prefix.count(os.sep) > 1 and path.startswith(prefix))
