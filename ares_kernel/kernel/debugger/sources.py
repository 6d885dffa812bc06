"""Translates between the files and lines of frames, and those that a front end shows."""

import linecache
import os
import sys
from collections.abc import Iterable
from itertools import takewhile
from types import FrameType
from typing import NamedTuple

from ares_kernel.kernel.debugger.protocol import Json, Refused, cell_name
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.language import _
from ares_kernel.trust.attribution import Kind, kind_of


class Source(NamedTuple):
    """A cell or a file, as a front end knows it."""

    path: str
    offset: int  # the empty lines that IPython has taken from the top of a cell


def is_visible(frame: FrameType) -> bool:
    """Whether the debugger shows this frame. It shows only student code that has source lines."""
    code = frame.f_code
    return kind_of(code) is Kind.STUDENT and not code.co_filename.startswith("<")


class Sources:
    """Looks up the source of one kernel's cells and files. Any thread may call it."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._known: dict[str, Source] = {}
        self._cell_prefix = ""

    def use_prefix(self, cell_prefix: str) -> None:
        self._cell_prefix = cell_prefix
        self._known = {}

    def of(self, filename: str) -> Source:
        known = self._known  # another thread may replace it
        if filename not in known:
            typed = self._sandbox.places.typed.get(filename)
            if typed is None:
                known[filename] = Source(filename, 0)
            else:
                offset = _empty_at_top(typed.splitlines()) - _empty_at_top(linecache.getlines(filename))
                known[filename] = Source(self._cell_prefix + cell_name(typed), offset)
        return known[filename]

    def text(self, path: str) -> str:
        for typed in list(self._sandbox.places.typed.values()):
            if cell_name(typed) == os.path.basename(path):
                return typed
        if self._is_own_file(path) and (lines := linecache.getlines(path)):
            return "".join(lines)
        raise Refused(_("The debugger shows only your own code."))

    def own_modules(self) -> list[Json]:
        paths = {name: _file_of(module) for name, module in list(sys.modules.items())}
        return [{"id": name, "name": name, "path": path} for name, path in paths.items() if self._is_own_file(path)]

    def _is_own_file(self, path: str) -> bool:
        is_trusted = any(path == module.path for module in self._sandbox.config.modules.values())
        return os.path.isabs(path) and not is_trusted and self._sandbox.modules.is_source(os.path.normpath(path))


def _file_of(module: object) -> str:
    """Returns a module's path. It bypasses the module's attribute hooks, which would load a lazy module."""
    try:
        return str(object.__getattribute__(module, "__file__"))
    except AttributeError:
        return ""


def _empty_at_top(lines: Iterable[str]) -> int:
    return len(list(takewhile(lambda line: not line.strip(), lines)))
