"""Which top-level statements of students' code run, when a block or a stop costs one statement alone.

A block is dealt with in the kernel: its error is not passed on. A stop can kill the process, so it is dealt with by the
supervisor. That hears when each statement begins and ends, and sends the cell again with the one that never ended
left out. Both name a statement by a key: `0` is a cell's first, `0/1` the second in that one's magic, and `mine.py:2`
the third of a module.

Where a person sits, an error ends the cell as usual. The keys then only tell a restore how far the cell had come.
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
    is_split: bool = True  # its imports are
    left_out: list[int] = field(default_factory=list)  # lines
    stale_names: set[str] = field(default_factory=set)  # that a skipped statement would have changed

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
    """`import a, b` is two statements."""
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
    """The name of the magic that a statement is, as `%time` or `%%time`, and the code that it is handed."""
    marks = {"run_line_magic": "%", "run_cell_magic": "%%"}
    match node:
        case ast.Expr(ast.Call(ast.Attribute(attr=method), [ast.Constant(str(name)), *_, ast.Constant(str(code))])) if (
            method in marks
        ):
            return marks[method] + name, code
    return None


def with_magic_body(node: ast.stmt) -> list[ast.stmt]:
    """The statement, and the Python code that it runs if it is a magic."""
    magic = magic_call(node)
    return [node, *parse_cell(magic[1]).body] if magic else [node]


def unfinished_parts(node: ast.stmt, line: int) -> list[ast.stmt]:
    """What had not completed when a statement failed at this line. All of a loop could have run again."""
    if not isinstance(node, ast.If | ast.With | ast.Try) or line <= node.lineno:
        return with_magic_body(node)
    inner = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
    return [part for child in inner if (child.end_lineno or line) >= line for part in unfinished_parts(child, line)]


class MissingNames:
    """The names that left-out statements would have bound, in any cell or module of this process."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def add(self, node: ast.stmt) -> None:
        self._names |= bound_names(with_magic_body(node))

    def is_guess(self, error: BaseException) -> bool:
        """Whether only a skipped `from x import *` could explain the error. The name may as well be a typo."""
        return isinstance(error, NameError) and error.name not in self._names

    def explain(self, error: BaseException, node: ast.stmt) -> bool:
        """Whether a statement has failed only for want of one of them."""
        if isinstance(error, NameError):
            return error.name is not None and bool({error.name, "*"} & self._names)
        if isinstance(error, AttributeError):
            return isinstance(error.obj, ModuleType) and error.name in self._names
        if type(error) is ImportError and isinstance(node, ast.ImportFrom):
            return node.names[0].name in self._names
        return False
