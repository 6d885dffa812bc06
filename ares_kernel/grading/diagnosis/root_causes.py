"""Follows a failed test back to the blocks, stops and errors that are at the root of it.

It finds the statements that a test depends on by analysing their source. The analysis uses names and is conservative: a
statement that mentions a variable may have changed it. It never affects points. It only decides which cause is
reported, and whether the result needs review.
"""

import ast
import builtins
import re
import symtable
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from nbformat import NotebookNode

from ares_kernel.assignment.cells import is_answer, names_used_by_case
from ares_kernel.assignment.scopes import DEFINITIONS, bound_names
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.grading.diagnosis import causes
from ares_kernel.grading.diagnosis.causes import Cause, Incident
from ares_kernel.grading.diagnosis.cell_names import name_of
from ares_kernel.grading.run.jobs import ExecutedNotebook
from ares_kernel.kernel.execution.statement_runner import magic_call, split_imports
from ares_kernel.kernel.output.cards import MAX_CARDS
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.violations.no_grant import INSTALLS, NoGrant
from ares_kernel.violations.record import Violation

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


def _steps_of(index: int, cell: NotebookNode) -> list[TopLevelStatement]:
    names = names_used_by_case(cell)
    source = cell.source if names is None else f"print({', '.join(names)})"
    unparsable = (SyntaxError, ValueError, RecursionError, MemoryError)
    with suppress_and_log(unparsable, "A cell cannot be parsed, so it is treated as one statement"):
        nodes = split_imports(parse_cell(source).body) if len(source) <= _MAX_CELL_LENGTH else []
        if steps := [_step(index, node) for node in nodes]:
            return steps
    text = source[:_MAX_CELL_LENGTH]
    binds = frozenset(defined or assigned for defined, assigned in _LOOKS_BOUND.findall(text))
    return [TopLevelStatement(index, range(source.count("\n") + 2), text, binds, frozenset(_WORD.findall(text)))]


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


_MAX_TRACEBACK_LENGTH = 100_000  # characters that are read
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_FILE_NAME = re.compile(r"\w[\w-]{0,100}\.[A-Za-z]\w{0,8}(?=['\"\s]|$)")
_LOOKS_FOR_FILES = re.compile(r"\b(exists|is_?file|is_?dir|r?glob|listdir|iterdir|scandir|walk)\(")
_ONLY_LOOKS = re.compile(r"[!%]* *(ls|dir|pwd|cat|head|tail|wc|echo|which|whoami|date|tree|nvidia-smi)\b[^>|;&]*")
_NOT_THERE = [reason.english_remedy for reason in (NoGrant.OTHER_COMPUTER, NoGrant.SPELLING, NoGrant.MISSING)]
_MISSING_MODULE = ("ModuleNotFoundError", "ImportError")
_UNDEFINED = re.compile(r"name '(\w+)' is not defined")
_NO_FILE = "FileNotFoundError"
_MISSING_FILE = (_NO_FILE, "OSError", "NotADirectoryError", "OperationalError", *_MISSING_MODULE)


@dataclass(frozen=True, eq=False)
class Failure:
    """A card, or the ordinary error that ended a cell."""

    run: CellRun
    cause: Cause
    lost: tuple[TopLevelStatement, ...]  # the statements that it may have cut short, or kept from running
    card: Violation | None = None

    @property
    def is_by_ares(self) -> bool:
        """Whether the sandbox caused it. A missing file or package would cause an error without a sandbox too."""
        if self.card is None or self.card.remedy == NoGrant.NO_PACKAGE.english_remedy:
            return False
        return not (self.card.action == "read" and self.card.remedy in _NOT_THERE and not self.card.others)


def sandbox_cards(run: CellRun) -> list[Violation]:
    """The cards that the sandbox caused. Exceeding a test's own `time_limit` is an ordinary failure."""
    return [card for card in run.cards.values() if card.action != "time_limit"]


def message_of(run: CellRun) -> str:
    return str(run.result.reply.get("evalue", ""))


def undefined_name(run: CellRun) -> str | None:
    match = _UNDEFINED.match(message_of(run)) if run.result.error == "NameError" else None
    return match[1] if match else None


