"""Runs a student's cell, a magic's body or a module one statement at a time, so that a block or a stop skips only one.

The kernel handles a blocked operation by not propagating its error. A stop can kill the process, so the supervisor
handles it: it is told when each statement begins and ends, and sends the cell again, skipping the statement that
never ended. Both identify a statement by a key: `0` is a cell's first statement, `0/1` is the second statement in the
body of that statement's magic, and `mine.py:2` is the third statement of a module.

In an interactive session, an error ends the cell as usual. The keys then only tell a restore how far the cell got.
"""

import __future__

import ast
import contextlib
import copy
import re
import threading
import time
import traceback
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Literal

import psutil
from IPython.core.error import StdinNotImplementedError

from ares_kernel.assignment.scopes import DEFINITIONS, bound_names, changed_names, global_reads
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.kernel.execution.tracebacks import is_refused_by_room, reported_in
from ares_kernel.kernel.output.cards import Cards
from ares_kernel.protocol.state import Resumption
from ares_kernel.trust.attribution import Kind, Places, kind_of, mark
from ares_kernel.violations import wording
from ares_kernel.violations.no_grant import NoGrant
from ares_kernel.violations.record import Violation
from ares_kernel.watch.raising import Relentless
from ares_kernel.watch.watcher import Watcher


@dataclass
class Unit:
    """A cell, a magic's body or a module, while it runs."""

    prefix: str  # of its statements' keys
    filename: str
    body: list[ast.stmt]
    namespace: Mapping[str, object]
    is_module: bool = False
    skipped_lines: list[int] = field(default_factory=list)
    stale_names: set[str] = field(default_factory=set)  # names that a skipped statement would have changed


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


def is_due_to_missing(names: set[str], error: BaseException, node: ast.stmt) -> bool:
    """Whether a statement failed only because one of these names is missing."""
    if isinstance(error, NameError):
        return error.name is not None and bool({error.name, "*"} & names)
    if isinstance(error, AttributeError):
        return isinstance(error.obj, ModuleType) and error.name in names
    return type(error) is ImportError and isinstance(node, ast.ImportFrom) and node.names[0].name in names


# What a kernel reports about a cell. supervisor/relay.py and supervisor/frontend.py record these events.
Event = (
    Literal["begins", "ends", "skips", "fails"]  # with a statement's key
    | Literal["file", "writes", "starts", "stale", "rebinds", "guesses", "asks", "checks", "restarts"]
)
StatementCheck = Callable[[list[ast.stmt], str], Violation | None]  # runs the static check on a file's statements

EXECUTING_MAGICS = ("%%time", "%%prun")  # these `exec` their body; %%capture runs it as a cell
_MAX_REFUSED_INPUTS = 1000  # in one statement; more means a loop that catches the error and asks again
_METER_SECONDS = 0.3  # long enough for the supervisor to measure the memory


