"""Finds the calls and imports that a cell or module certainly makes, with aliases resolved to dotted names.

Anything uncertain is skipped: a name with two meanings, a branch that may not run, and all code that uses mocks.
"""

import ast
import importlib.util
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ares_kernel.assignment.scopes import DEFINITIONS, FUNCTIONS, bound_by, own_nodes
from ares_kernel.assignment.sealing import parse_cell

log = logging.getLogger(__name__)

MAX_NODES = 300_000
_MAX_LINKS = 12  # the longest chain, such as a.b().c, to resolve
_MAGIC_MARKS = {"get_ipython().run_line_magic": "%", "get_ipython().run_cell_magic": "%%"}
_RUNS_PYTHON = ("%time", "%timeit", "%prun", "%%time", "%%timeit", "%%prun", "%%capture")
Lookup = Callable[[str], str | None]


class TooLarge(Exception):
    """The code has more than `MAX_NODES` nodes."""


class Use(NamedTuple):
    """One call or import, by its dotted name."""

    target: str
    line: int
    members: tuple[str, ...] | None = None  # None for a call; otherwise the names after `from target import`
    literal: str | None = None  # a call's first argument, if it is a string literal


@dataclass
class Scope:
    """Maps the names of one scope to dotted names, or to None where the meaning is uncertain."""

    outer: Lookup
    names: dict[str, str | None] = field(default_factory=dict)
    stars: list[str] = field(default_factory=list)

    def look_up(self, name: str) -> str | None:
        if name in self.names:
            return self.names[name]
        if self.stars:  # any name may now come from a star import
            return f"{self.stars[0]}.{name}" if len(self.stars) == 1 and name != "get_ipython" else None
        return self.outer(name)

    def bind(self, name: str, meaning: str | None) -> None:
        self.names[name] = meaning if self.names.get(name, meaning) == meaning else None

    def resolve(self, node: ast.AST) -> str | None:
        links: list[str] = []
        while isinstance(node, ast.Attribute | ast.Call) and len(links) < _MAX_LINKS:
            links.append(f".{node.attr}" if isinstance(node, ast.Attribute) else "()")
            node = node.value if isinstance(node, ast.Attribute) else node.func
        start = self.look_up(node.id) if isinstance(node, ast.Name) else None
        return start and (start + "".join(reversed(links)))[:300]


