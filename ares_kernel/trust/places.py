"""Finds the notebook line that a stack or a traceback points to."""

import linecache
import os
from collections.abc import Callable
from traceback import walk_tb
from types import FrameType, TracebackType

from ares_kernel.trust.attribution import Kind, kind_of, stack
from ares_kernel.violations.record import Place


class Places:
    """Maps frames to lines of cells and modules. Each kernel has one instance, and any thread may call it."""

    def __init__(self, folder: str, cell_number: Callable[[str], int | None]) -> None:
        self._folder = folder
        self._cell_number = cell_number
        self.typed: dict[str, str] = {}  # cells as they were typed, before IPython turned magics into calls

    def origin(self, filename: str) -> str:
        number = self._cell_number(filename)
        return f"Cell {number}" if number is not None else filename.removeprefix(self._folder + os.sep)

    def at(self, filename: str, line: int, function: str = "", trusted: bool = False) -> Place:
        entry = linecache.cache.get(filename, ())
        lines = entry[2] if len(entry) == 4 else []
        source = lines[line - 1].strip() if 0 < line <= len(lines) else ""
        if "get_ipython()." in source and filename in self.typed:
            source = "".join(self.typed[filename].lstrip("\n").splitlines()[line - 1 : line]).strip()
        return Place(self.origin(filename), line, source, "" if function.startswith("<") else function, trusted)

    def of_stack(self, newest: FrameType | None) -> Place | None:
        return self._pick([(frame, frame.f_lineno) for frame in stack(newest)])

    def of_traceback(self, traceback: TracebackType) -> Place | None:
        return self._pick(list(walk_tb(traceback))[::-1])

    def _pick(self, newest_first: list[tuple[FrameType, int]]) -> Place | None:
        """Returns the newest line of student code or, if there is none, the newest line of trusted code."""
        lines = [(frame.f_code, line) for frame, line in newest_first if frame.f_code.co_filename in linecache.cache]
        lines = [(code, line) for code, line in lines if kind_of(code) not in (None, Kind.GENERATED)]
        if not lines:
            return None
        code, line = next((pair for pair in lines if kind_of(pair[0]) is Kind.STUDENT), lines[0])
        return self.at(code.co_filename, line or code.co_firstlineno, code.co_name, kind_of(code) is not Kind.STUDENT)