@dataclass
class StatementRunner:
    """Runs statements on the watched thread, although any thread may call `run_module` by importing a module."""

    _namespace: Mapping[str, object]
    _watcher: Watcher
    _cards: Cards
    _places: Places
    _check: StatementCheck
    _may_import: Callable[[str], bool]
    _report: Callable[[Event, str], None]
    _max_memory: int
    _is_lenient: bool

    def __post_init__(self) -> None:
        self.resumption = Resumption()
        self._refused_inputs = 0
        self._input_stop: Relentless | None = None
        self._has_ended = False  # whether the resumption's `end_at` was reached
        self._written: set[str] = set()  # the paths written during this request
        self._process = psutil.Process()
        self._missing: set[str] = set()  # the names that skipped statements would have bound, in any cell or module
        self._open: list[Statement] = []  # the running statements of the student's cell, outermost first

    @property
    def is_in_cell(self) -> bool:
        return bool(self._open) and self._watcher.on_worker()

    async def run_cell(
        self, body: list[ast.stmt], filename: str, run: Callable[[Statement], Awaitable[BaseException | None]]
    ) -> BaseException | None:
        """`run` executes one statement. It returns the error, and has already shown it unless `forgives` is true."""
        for statement in self._to_run(self._inner_unit(body, filename)):
            with self._running(statement) as errors:
                error = await run(statement)
                errors.append(error)
            if error is not None and not self._skip_if_recoverable(error, statement):
                return error
        return None

    def forgives(self, error: BaseException) -> bool:
        """Whether an error skips only the running statement instead of ending the cell."""
        return self.is_in_cell and self._is_recoverable(error, self._open[-1])

    def run_body(self, body: list[ast.stmt], filename: str, namespace: dict[str, object], flags: int) -> object:
        """Returns the value of a last expression, as the magic would."""
        return self._execute(self._inner_unit(body, filename), namespace, flags)

    def run_module(self, source: str, path: str, namespace: dict[str, object]) -> None:
        with warnings.catch_warnings(action="ignore"):  # its warnings were shown when it was compiled as a whole
            body = ast.parse(source, path).body
        self._execute(Unit(f"{self._places.origin(path)}:", path, body, namespace, is_module=True), namespace, 0)

    def _inner_unit(self, body: list[ast.stmt], filename: str) -> Unit:
        prefix = f"{self._open[-1].key}/" if self._open else ""
        return Unit(prefix, filename, body, self._namespace)

    def _execute(self, unit: Unit, namespace: dict[str, object], flags: int) -> object:
        value = None
        for statement in self._to_run(unit):
            node = statement.node
            tree: ast.Module | ast.Expression = ast.Module([node], [])
            if isinstance(node, ast.Expr) and not (unit.is_module and node is unit.body[0]):
                tree = ast.Expression(node.value)  # a lone string would become the docstring
            code = compile(tree, unit.filename, "exec" if isinstance(tree, ast.Module) else "eval", flags, True)
            flags |= code.co_flags & __future__.annotations.compiler_flag
            mark(code, Kind.STUDENT)
            try:
                with self._running(statement):
                    result = eval(code, namespace)
                value = result if statement.is_last else None
            except Exception as error:
                if not self._skip_if_recoverable(error, statement):
                    raise
        return value

    def _to_run(self, unit: Unit) -> Iterator[Statement]:
        is_suspect = self._is_lenient and not unit.is_module and self._check(unit.body, unit.filename) is not None
        nodes = split_imports(unit.body) if self._is_lenient else unit.body
        for index, node in enumerate(nodes):
            statement = Statement(unit, f"{unit.prefix}{index}", node, is_last=node is nodes[-1])
            self._has_ended |= statement.key == self.resumption.end_at
            if self._has_ended or self._is_stopped():
                return
            if statement.key in self.resumption.stopped:
                self._tell_supervisor("skips", statement)
                self._skip(statement)
            elif statement.key in self.resumption.finished and not unit.is_module:
                continue
            elif is_suspect and (violation := self._rejection(statement)):
                self._cards.show(violation)
                self._skip(statement)
                self._tell_supervisor("ends", statement)
            else:
                skipped = len(unit.skipped_lines)
                yield statement
                if unit.stale_names and len(unit.skipped_lines) == skipped and isinstance(node, ast.Assign):
                    read = global_reads(ast.Module([node], []))
                    self._tell_names("rebinds", unit, bound_names([node]) - read)
        if unit.skipped_lines:
            self._cards.note(wording.left_out(self._places.origin(unit.filename), unit.skipped_lines))

    def _rejection(self, statement: Statement) -> Violation | None:
        magic = magic_call(statement.node)
        if isinstance(statement.node, DEFINITIONS) or (magic and magic[0] in (*EXECUTING_MAGICS, "%%capture")):
            return None
        return self._check([statement.node], statement.unit.filename)

    @contextlib.contextmanager
    def _running(self, statement: Statement) -> Iterator[list[BaseException | None]]:
        """Yields a list for an error that the shell has caught."""
        errors: list[BaseException | None] = []
        depth = len(self._open)
        is_of_cell = self.is_in_cell or not statement.unit.is_module
        if is_of_cell:
            self._open.append(statement)
            if self._is_lenient:
                self._watcher.restart_countdown()
        self._tell_supervisor("begins", statement)
        self._refused_inputs = 0
        is_cut_off = False
        try:
            yield errors
            is_cut_off = any(isinstance(error, KeyboardInterrupt) for error in errors) and not self._is_lenient
            if any(error is not None for error in errors):
                self._tell_supervisor("fails", statement)
        except BaseException as error:
            is_cut_off = not isinstance(error, Exception)  # e.g. the examiner timed out and cancelled an import
            self._tell_supervisor("fails", statement)
            raise
        finally:
            if self._input_stop:
                self._input_stop.end()
                self._input_stop = None
            if is_of_cell:
                del self._open[depth:]
            if not is_cut_off and not self._is_stopped():
                self._wait_if_over_memory()
                self._tell_supervisor("ends", statement)

    def begin_request(self, resumption: Resumption) -> None:
        self.resumption = resumption
        self._has_ended = False
        self._written.clear()
        self._open.clear()  # a retired thread never closes its statements

    def note_write(self, path: str) -> None:
        """Reports a write from any thread, so that a restore can tell the cells' changes from the user's own edits."""
        if not self._is_lenient and path not in self._written:
            self._written.add(path)
            self._report("writes", path)

    def note_refused_input(self, error: BaseException) -> None:
        """Ends a statement that keeps asking for input in an unattended run, even if it catches the error."""
        self._refused_inputs += 1
        if self._is_lenient and self.is_in_cell and self._refused_inputs == _MAX_REFUSED_INPUTS:
            self._input_stop = Relentless(threading.get_ident(), error, lambda frame: bool(kind_of(frame.f_code)))
            self._input_stop.arm()

    def _wait_if_over_memory(self) -> None:
        """Waits for the supervisor's kill, which would otherwise hit the next statement instead of this one."""
        if self._process.memory_info().rss > self._max_memory:
            time.sleep(_METER_SECONDS)

    def _tell_supervisor(self, event: Event, statement: Statement) -> None:
        if self._watcher.on_worker():
            self._report(event, statement.key)

    def _is_stopped(self) -> bool:
        job = self._watcher.job
        return job is not None and job.stop is not None and self._watcher.on_worker()

    def _is_recoverable(self, error: BaseException, statement: Statement) -> bool:
        if self._is_stopped() or not self._is_lenient:
            return False
        if isinstance(error, StdinNotImplementedError):
            return True
        block = self._block_behind(error) or self._leftover_import(error, statement)
        return block is not None or is_due_to_missing(self._missing, error, statement.node)

    def _leftover_import(self, error: BaseException, statement: Statement) -> Violation | None:
        """An import that the policy does not allow is skipped, whether or not the package happens to be installed."""
        name = error.name if isinstance(error, ModuleNotFoundError) else None
        if not name or "." in name or self._may_import(name):
            return None
        imports = (node for node in ast.walk(statement.node) if isinstance(node, ast.Import | ast.ImportFrom))
        if not any(name in re.findall(r"\w+", ast.unparse(node)) for node in imports):
            return None
        violation = wording.blocked("imports", "import", name, name)
        violation.grant, violation.remedy = None, NoGrant.NO_PACKAGE.remedy
        return violation

    def show_block(self, error: BaseException) -> bool:
        """Returns whether a blocked operation caused the error, and makes sure that its card is shown."""
        if violation := self._block_behind(error):
            self._cards.ensure_shown(violation)
        return violation is not None

    def _block_behind(self, error: BaseException) -> Violation | None:
        reported = reported_in(error, self._cards.history)
        violation = reported.violation if reported else None
        if violation is None and isinstance(error, OSError) and is_refused_by_room(error):
            return wording.refused_by_system(error)  # the OS sandbox blocked native code that the guard cannot see
        return violation if violation and violation.kind == "PolicyViolation" else None

    def _skip_if_recoverable(self, error: BaseException, statement: Statement) -> bool:
        if not self._is_recoverable(error, statement):
            return False
        if violation := self._block_behind(error) or self._leftover_import(error, statement):
            violation.place = violation.place or self._places.at(statement.unit.filename, statement.node.lineno)
            self._cards.ensure_shown(violation)
        elif isinstance(error, StdinNotImplementedError):
            notice = wording.input_skipped()
            notice.place = self._places.at(statement.unit.filename, statement.node.lineno)
            self._cards.note(notice)
            self._report("asks", "")
        elif isinstance(error, NameError) and error.name not in self._missing:
            # Only a skipped `from x import *` could explain the error. The name may as well be a typo.
            # For a module, every statement of the importing cell is in doubt.
            self._report("guesses", "0" if statement.unit.is_module else str(statement.node.lineno))
        frames = traceback.walk_tb(error.__traceback__)
        lines = (line for frame, line in frames if frame.f_code.co_filename == statement.unit.filename)
        self._skip(statement, failed_at=next(lines, 0))
        return True

    def _skip(self, statement: Statement, failed_at: int = 0) -> None:
        self._missing |= bound_names(with_magic_body(statement.node))
        unit = statement.unit
        unit.skipped_lines.append(statement.node.lineno)
        code = unfinished_parts(statement.node, failed_at)
        stale = (bound_names(code, imports=False) | changed_names(code)) & unit.namespace.keys()
        stale = {name for name in stale if not isinstance(unit.namespace[name], ModuleType)}
        unit.stale_names |= stale
        self._tell_names("stale", unit, stale)

    def _tell_names(self, event: Event, unit: Unit, names: set[str]) -> None:
        module = f"{unit.namespace.get('__name__')}." if unit.is_module else ""
        for name in sorted(names & unit.stale_names):
            self._report(event, module + name)
