"""The function that a generated test cell calls to run one of Otter's test files against the student's names."""

import builtins
import sys
from collections.abc import Collection, Iterator
from numbers import Number
from typing import Any

from IPython.display import publish_display_data
from otter.test_files import TestFile
from otter.test_files.exception_test import ExceptionTestFile
from otter.test_files.ok_test import OKTestFile

from ares_kernel.rules import host
from ares_kernel.runners.student_names import StudentNames

REPLACED_NAMES = "application/vnd.ares.replaced-names+json"
# Otter's tests use the notebook's imports. The examiner takes its own copy of these, which no student can patch.
LIBRARIES = {"np": "numpy", "numpy": "numpy", "pd": "pandas", "pandas": "pandas", "math": "math"}


def load_test(path: str, source: str) -> TestFile:
    """Does what Otter's `create_test_file` does, for a file that is only in memory."""
    names: dict[str, Any] = {}
    exec(compile(source, path, "exec", dont_inherit=True), names)
    if "OK_FORMAT" not in names:
        raise ValueError("it does not define OK_FORMAT")
    if names["OK_FORMAT"]:
        return OKTestFile.from_spec(names["test"], path)
    return ExceptionTestFile.from_string(source, path)


class _Environment(dict[str, object]):
    """The globals of a test. Python needs a real dict, and this one fetches the student's names as they are read.

    As in Otter, a student's name hides a builtin. That could also forge a result, so such names are collected.
    """

    def __init__(self, own_builtins: Collection[str] | None, replaced: set[str]) -> None:
        super().__init__(__name__="__main__", __builtins__=builtins)
        self._own_builtins = own_builtins
        self._replaced = replaced

    def __missing__(self, name: str) -> object:
        is_builtin = name in vars(builtins)
        if is_builtin and self._own_builtins is not None and name not in self._own_builtins:
            raise KeyError(name)
        value = StudentNames()[name]
        if name in LIBRARIES and value is not sys.modules.get(LIBRARIES[name]) and not isinstance(value, Number | str):
            self._replaced.add(name)
        if is_builtin and self._own_builtins is None and callable(value):
            self._replaced.add(name)
        return value

    def get(self, name: str, default: Any = None) -> Any:
        if sys._getframe(1).f_globals.get("__name__") == "doctest":
            return default  # it looks for each `__future__` feature, which would take twenty remote calls per case
        try:
            return self[name]
        except KeyError:
            return default

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in list(StudentNames())

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*super().__iter__(), *StudentNames()]))

    def keys(self) -> Any:
        return dict.fromkeys(self).keys()

    def items(self) -> Any:
        return {name: self.get(name) for name in self}.items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def copy(self) -> "_Environment":
        return _Environment(self._own_builtins, self._replaced)


def run_test(path: str, own_builtins: Collection[str] | None) -> float | None:
    """Prints Otter's summary, and returns partial credit or None for full points.

    `own_builtins` are the builtins that the instructor's solution redefines. It is None without a solution.
    """
    assert host.current
    test = load_test(path, host.current.test_files[path])
    replaced: set[str] = set()
    test.run(_Environment(own_builtins, replaced))
    if replaced:
        publish_display_data({REPLACED_NAMES: {"names": sorted(replaced)}, "text/plain": ""})
    if not test.score and not test.passed_all:
        raise AssertionError(test.summary())
    print(test.summary())
    return float(test.score) if test.score < test.possible else None
