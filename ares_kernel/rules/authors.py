"""Distinguishes the student's code from test code and library code.

In a sandbox, each code object is marked with its author. A stock kernel has no such marks. There, the student's code is
every cell except the test and the sealed cells, plus the modules in the notebook's folder.
"""

import linecache
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from ares_kernel.hosts import ipython
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.rules import host
from ares_kernel.rules.names import code_of
from ares_kernel.trust.attribution import Kind, Places, is_a, kind_of, module_of, nested_code, stack

_TEXTS = ("<string>", "<timed exec>", "<timed eval>")  # the file names of `eval`, `exec` and %%time


def source_of(filename: str) -> str:
    return "" if filename in _TEXTS else "".join(linecache.getlines(filename))


def is_dataclass_method(code: CodeType) -> bool:
    return code.co_qualname.startswith("__create_fn__")


class Authors:
    """Identifies the student's code for one use of a rule. It is created in the process where that code runs."""

    def __init__(self, test: FrameType | None) -> None:
        """`test` is None when the test runs in the examiner."""
        from IPython.core.getipython import get_ipython

        self._shell = get_ipython()
        self._folder = os.getcwd()
        self._host = host.current
        self._tests = {frame.f_code.co_filename for frame in stack(test)}
        self._texts: dict[int, tuple[CodeType, bool]] = {}  # by identity: whether the student gave it to `exec`
        self._is_sealed: Callable[[str], object]
        if self._host:
            self.namespace = self._host.namespace
            self.places = self._host.places
            self._is_sealed = self._host.is_sealed
        else:
            self.namespace = self._shell.user_global_ns if self._shell else test.f_globals if test else {}
            self.places = Places(self._folder, self._cell_number)
            self._is_sealed = _sealed_in(Path(self._folder))

    def _cell_number(self, filename: str) -> int | None:
        return ipython.cell_number(self._shell, filename) if self._shell else None

    def cells(self) -> list[str]:
        """Returns the file names of the student's cells, in the order in which they ran."""
        numbers = {name: number for name in list(linecache.cache) if (number := self._cell_number(name)) is not None}
        return [name for name in sorted(numbers, key=numbers.__getitem__) if not self._is_instructors(name)]

    def _is_instructors(self, filename: str) -> bool:
        return filename in self._tests or bool(self._is_sealed(self.places.typed.get(filename) or source_of(filename)))

    def is_students_frame(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code.co_filename not in _TEXTS:
            return self.is_students_code(code)
        if code.co_name == "<module>":
            is_students = frame.f_back is not None and self.is_students_frame(frame.f_back)
            self._texts |= {id(each): (each, is_students) for each in (code, *nested_code(code))}
        if id(code) in self._texts:
            return self._texts[id(code)][1]
        # The code was compiled before the block. Dataclasses and named tuples also compile methods from strings.
        if is_dataclass_method(code) or (self._host and kind_of(code) is not Kind.STUDENT):
            return False
        return frame.f_globals is self.namespace or not module_of(frame)

    def is_students_code(self, code: CodeType) -> bool:
        filename = code.co_filename
        if self._host:
            return kind_of(code) is Kind.STUDENT and filename not in self._tests
        is_written_here = self._cell_number(filename) is not None or self._is_in_folder(filename)
        return is_written_here and not self._is_instructors(filename)

    def _is_in_folder(self, filename: str) -> bool:
        if not filename.startswith(self._folder + os.sep):
            return False
        installed = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)))
        return not filename.startswith(installed) and not {"site-packages", "dist-packages"} & set(Path(filename).parts)

    def is_students_value(self, value: object) -> bool:
        """Whether it is a function, a class or a module that the student wrote."""
        if code := code_of(value):
            return self.is_students_code(code)
        if is_a(value, type):
            module = value.__module__
            return module == self.namespace.get("__name__") or self.is_students_value(sys.modules.get(module))
        return is_a(value, ModuleType) and self._is_in_folder(str(vars(value).get("__file__")))


def _sealed_in(folder: Path) -> Callable[[str], bool]:
    """Returns a test for sealed text. The seal beside a released notebook identifies the instructor's helpers."""
    if (folder / "ares.seal").exists():
        from ares_kernel.assignment.seal import digest, read_seal
        from ares_kernel.util.errors import SetupError

        with suppress_and_log(SetupError, "Code rules do without the seal, which cannot be read"):
            seal = read_seal(folder / "ares.seal")
            digests = {*seal.cells(), *seal.modules.values()}
            return lambda text: digest(text) in digests
    return lambda text: False
