"""Finds the statements of a notebook that a test depends on, by analysing their source.

The analysis uses names and is conservative: a statement that mentions a variable may have changed it. It never
affects points. It only decides which cause is reported, and whether the result needs review.
"""

import ast
import builtins
import logging
import re
import symtable
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ares_kernel.assignment.scopes import DEFINITIONS, bound_names
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.kernel.execution.statements import magic_call, split_imports

log = logging.getLogger(__name__)

ANY_NAME = "*"
_BUILTINS = {*dir(builtins), "get_ipython", "display"}
_MAX_CELL_LENGTH = 100_000  # the most characters that are parsed
_WORD = re.compile(r"[^\W\d]\w*")
_LOOKS_BOUND = re.compile(r"(?:\b(?:def|class|import|as) +(\w+))|^(\w+) *=", re.MULTILINE)
_BINDS_ANYTHING = re.compile(r"\b(exec|globals)\(|run_line_magic\('(run|store|load|pylab)'")
_ONLY_SHOWS = re.compile(r"(print|display|[\w.]+\.(to_\w+|save\w*|head|info|describe))\(")


@dataclass(frozen=True, eq=False)
class TopLevelStatement:
    """One top-level statement, or a whole cell that cannot be parsed."""

    cell: int  # the cell's index
    lines: range
    text: str
    binds: frozenset[str]
    uses: frozenset[str]
    is_definition: bool = False  # it defines a function or class
    is_import: bool = False
    replaces: bool = False  # it overwrites the previous values of its names
    may_change: bool = False  # it may mutate the objects that it uses


def steps_of(cell: int, source: str) -> list[TopLevelStatement]:
    try:
        nodes = split_imports(parse_cell(source).body) if len(source) <= _MAX_CELL_LENGTH else []
        if steps := [_step(cell, node) for node in nodes]:
            return steps
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        log.debug("A cell cannot be parsed, so it is treated as one statement", exc_info=True)
    text = source[:_MAX_CELL_LENGTH]
    binds = frozenset(defined or assigned for defined, assigned in _LOOKS_BOUND.findall(text))
    return [TopLevelStatement(cell, range(source.count("\n") + 2), text, binds, frozenset(_WORD.findall(text)))]


def _step(cell: int, node: ast.stmt) -> TopLevelStatement:
    text = ast.unparse(node)
    binds = set(bound_names([node]))
    uses = _global_names(text)
    if magic := magic_call(node):
        binds |= bound_names(parse_cell(magic[1]).body)
        uses |= set(_WORD.findall(magic[1]))
    is_definition = isinstance(node, DEFINITIONS)
    is_import = isinstance(node, ast.Import | ast.ImportFrom)
    if isinstance(node, ast.AugAssign):
        uses |= binds
    if _BINDS_ANYTHING.search(text) and not is_definition:
        binds.add(ANY_NAME)
    is_whole_cell = magic is not None and magic[0].startswith("%%")
    return TopLevelStatement(
        cell=cell,
        lines=range(_MAX_CELL_LENGTH) if is_whole_cell else range(node.lineno, (node.end_lineno or node.lineno) + 1),
        text=text,
        binds=frozenset(binds),
        uses=frozenset(uses),
        is_definition=is_definition,
        is_import=is_import,
        replaces=is_definition or isinstance(node, ast.Assign),
        may_change=not (is_definition or is_import or isinstance(node, ast.Assert) or _ONLY_SHOWS.match(text)),
    )


def _global_names(text: str) -> set[str]:
    """Returns the global names that the code reads or declares, excluding the local variables of its functions."""
    try:
        tables = [symtable.symtable(text, "<cell>", "exec")]
    except SyntaxError:  # such as an `await` at the top level
        return set(_WORD.findall(text))
    names = set()
    while tables:
        table = tables.pop()
        tables += table.get_children()
        for symbol in table.get_symbols():
            is_read = symbol.is_referenced() and (symbol.is_global() or table.get_type() == "module")
            if is_read or symbol.is_declared_global():
                names.add(symbol.get_name())
    return names


class Dependencies:
    """The statements of one notebook, in the order in which they ran."""

    def __init__(self, steps: Sequence[TopLevelStatement]) -> None:
        self.steps = steps
        self._bodies: dict[str, set[str]] = {}
        for step in steps:
            if step.is_definition or "lambda" in step.text:
                for name in step.binds:
                    self._bodies.setdefault(name, set()).update(step.uses)
        self._imported = {name for step in steps if step.is_import for name in step.binds}
        self._functions = {name for step in steps if step.text.startswith(("def ", "async ")) for name in step.binds}
        self._reached = {step: self.reach(step.uses) for step in steps}
        self._bound = {name for step in steps for name in step.binds}

    def reach(self, names: Iterable[str]) -> set[str]:
        """Returns these names, plus the globals that the notebook's functions among them look up when called."""
        reached = set(names)
        waiting = list(reached)
        while waiting:
            new = self._bodies.get(waiting.pop(), set()) - reached
            reached |= new
            waiting += new
        return reached

    def mentions(self, step: TopLevelStatement, name: str) -> bool:
        """Returns whether running the statement may run the function or module with this name."""
        return not step.is_definition and (name in self._reached[step] or name in _WORD.findall(step.text))

    def behind(
        self, names: Iterable[str], cell: int, lost: Collection[TopLevelStatement]
    ) -> dict[TopLevelStatement, bool]:
        """Returns the statements before `cell` that determine the values of `names`. Those in `lost` did not finish.

        A statement maps to True if it binds such a name, and to False if it may only have mutated an object.
        """
        needed = self.reach(names)
        found = {}
        for step in reversed(self.steps):
            if step.cell >= cell:
                continue
            binds = bool(step.binds & needed) or ANY_NAME in step.binds
            if not binds and not self._changed_by(step) & needed:
                continue
            found[step] = binds
            if step.replaces and step not in lost:
                needed -= step.binds
            if not step.is_definition:
                needed |= self._reached[step]
        return found

    def _changed_by(self, step: TopLevelStatement) -> set[str]:
        if not step.may_change:
            return set()
        names = self._reached[step] - self._imported - self._functions
        # A name that no statement binds is a builtin, unless a function declares it global.
        return {name for name in names if name in self._bound or name not in _BUILTINS}