def traceback_of(cell: NotebookNode) -> str:
    lines = [line for output in cell.outputs if output.output_type == "error" for line in output.traceback]
    return _COLOUR.sub("", "\n".join(map(str, lines))[:_MAX_TRACEBACK_LENGTH]).lstrip("-\n")


class RootCauses:
    """The failures of one executed notebook, and how they depend on each other."""

    def __init__(self, executed: ExecutedNotebook, name: str) -> None:
        self._notebook = executed.notebook
        self._name = name
        self._runs = executed.cells
        self._steps = {run.index: _steps_of(run.index, self._notebook.cells[run.index]) for run in executed.cells}
        self._dependencies = Dependencies([step for steps in self._steps.values() for step in steps])
        self._all = [failure for run in executed.cells for failure in self._failures_in(run)]
        self._lost = {step for failure in self._all for step in failure.lost}
        self._roots: dict[Failure, list[Failure]] = {}
        for failure in self._all:  # in order, so that those of earlier ones are known
            self._roots[failure] = self._find_roots(failure)

    def behind(self, test: CellRun) -> list[Failure]:
        """Returns the root causes of a test's failure. A test that passed has none."""
        own = [failure for failure in self._all if failure.run is test]
        cards = [failure for failure in own if failure.card]
        if any(failure.cause.kind == test.result.error for failure in cards):
            return self._roots_of(cards)
        return self._roots_of(own if test.result.error else [*own, *self._upstream(test, self._steps[test.index])])

    def doubt_about(self, test: CellRun) -> str | None:
        """Why a test that passed might have failed if no statement had been skipped."""
        steps = self._steps[test.index]
        if not any(root.is_by_ares for root in self._roots_of(self._upstream(test, steps))):
            return None
        needed = self._needed(test, steps)
        words = {word for step in [*steps, *needed] for word in re.findall(r"\w+", step.text)}
        for run in self._runs:
            skips = run.result.progress.skips
            cell = name_of(self._notebook, run.index)
            here = [step for step in needed if step.cell == run.index and not step.is_import]
            for name in sorted(skips.stale_names):
                module, _, _variable = name.rpartition(".")
                if words.issuperset(module.split(".")) or any(name in step.binds | step.uses for step in here):
                    return f"a statement that would have changed `{name}` was skipped in {cell}"
            if skips.guessed_lines and any(step.lines.stop > min(skips.guessed_lines) for step in here):
                return f"a NameError in {cell} was skipped after a blocked `import *`, and may be a real mistake"
        return None

    def cells_behind(self, test: CellRun) -> list[int]:
        """The indexes of the cells that a test needs, the nearest first."""
        steps = self._needed(test, self._steps[test.index])
        return list(dict.fromkeys(step.cell for step, binds in steps.items() if binds))

    def answers_above(self, test: CellRun) -> list[int]:
        """The nearest answer cell, if there is one."""
        cells = self._notebook.cells
        answers = (index for index in reversed(range(test.index)) if is_answer(cells[index]))
        return [index for index in answers if cells[index].cell_type == "code"][:1]

    def _failures_in(self, run: CellRun) -> Iterable[Failure]:
        steps = self._steps[run.index]
        cards = sandbox_cards(run)
        error = run.result.error
        for card in cards:
            lost = self._stopped_by(card, run)
            if card.kind == error:  # it has ended the cell
                lost = steps[steps.index(lost[0]) :]
            yield Failure(run, causes.of_incident(Incident.of(card, self._name, "")), tuple(lost), card)
        if error and all(card.kind != error for card in cards):
            yield Failure(run, self._cause_of_error(run, error), tuple(self._from_error_on(run)))

    def _cause_of_error(self, run: CellRun, error: str) -> Cause:
        cell = name_of(self._notebook, run.index)
        if error == "CellTimeout":
            return causes.too_slow(self._name, cell)
        if error == "AssertionError":
            return causes.wrong_answer(self._name, cell)
        return causes.of_error(error, message_of(run))

    def _stopped_by(self, card: Violation, run: CellRun) -> list[TopLevelStatement]:
        """Finds the statements that a card may have interrupted. If its line does not tell, that is all of them."""
        steps = self._steps[run.index]
        place = card.place
        found = []
        if place and (card.count == 1 or len(run.cards) < MAX_CARDS):  # the last card takes in all further ones
            if place.origin == f"Cell {self._notebook.cells[run.index].execution_count}":
                found = [step for step in steps if place.line in step.lines and not step.text.startswith("def ")]
            names = [place.function, PurePath(place.origin).stem if place.origin.endswith(".py") else ""]
            if not found or place.function:
                found += [step for step in steps if any(self._dependencies.mentions(step, name) for name in names)]
        found = found or [step for step in steps if not step.is_definition] or steps
        return [step for step in steps if step in found]

    def _from_error_on(self, run: CellRun) -> list[TopLevelStatement]:
        cell = self._notebook.cells[run.index]
        frame = re.search(rf"Cell In ?\[{cell.execution_count}\], line (\d{{1,9}})\n", traceback_of(cell))
        line = int(frame[1]) if frame and run.result.error != "SyntaxError" else 0
        return [step for step in self._steps[run.index] if step.lines.stop > line] or self._steps[run.index]

    def _needed(self, run: CellRun, steps: Iterable[TopLevelStatement]) -> dict[TopLevelStatement, bool]:
        return self._dependencies.behind({name for step in steps for name in step.uses}, run.index, self._lost)

    def _roots_of(self, failures: Iterable[Failure]) -> list[Failure]:
        return list(dict.fromkeys(root for failure in failures for root in self._roots[failure]))

    def _find_roots(self, failure: Failure) -> list[Failure]:
        if failure.is_by_ares:
            return [failure]
        if failure.card:  # the file may be missing because what would have made it was blocked
            makers = [other for other in self._roots if other.card and _reaches_unseen(other.card, "", _NO_FILE)]
            return [*self._roots_of([*makers, *self._upstream(failure.run, list(failure.lost))]), failure]
        run = failure.run
        if run.result.error == "NotImplementedError":
            return [failure]
        beside = [other for other in self._roots if other.run is run and not self._is_unused_import(other)]
        if undefined := undefined_name(run):
            return self._roots_of([*self._would_have_bound(undefined, run), *beside]) or [failure]
        steps = [step for step in self._steps[run.index] if step is failure.lost[0] or step not in failure.lost]
        roots = self._roots_of([*self._upstream(run, steps), *beside])
        is_mere_symptom = run.result.error in ("AssertionError", *_MISSING_FILE)
        return roots if roots and is_mere_symptom else [*roots, failure]

    def _is_unused_import(self, failure: Failure) -> bool:
        """Whether this is a blocked import that nothing in its cell needs."""
        used = self._dependencies.reach(name for step in self._steps[failure.run.index] for name in step.uses)
        return all(step.is_import and step.binds.isdisjoint({ANY_NAME, *used}) for step in failure.lost)

    def _would_have_bound(self, name: str, run: CellRun) -> list[Failure]:
        needed = self._dependencies.behind([name], run.index, self._lost)
        found = [failure for failure in self._roots if any(step in needed for step in failure.lost)]
        if found or not run.is_test:
            return found
        # A stub binds nothing, and a cell that is not Python does not say what it would bind.
        above = self.answers_above(run)
        return [failure for failure in self._roots if failure.run.index in above and not failure.card]

    def _upstream(self, run: CellRun, steps: list[TopLevelStatement]) -> list[Failure]:
        """Finds the failures in earlier cells that can have affected these statements."""
        needed = self._needed(run, steps)
        code = "\n".join(step.text for step in [*steps, *needed])
        found = []
        for failure in self._all:
            if failure.run.index >= run.index:
                break
            if card := failure.card:
                reaches = any(step in needed for step in failure.lost) or _reaches_unseen(card, code, run.result.error)
            else:
                reaches = any(needed.get(step) for step in failure.lost)
            if reaches:
                found.append(failure)
        return found


def _reaches_unseen(card: Violation, code: str, error: str | None) -> bool:
    """Whether the blocked operation could have had an effect that is not in a variable, such as a new file."""
    line = card.place.source if card.place else ""
    if card.action == "replay":
        return True
    if card.action in ("read", "import") or _ONLY_LOOKS.fullmatch(line):
        return False
    if INSTALLS.search(line):
        return error in _MISSING_MODULE
    if error in _MISSING_FILE or _LOOKS_FOR_FILES.search(code):
        return True
    return any(name in code for name in _FILE_NAME.findall(" ".join([line, card.target, *card.others])))