class CodeSummary:
    """The calls and imports of one cell or module, by function. It is built from the AST and runs none of the code."""

    def __init__(self, tree: ast.Module, outer: Lookup, module: str = "__main__", package: str = "") -> None:
        self.units: dict[str, list[Use]] = {"": []}  # by the function's qualified name; "" is the top level
        self._module = module
        self._package = package
        self._rebound: set[str] = set()
        self.words: set[str] = set()  # every name and attribute that occurs
        for count, node in enumerate(ast.walk(tree)):
            if count > MAX_NODES:
                raise TooLarge
            if isinstance(node, ast.Global | ast.Nonlocal):
                self._rebound.update(node.names)
            elif isinstance(node, ast.Attribute):
                self.words.add(node.attr)
                if not isinstance(node.ctx, ast.Load):
                    self._rebound.add(node.attr)
            elif isinstance(node, ast.Name):
                self.words.add(node.id)
        self.top = self._scope(tree.body, outer, "")
        self.top.names.update(dict.fromkeys(self._rebound & self.top.names.keys()))
        if not self.words & {"mock", "patch"}:
            self._walk(tree)

    def _imported(self, node: ast.ImportFrom) -> str | None:
        try:
            return importlib.util.resolve_name("." * node.level + (node.module or ""), self._package)
        except ImportError:
            log.debug("a relative import in %s cannot be resolved", self._module, exc_info=True)
            return None

    def _scope(self, body: list[ast.stmt], outer: Lookup, unit: str) -> Scope:
        scope = Scope(outer)
        assigned = set[int]()
        for node in own_nodes(body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._bind_import(node, scope)
            elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                scope.bind(target.id, scope.resolve(node.value))
                assigned.add(id(target))
            elif isinstance(node, ast.comprehension):
                scope.names.update(dict.fromkeys(filter(None, map(bound_by, ast.walk(node.target)))))
            elif isinstance(node, DEFINITIONS):
                scope.bind(node.name, None if unit else f"{self._module}.{node.name}")
            elif (name := bound_by(node)) and id(node) not in assigned and not isinstance(node, ast.alias):
                scope.bind(name, None)
        return scope

    def _bind_import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            name = bound_by(alias) or ""
            if isinstance(node, ast.Import):
                scope.bind(name, alias.name if alias.asname else name)
            elif name == "*":
                scope.stars.append(self._imported(node) or "")
            else:
                module = self._imported(node)
                scope.bind(name, module and f"{module}.{alias.name}")

    def _walk(self, tree: ast.Module) -> None:
        pending: list[tuple[ast.AST, Scope, str, str, int]] = [(tree, self.top, "", "", 0)]
        while pending:
            node, scope, unit, owner, line = pending.pop()  # `owner` is the class whose body this is
            children = self._sure_children(node)
            if isinstance(node, FUNCTIONS):
                unit, scope = self._enter_function(node, scope, unit, owner)
                owner = ""
                children = [node.body] if isinstance(node, ast.Lambda) else list(node.body)
            elif isinstance(node, ast.ClassDef):
                owner = node.name
                scope = self._scope(node.body, scope.look_up, node.name)
            for use in self._uses(node, scope):
                self.units.setdefault(unit, []).append(use._replace(line=line or use.line))
                if use.target in _RUNS_PYTHON and not line and isinstance(node, ast.Call):
                    inner = parse_cell(_text(node.args[-1]) or "")
                    pending.append((inner, self._scope(inner.body, scope.look_up, "%"), unit, "", use.line))
            pending += [(child, scope, unit, owner, line) for child in reversed(children)]

    def _enter_function(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: Scope, unit: str, owner: str
    ) -> tuple[str, Scope]:
        parameters = [arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)]
        given = Scope(scope.outer if owner else scope.look_up, dict.fromkeys(parameters))
        if owner and parameters[:1] == ["self"]:
            given.names["self"] = f"{self._module}.{owner}"
        name = ".".join(filter(None, [unit, owner, getattr(node, "name", "<lambda>")]))
        inner = self._scope([] if isinstance(node, ast.Lambda) else node.body, given.look_up, name)
        inner.names.update(dict.fromkeys(inner.names.keys() & {*parameters, *self._rebound}))
        return name, inner

    def _sure_children(self, node: ast.AST) -> list[ast.AST]:
        """Returns the children that always run when the node runs."""
        match node:
            case ast.If(ast.Constant(True), body):
                return list(body)
            case ast.If(first) | ast.IfExp(first) | ast.Match(first) | ast.BoolOp(values=[first, *_]):
                return [first]
            case ast.With(items) if "suppress" in self.words:
                return list(items)
            case ast.Try() | ast.TryStar():
                return [*([] if node.handlers else node.body), *node.finalbody]
        return list(ast.iter_child_nodes(node))

    def _uses(self, node: ast.AST, scope: Scope) -> Iterator[Use]:
        if isinstance(node, ast.Import):
            yield from (Use(alias.name, node.lineno, ()) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (module := self._imported(node)):
            yield Use(module, node.lineno, tuple(alias.name for alias in node.names))
        elif isinstance(node, ast.Call) and (target := scope.resolve(node.func)):
            literal = _text(node.args[0]) if node.args else None
            if target in _MAGIC_MARKS:
                argument = _text(node.args[-1]) if node.args else None
                yield Use(f"{_MAGIC_MARKS[target]}{literal}", node.lineno, literal=argument)
            elif target.rpartition(".")[2] not in self._rebound:
                has_folder = any(keyword.arg in (None, "dir_fd", "src_dir_fd", "opener") for keyword in node.keywords)
                yield Use(target, node.lineno, literal=None if has_folder else literal)


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
