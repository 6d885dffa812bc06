"""Tells a library's own look at the machine from what it reads for the student.

Libraries look for a GPU, a container or their settings, and do without if they may not. Such a path is written in the
library's own code, whereas a student's path is handed in. The answer decides only whether a card is shown at once: the
read is refused either way, and the card still comes if the error ends the cell.
"""

import os
import pathlib
import re
from collections.abc import Iterator
from types import FrameType

from ares_kernel.policy.matching import covers

_FIXED_START = re.compile(r"/[^*?\[{%\0\n]+")  # of a path, a pattern or a template
_MAX_ITEMS = 100  # of one list


def is_named_by(libraries: list[FrameType], entry: FrameType, path: str) -> bool:
    """Whether these frames spell out `path` or a folder above it, and the call of `entry` was not given it."""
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
    place = os.path.realpath(start[0])
    if place == os.sep:
        return False
    # "/sys/class/drm/card" may be the start of a name.
    return covers(place, path) or (place.count(os.sep) > 1 and path.startswith(place))
