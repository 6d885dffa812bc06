"""Lists the cases of the instructor's pytest files. It runs as a program, because it executes those files.

It also removes the hidden tests from their sources, for the run that a student's feedback comes from. What only hidden
tests use goes too, such as a list of cases at the top of the file. All line numbers stay the same.
"""

import ast
import builtins
import contextlib
import inspect
import io
import json
import math
import os
import random
import re
import sys
import tokenize
import traceback
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, cast

import pytest

from ares_kernel.assignment.scopes import bound_names, changed_names, first_line
from ares_kernel.hosts import pytest as host
from ares_kernel.runners.pytest_case import PytestSession, function_id
from ares_kernel.util.errors import SetupError

Function = ast.FunctionDef | ast.AsyncFunctionDef
Place = tuple[str, int]  # a function's file and first line
Span = tuple[int, int, int, int]  # the first line and column of some code, and the last ones
Placeholders = Mapping[str, Mapping[Span, str]]  # for each file, the texts that replace its hidden parameters
# pytest and Otter look these names up themselves.
_IMPLICIT = re.compile(
    r"pytest.*|(set_?up|tear_?down).*|collect_ignore.*|__\w+__|name|all_or_nothing|OK_FORMAT", re.IGNORECASE
)


def span_of(node: ast.stmt | ast.expr) -> Span:
    line = first_line(node) if isinstance(node, ast.stmt) else node.lineno
    return line, node.col_offset, node.end_lineno or line, node.end_col_offset or 0


def without_hidden_code(
    sources: Mapping[str, str], hidden: Collection[Place], visible: Collection[Place], placeholders: Placeholders
) -> dict[str, str]:
    """`hidden` and `visible` are the test functions."""
    reduced = {file: _replaced(source, placeholders.get(file, {})) for file, source in sources.items()}
    tests = {*hidden, *visible}
    statements = [(file, node) for file in reduced for node in _statements(ast.parse(reduced[file]).body, file, tests)]
    removed = {
        node for file, node in statements if _has_test(node, file, hidden) and not _has_test(node, file, visible)
    }
    optional = {
        node: names
        for file, node in statements
        if not _has_test(node, file, tests) and (names := bound_names([node]) | changed_names([node]))
        if not any(map(_IMPLICIT.fullmatch, names)) and "*" not in names and "autouse" not in _words(node)
    }
    secret = {word for node in removed for word in _words(node)}
    for file, source in sources.items():
        spans = placeholders.get(file, {})
        nodes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.expr) and span_of(node) in spans)
        secret.update(word for node in nodes for word in _words(node))
    used_by_hidden = _needed(secret, optional)
    kept = [node for _, node in statements if node not in removed and node not in used_by_hidden]
    heads = [part for text in reduced.values() for part in _class_heads(ast.parse(text))]
    removed |= used_by_hidden - _needed({word for node in (*kept, *heads) for word in _words(node)}, optional)
    return {
        file: _without_comments(
            _replaced(text, {span_of(node): "pass" for name, node in statements if name == file and node in removed})
        )
        for file, text in reduced.items()
    }


def _has_test(node: ast.stmt, file: str, tests: Collection[Place]) -> bool:
    return any((file, first_line(inner)) in tests for inner in ast.walk(node) if isinstance(inner, Function))


def _statements(body: list[ast.stmt], file: str, tests: Collection[Place]) -> Iterator[ast.stmt]:
    """Yields the top-level statements. A class or a block that contains tests is replaced by its own statements."""
    for node in body:
        if isinstance(node, ast.ClassDef | ast.If | ast.With | ast.Try | ast.For) and _has_test(node, file, tests):
            inner = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
            yield from _statements(inner, file, tests)
        else:
            yield node


def _class_heads(tree: ast.Module) -> Iterator[ast.AST]:
    """Yields the expressions that run when such a class or block is entered: its decorators, bases or condition."""
    for node in ast.walk(tree):
        is_block = isinstance(node, ast.If | ast.With | ast.For) and node in tree.body
        if isinstance(node, ast.ClassDef) or (is_block and any(isinstance(each, Function) for each in ast.walk(node))):
            yield from (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt))


def _words(node: ast.AST) -> set[str]:
    """Returns every name that the code may refer to. A fixture is named by an argument or by a string."""
    values = (value for inner in ast.walk(node) for _, value in ast.iter_fields(inner))
    return {value for value in values if isinstance(value, str) and value.isidentifier()}


def _needed(words: set[str], optional: Mapping[ast.stmt, set[str]]) -> set[ast.stmt]:
    """Returns the statements that define these names, and the names that those statements use."""
    found: set[ast.stmt] = set()
    while new := [node for node, names in optional.items() if node not in found and names & words]:
        found.update(new)
        words = words.union(*map(_words, new))
    return found


def _replaced(source: str, texts: Mapping[Span, str]) -> str:
    """A text that ends in a bracket keeps it on the span's last line."""
    lines = source.encode().split(b"\n")  # the tree counts columns in bytes
    for (first, start, last, end), text in sorted(texts.items(), reverse=True):
        opening, closing = (text[:-1], text[-1]) if text.endswith((")", "]")) else (text, "")
        filled = (opening + "\n" * (last - first) + closing).encode()
        lines[first - 1 : last] = (lines[first - 1][:start] + filled + lines[last - 1][end:]).split(b"\n")
    return b"\n".join(lines).decode()


def _without_comments(source: str) -> str:
    """Keeps only the comments in the bodies of functions. Any other may describe a hidden case."""
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, Function)]
    inside = {line for node in functions for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT and token.start[0] not in inside:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    return "\n".join(lines)


# The program that lists the cases.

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
