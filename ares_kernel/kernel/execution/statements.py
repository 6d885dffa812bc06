"""Splits student code into top-level statements, so that a block or a stop skips only one statement.

The kernel handles a blocked operation by not propagating its error. A stop can kill the process, so the supervisor
handles it: it is told when each statement begins and ends, and sends the cell again, skipping the statement that never
ended. Both identify a statement by a key: `0` is a cell's first statement, `0/1` is the second statement in the body
of that statement's magic, and `mine.py:2` is the third statement of a module.

In an interactive session, an error ends the cell as usual. The keys then only tell a restore how far the cell got.
"""

import ast
import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType

from ares_kernel.assignment.scopes import bound_names
from ares_kernel.assignment.sealing import parse_cell


@dataclass
class Unit:
    """A cell, a magic's body or a module, while it runs."""

    prefix: str  # of its statements' keys
    filename: str
    body: list[ast.stmt]
    namespace: Mapping[str, object]
    is_module: bool = False
    is_split: bool = True  # whether `import a, b` is split into two statements
    skipped_lines: list[int] = field(default_factory=list)
    stale_names: set[str] = field(default_factory=set)  # names that a skipped statement would have changed

    def statements(self) -> Iterator["Statement"]:
        nodes = split_imports(self.body) if self.is_split else self.body
        for index, node in enumerate(nodes):
            yield Statement(self, f"{self.prefix}{index}", node, is_last=node is nodes[-1])


@dataclass(frozen=True)
class Statement:
    """One top-level statement."""

    unit: Unit
    key: str
    node: ast.stmt
    is_last: bool


def split_imports(body: list[ast.stmt]) -> list[ast.stmt]:
    """Splits `import a, b` into two statements."""
    statements: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy.copy(node)
                single.names = [alias]
                statements.append(single)
        else:
            statements.append(node)
    return statements


def magic_call(node: ast.stmt) -> tuple[str, str] | None:
    """If the statement calls a magic, returns its name (such as `%time` or `%%time`) and the code passed to it."""
    marks = {"run_line_magic": "%", "run_cell_magic": "%%"}
    match node:
        case ast.Expr(ast.Call(ast.Attribute(attr=method), [ast.Constant(str(name)), *_, ast.Constant(str(code))])) if (
            method in marks
        ):
            return marks[method] + name, code
    return None


def with_magic_body(node: ast.stmt) -> list[ast.stmt]:
    """Returns the statement and, if it is a magic, the Python code that it runs."""
    magic = magic_call(node)
    return [node, *parse_cell(magic[1]).body] if magic else [node]


def unfinished_parts(node: ast.stmt, line: int) -> list[ast.stmt]:
    """Returns the parts of a statement that had not finished when it failed at `line`. A loop counts as a whole."""
    if not isinstance(node, ast.If | ast.With | ast.Try) or line <= node.lineno:
        return with_magic_body(node)
    inner = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
    return [part for child in inner if (child.end_lineno or line) >= line for part in unfinished_parts(child, line)]


class MissingNames:
    """The names that skipped statements would have bound, in any cell or module of this process."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def add(self, node: ast.stmt) -> None:
        self._names |= bound_names(with_magic_body(node))

    def is_guess(self, error: BaseException) -> bool:
        """Whether only a skipped `from x import *` could explain the error. The name may as well be a typo."""
        return isinstance(error, NameError) and error.name not in self._names

    def explain(self, error: BaseException, node: ast.stmt) -> bool:
        """Whether a statement failed only because one of these names is missing."""
        if isinstance(error, NameError):
            return error.name is not None and bool({error.name, "*"} & self._names)
        if isinstance(error, AttributeError):
            return isinstance(error.obj, ModuleType) and error.name in self._names
        if type(error) is ImportError and isinstance(node, ast.ImportFrom):
            return node.names[0].name in self._names
        return False
