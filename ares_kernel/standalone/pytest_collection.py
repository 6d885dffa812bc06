"""Lists the cases of the instructor's pytest files. It runs as a program, because it executes those files."""

import ast
import builtins
import contextlib
import inspect
import json
import math
import os
import random
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

import pytest

from ares_kernel.hosts import pytest as host
from ares_kernel.runners.pytest_case import PytestSession, function_id
from ares_kernel.standalone.hidden_code import Function, Placeholders, Span, span_of, without_hidden_code
from ares_kernel.util.errors import SetupError

_OBSERVER = "__ares_observe__"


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
            "place": (code.co_filename, code.co_firstlineno) if code else ("", 0),
        }


class _HiddenParameters(ast.NodeTransformer):
    """Finds the expressions that give hidden parameters, by observing their values while the files are loaded."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, Span], list[str | None]] = defaultdict(list)  # a placeholder for each value
        self._file = ""
        vars(builtins)[_OBSERVER] = self._observe

    def rewrite(self, file: str, tree: ast.Module) -> None:
        self._file = file
        ast.fix_missing_locations(self.visit(tree))

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, Function):
            node.decorator_list = [cast(ast.expr, self.visit(each)) for each in node.decorator_list]
            return node
        self.generic_visit(node)
        is_target = isinstance(getattr(node, "ctx", None), ast.Store)
        if isinstance(node, ast.Call | ast.ListComp | ast.List) and not is_target:
            place = ast.Constant((self._file, span_of(node)))  # type: ignore[arg-type]
            return ast.copy_location(ast.Call(ast.Name(_OBSERVER, ast.Load()), [place, node], []), node)
        return node

    def _observe(self, place: tuple[str, Span], value: object) -> object:
        texts = list(map(_placeholder, value)) if type(value) is list else []
        self._values[place].append(f"[{', '.join(map(str, texts))}]" if texts and all(texts) else _placeholder(value))
        return value

    def placeholders(self) -> Placeholders:
        """Returns the outermost ones. An expression in a loop does not count, because its values are elsewhere."""
        found: dict[str, dict[Span, str]] = defaultdict(dict)
        for file, span in sorted(self._values, key=lambda place: (place[1][:2], -place[1][2], -place[1][3])):
            texts = self._values[file, span]
            if len(texts) == 1 and texts[0] and not any(span[2:] <= outer[2:] for outer in found[file]):
                found[file][span] = texts[0]
        return found


def _placeholder(value: Any) -> str | None:
    """It keeps the numbers of the visible cases the same."""
    if type(value) is type(pytest.param()) and any(mark.name == "hidden" for mark in value.marks):
        return f"__import__('pytest').param({'None, ' * len(value.values)})"
    return None


def _visible_files(files: dict[str, str], cases: list[dict[str, Any]], parameters: _HiddenParameters) -> dict[str, str]:
    """A function whose hidden parameters cannot be told from its visible ones is left out as a whole."""
    mixed = {case["place"] for case in cases if case["is_hidden"]}
    visible = {case["place"] for case in cases if not case["is_hidden"]}
    if not mixed:
        return files
    reduced = without_hidden_code(files, mixed - visible, visible, parameters.placeholders())
    if mixed.isdisjoint(visible):
        return reduced
    try:
        visible -= {case["place"] for case in _cases(PytestSession(reduced)) if case["is_hidden"]}
    except BaseException:  # such as a function for `ids` that fails on a placeholder
        visible -= mixed
    return without_hidden_code(files, mixed - visible, visible, parameters.placeholders())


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
            parameters = _HiddenParameters()
            session = PytestSession(files, may_ignore, parameters.rewrite)
            cases = list(_cases(session))
            loaded = {name: files[name] for name in session.loaded}
            answer = {"cases": cases, "visible": _visible_files(loaded, cases, parameters)}
    except SetupError as error:
        answer = {"error": str(error)}
    except BaseException as error:  # pytest's own outcomes are not Exceptions
        answer = {"error": _explain(error, list(files))}
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main()
