"""Lists the cases of the instructor's pytest files. It runs as a program, because it executes those files."""

import contextlib
import inspect
import json
import math
import os
import random
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import pytest

from ares_kernel.hosts import pytest as host
from ares_kernel.runners.pytest_session import PytestSession, function_id
from ares_kernel.util.errors import SetupError


def _points(item: pytest.Item) -> float:
    of_parameters = getattr(getattr(item, "callspec", None), "marks", ())  # pytest lists these after the function's
    marker = next((mark for mark in [*of_parameters, *item.iter_markers()] if mark.name == "points"), None)
    values = [*marker.args, *marker.kwargs.values()] if marker else [1]
    if len(values) != 1 or type(values[0]) not in (int, float) or not 0 <= values[0] < math.inf:
        raise SetupError(f"{item.nodeid}: the marker needs one number that is not negative: @pytest.mark.points(2)")
    return float(values[0])


def _cases(session: PytestSession) -> Iterator[dict[str, Any]]:
    for item in session.items:
        assert isinstance(item, pytest.Function)
        if unknown := host.unknown_fixtures(item):
            raise SetupError(f"{item.nodeid}: there is no fixture {min(unknown)!r}; use the fixture notebook")
        function = function_id(item)
        code = getattr(inspect.unwrap(item.function), "__code__", None)
        yield {
            "node_id": item.nodeid,
            "function": function,
            "number": session.cases[function].index(item),
            "points": _points(item),
            "is_hidden": item.get_closest_marker("hidden") is not None,
            "is_switched_off": host.is_switched_off(item),
            "place": [code.co_filename, code.co_firstlineno] if code else ["", 0],
        }


def _explain(error: BaseException, names: list[str]) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, SyntaxError) and error.filename in names:
        return f"{error.filename}, line {error.lineno}: it is not valid Python: {error.msg}"
    places = [f"{frame.filename}, line {frame.lineno}" for frame in frames if frame.filename in names]
    place = places[-1] if places else ", ".join(names)
    text = f"{place}: pytest cannot load the tests: {type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError):
        text += "; install it, or, if it is a module that students hand in, import it inside the test"
    return text


def main() -> None:
    """Reads the sources as JSON from stdin, and writes the cases or an error to the file that is its argument."""
    files, may_ignore = json.load(sys.stdin)
    sys.path.insert(0, os.getcwd())
    random.seed(0)  # the names of cases with random parameters must not change between runs
    answer: dict[str, object]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            session = PytestSession(files, may_ignore)
            answer = {"cases": list(_cases(session)), "files": session.loaded}
    except SetupError as error:
        answer = {"error": str(error)}
    except BaseException as error:  # pytest's own outcomes are not Exceptions
        answer = {"error": _explain(error, list(files))}
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main()
