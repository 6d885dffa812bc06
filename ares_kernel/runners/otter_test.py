"""The function that a generated test cell calls to run one of Otter's test files against the student's names."""

import builtins
import importlib
import sys
from collections.abc import Collection, Iterator
from numbers import Number
from typing import Any

from otter.test_files import TestFile
from otter.test_files.exception_test import ExceptionTestFile
from otter.test_files.ok_test import OKTestFile

from ares_kernel.rules import host
from ares_kernel.runners.student_names import StudentNames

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


class RemoteNames(dict[str, object]):
    """The globals of a test in the examiner. Python needs a real dict, and this one fetches names as they are read.

    `own_builtins` are the builtins that the instructor's solution redefines. It is None without a solution. Any other
    function of the student's does not hide a builtin here, because it could forge a result.
    """

    def __init__(self, own_builtins: Collection[str] | None) -> None:
        super().__init__(__name__="__main__", __builtins__=builtins)
        self._own_builtins = own_builtins

    def __missing__(self, name: str) -> object:
        is_builtin = name in vars(builtins) and name not in (self._own_builtins or ())
        if is_builtin and self._own_builtins is not None:
            raise KeyError(name)
        value = StudentNames()[name]
        if is_builtin and callable(value):
            raise KeyError(name)
        if name in LIBRARIES and not isinstance(value, Number | str):
            return importlib.import_module(LIBRARIES[name])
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

    def copy(self) -> "RemoteNames":
        return RemoteNames(self._own_builtins)


def run_test(path: str, own_builtins: Collection[str] | None) -> float | None:
    """Prints Otter's summary. Returns the points if a case has failed, and otherwise None."""
    assert host.current
    test = load_test(path, host.current.test_files[path])
    test.run(RemoteNames(own_builtins) if host.ask_student else host.current.namespace)
    if not test.score and not test.passed_all:
        raise AssertionError(test.summary())
    print(f"\n{test.summary()}")
    return None if test.passed_all else float(test.score)
