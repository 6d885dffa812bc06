"""Finds the constructs and names that a piece of source code uses."""

import ast
import functools
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from ares_kernel.assignment.scopes import COMPREHENSIONS, FUNCTIONS, bound_by
from ares_kernel.rules.names import MISSING, RuleTarget, member
from ares_kernel.rules.vocabulary import LOOPS, OPERATORS

_CONSTRUCTS: dict[type[ast.AST], str] = {
    **dict.fromkeys((ast.For, ast.AsyncFor), "for"),
    **dict.fromkeys(COMPREHENSIONS, "comprehension"),
    **dict.fromkeys((ast.Try, ast.TryStar), "try"),
    **dict.fromkeys((ast.With, ast.AsyncWith), "with"),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), "yield"),
    **dict.fromkeys((ast.Import, ast.ImportFrom), "import"),
    ast.While: "while",
    ast.Lambda: "lambda",
    ast.ClassDef: "class",
    ast.Match: "match",
    ast.Global: "global",
    ast.Slice: "slice",
    ast.JoinedStr: "f-string",
}
UNNAMED: dict[str, type[ast.expr]] = {
    "<lambda>": ast.Lambda,
    "<listcomp>": ast.ListComp,
    "<setcomp>": ast.SetComp,
    "<dictcomp>": ast.DictComp,
    "<genexpr>": ast.GeneratorExp,
}
Path = tuple[str, ...]  # np.linalg.norm is three names


class NameUse(NamedTuple):
    """A construct or name from a rule, and a line on which it is used."""

    word: str
    line: int


@dataclass
class Contents:
    """The constructs and names in one function (excluding nested function bodies), or in some top-level statements."""

    constructs: list[NameUse] = field(default_factory=list)
    mentions: list[tuple[Path, int]] = field(default_factory=list)
    imports: list[tuple[Path, int]] = field(default_factory=list)
    aliases: dict[str, Path] = field(default_factory=dict)  # what its imports bind
    bound: set[str] = field(default_factory=set)
    callees: list[Path] = field(default_factory=list)  # a path that starts at an expression begins with ""

    def add(self, construct: str, line: int) -> None:
        self.constructs.append(NameUse(construct, line))
        if construct in LOOPS:
            self.constructs.append(NameUse("loop", line))

    def values(self, path: Path, local: Mapping[str, object], outer: Mapping[str, object]) -> list[object]:
        """Returns the current value of each prefix of a dotted path."""
        first, *rest = path
        if first in self.aliases:
            return _imported((*self.aliases[first], *rest))
        value = local.get(first, MISSING if first in self.bound else outer.get(first, MISSING))
        return _steps(value, rest)

    def uses(
        self, targets: Sequence[RuleTarget], local: Mapping[str, object], outer: Mapping[str, object]
    ) -> Iterator[NameUse]:
        yield from self.constructs
        for target in targets:
            for path, line in self.imports:
                if target.covers_module(".".join(path)) or any(map(target.is_value, _imported(path))):
                    yield NameUse(target.word, line)
            for path, line in self.mentions:
                if any(map(target.is_value, self.values(path, local, outer))):
                    yield NameUse(target.word, line)


def _imported(path: Path) -> list[object]:
    return _steps(sys.modules.get(path[0], MISSING), path[1:])


def _steps(value: object, names: Iterable[str]) -> list[object]:
    values = [value]
    for name in names:
        values.append(member(values[-1], name))
    return values


@functools.lru_cache(maxsize=64)
def parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # its warnings were shown when it was compiled
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def path_of(node: ast.AST) -> Path:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, name) | ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]):
            return (*path_of(owner), name)
    return ("",)


def _children(node: ast.AST, with_bodies: bool) -> Iterator[ast.AST]:
    """Yields the child nodes, except annotations and the types in type checks, which do not count as uses."""
    match node:
        case ast.Call(ast.Name("isinstance" | "issubclass"), [value, _]):
            yield from (node.func, value)
            return
        case ast.Compare(ast.Call(ast.Name("type")) as left):
            yield left
            return
        case ast.MatchClass():
            yield from (*node.patterns, *node.kwd_patterns)
            return
    for name, part in ast.iter_fields(node):
        is_body = name == "body" and isinstance(node, (*FUNCTIONS, ast.ClassDef))
        if name not in ("annotation", "returns") and (with_bodies or not is_body):
            yield from (child for child in (part if isinstance(part, list) else [part]) if isinstance(child, ast.AST))


def contents_of(roots: Iterable[ast.AST], with_bodies: bool = False) -> Contents:
    contents = Contents()
    pending = list(roots)[::-1]
    while pending:
        node = pending.pop()
        pending += list(_children(node, with_bodies))[::-1]
        _note(node, contents)
    return contents


def _note(node: ast.AST, contents: Contents) -> None:
    line = getattr(node, "lineno", 0)
    if construct := _CONSTRUCTS.get(type(node)):
        contents.add(construct, line)
    if name := bound_by(node):
        contents.bound.add(name)
    match node:
        case ast.BinOp(ast.Constant(str() | bytes()) | ast.JoinedStr(), ast.Mod()):
            pass  # string formatting, not arithmetic
        case ast.BinOp(op=operator) | ast.AugAssign(op=operator) | ast.UnaryOp(op=ast.Invert() as operator):
            contents.add(OPERATORS[type(operator)], line)
        case ast.Compare(ops=comparisons):
            contents.constructs += [
                NameUse(OPERATORS[type(each)], line) for each in comparisons if type(each) in OPERATORS
            ]
        case ast.arg(name):
            contents.bound.add(name)
        case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
            contents.mentions.append((path_of(node), line))
        case ast.Call(callee):
            contents.callees.append(path_of(callee))
            contents.mentions.append((path_of(node), line))
        case ast.Import(aliases):
            for alias in aliases:
                path = tuple(alias.name.split("."))
                contents.imports.append((path, line))
                contents.aliases[alias.asname or path[0]] = path if alias.asname else path[:1]
        case ast.ImportFrom(str(module), aliases, 0):
            for alias in aliases:
                path = (*module.split("."), alias.name)
                contents.imports.append((path, line))
                contents.aliases[alias.asname or alias.name] = path


def _contains(node: ast.stmt | ast.expr, line: int, column: int) -> bool:
    return (node.lineno, node.col_offset) <= (line, column) < (node.end_lineno or 0, node.end_col_offset or 0)


def roots_of(code: CodeType, tree: ast.Module) -> Sequence[ast.AST] | None:
    """Returns the nodes that the code was compiled from, or None if they are not in this tree."""
    starts = [
        (line, column)
        for line, end_line, column, end_column in code.co_positions()
        if line and column is not None and (line, column) != (end_line, end_column)
    ]
    if code.co_name == "<module>":
        return [node for node in tree.body if any(_contains(node, *start) for start in starts)] or None
    if kind := UNNAMED.get(code.co_name):
        nodes = [node for node in ast.walk(tree) if isinstance(node, kind) and node.lineno == code.co_firstlineno]
        parts = [node.body if isinstance(node, ast.Lambda) else node for node in nodes]
        # If several are on one line, choose the innermost one that contains the most instructions.
        best = max(parts[::-1], key=lambda part: sum(_contains(part, *start) for start in starts), default=None)
        return None if best is None else [best]
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and node.name == code.co_name:
            first = node.decorator_list[0] if node.decorator_list else node
            if first.lineno == code.co_firstlineno:
                return node.body
    return None
