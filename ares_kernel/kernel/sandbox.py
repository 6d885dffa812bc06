"""The sandbox of one process: the guard, the trust rules and the watcher. `install.py` connects it to the shell."""

import ast
import builtins
import contextlib
import gc
import io
import logging
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType, FunctionType, ModuleType

from IPython.core.async_helpers import get_asyncio_loop
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.seal import SealedCell
from ares_kernel.guard.hooks import Guard
from ares_kernel.guard.judge import Judge
from ares_kernel.hosts import ipython
from ares_kernel.kernel.execution.statement_runner import Event, StatementRunner
from ares_kernel.kernel.execution.tracebacks import keep_for_debugging
from ares_kernel.kernel.execution.trusted_cells import AroundCell, TrustedCell, TrustedRunner
from ares_kernel.kernel.output.cards import Cards
from ares_kernel.kernel.output.limit import OutputBudget, OutputLimit
from ares_kernel.language import _, english, use_language
from ares_kernel.policy.matching import covers_name
from ares_kernel.protocol.state import Ending
from ares_kernel.rules import host
from ares_kernel.static.check import StaticCheck, in_namespace
from ares_kernel.static.uses import MAX_NODES, CodeSummary, TooLarge
from ares_kernel.trust.attribution import Kind, Places, mark
from ares_kernel.trust.loading import LoadingHooks, Modules
from ares_kernel.trust.names import Names
from ares_kernel.violations import wording
from ares_kernel.violations.errors import Reported, error_content, error_for, error_line
from ares_kernel.violations.record import Violation
from ares_kernel.watch.watcher import WatchedJob, Watcher

log = logging.getLogger(__name__)


def remember_shell(shell: InteractiveShell) -> Callable[[], None]:
    """Returns a function that restores the shell's streams and hooks after a thread is retired.

    A retired thread never leaves its `with` blocks, such as those of `%%capture`, so it cannot restore them itself.
    """
    swappable: list[tuple[object, list[str]]] = [
        (sys, ["stdout", "stderr", "displayhook", "excepthook"]),
        (shell, ["display_pub", "showing_traceback"]),
        (builtins, ["input"]),
        (sys.stdout, ["write"]),
        (sys.stderr, ["write"]),
    ]
    saved = [
        (owner, name, getattr(owner, name)) for owner, names in swappable for name in names if hasattr(owner, name)
    ]
    restore_traps = ipython.remember_traps(shell)

    def restore() -> None:
        restore_traps()
        for owner, name, value in saved:
            if getattr(owner, name) != value:
                setattr(owner, name, value)

    return restore


@dataclass(frozen=True)
class Options:
    """The settings that differ between the extension and a supervised kernel."""

    writable: Sequence[str]
    fetch: Callable[[str], bytes]  # reads a student's module that the room has no rule for
    layers: Mapping[str, str]  # the outer layers, and the state of each
    unattended: bool  # no user is present, so exit() ends only its cell
    prepare_worker: Callable[[], None] = lambda: None  # runs first on each new watched thread
    last_resort: int | None = None  # see `Watcher`
    learning: bool = False
    guard: bool = True
    earlier_cards: Callable[[], str] | None = None  # set if a supervisor keeps the cards across restarts
    report_statement: Callable[[Event, str], None] = lambda event, key: None
    before_work: Callable[[], None] = lambda: None  # called before each request, on the watched thread
    before_other_notebook: Callable[[], None] = lambda: None  # may refuse `%run other.ipynb`
    names: type[Names] = Names
    around_trusted_cell: AroundCell = contextlib.nullcontext


@dataclass
class Cell:
    """The state of one request."""

    text: str = ""
    count: int = 0
    policy: str | None = None
    trusted: TrustedCell | None = None
    shown: BaseException | None = None  # the error that Ares showed in place of a traceback
    is_editors: bool = False  # the editor wrote the code, not the user (see `vscode.py`)


@dataclass(frozen=True)
class CellOutcome:
    """How one request ended, with the shell's return value and the error for the reply."""

    ending: Ending
    value: object  # what the shell returned, if it did
    error: BaseException | None  # the error for the reply, if it differs from the shell's own
    trusted: TrustedCell | None


class Sandbox:
    """Runs requests under a policy. It is created on the main thread, which watches each request on the worker."""

    def __init__(self, shell: InteractiveShell, config: SandboxConfig, options: Options) -> None:
        use_language(config.language)
        self.shell = shell
        self.config = config
        self.options = options
        self.refusal_cause = config.refusal
        self.is_supervised = options.layers.get("supervisor") == "active"
        self.is_lenient = options.unattended and not options.learning and not config.policy.grading.strict
        self.has_kernel = hasattr(shell, "kernel")
        self.cell = Cell()
        self.cards = Cards(shell.display_pub, can_update=self.has_kernel, fold=not options.learning)
        self.places = Places(config.folder, lambda filename: ipython.cell_number(shell, filename))
        terminal_loop = None if self.has_kernel else get_asyncio_loop()
        self.watcher = Watcher(self._locate, options.prepare_worker, terminal_loop, options.last_resort)
        self.output = OutputLimit(config.policy.limits.output, self._on_output_exceeded)
        self.by_statement = StatementRunner(
            shell.user_global_ns,
            self.watcher,
            self.cards,
            self.places,
            partial(self.check_cell, is_by_statement=True),
            config.rules[None].student.may_import,
            options.report_statement,
            config.policy.limits.memory,
            self.is_lenient,
        )
        run_module = self.by_statement.run_module if self.is_lenient else None
        hooks = LoadingHooks(self._before_own_module, self._before_trusted, run_module, options.fetch)
        self.modules = Modules(config, hooks)
        self.judge = Judge(
            config,
            self.modules,
            self.places,
            self.cards.show,
            options.writable,
            options.learning,
            before_process=self._before_process,
            on_write=self.by_statement.note_write,
            on_thread=self.watcher.note_thread,
            after_import=self._after_import,
        )
        self.guard = Guard(self.judge)
        self._static = StaticCheck(config, self.modules, self.guard.files.is_essential)
        self._runner: TrustedRunner | None = None

    @property
    def runner(self) -> TrustedRunner:
        assert self._runner, "a notebook with no trusted code has no trusted cell"
        return self._runner

    def start_guarding(self) -> None:
        shell, config = self.shell, self.config
        host.current = host.Host(
            self.places,
            shell.user_global_ns,
            config.trust_of,
            shell.user_module,
            config.grading.test_files,
            lambda name: self.options.report_statement("checks", name),
        )
        if self.options.guard:
            self.guard.denied.shield(self.shell, label="get_ipython()", names=ipython.MACHINERY)
            self.guard.install()
        # This comes after the guard, so that its wrappers count as the originals and are never undone.
        if self.config.has_trusted_code or self.config.policy.is_isolated:
            solution = self.config.seal.solution("names")
            names = self.options.names(self.shell.user_global_ns, solution, self.modules.is_own)
            self._runner = TrustedRunner(self.shell, names, self.options.around_trusted_cell)

    def adopt_earlier_cells(self) -> None:
        """Marks the functions that were defined before `%load_ext ares` as student code."""
        self.places.typed.update(ipython.typed_cells(self.shell))
        own = [name for name in list(sys.modules) if "." not in name and self.modules.is_own(name)]
        for function in (value for value in gc.get_objects() if type(value) is FunctionType):
            home = function.__globals__
            if home is self.shell.user_global_ns or covers_name(own, str(home.get("__name__"))):
                mark(function.__code__, Kind.STUDENT)

    def run(
        self, work: Callable[[], object], text: str = "", sealed: SealedCell | None = None, is_editors: bool = False
    ) -> CellOutcome:
        """Runs one request on the watched thread."""
        policy = sealed.policy if sealed else None
        trusted = TrustedCell(text, policy) if sealed else None
        cell = Cell(text, self.shell.execution_count, policy, trusted, is_editors=is_editors)
        limits = self.config.rules[policy].limits
        self.output.budget = OutputBudget(limits.output)
        restore_shell = remember_shell(self.shell)
        job = self._watch(cell, work, limits.timeout)
        cell.trusted = None
        if job.retired:
            restore_shell()
        if job.stop is None and self.output.was_exceeded() and not self.is_lenient:
            job.stop = self._limit_error("output")
        shell_saw_error = _is_error(job.result)
        ending = ending_of(job, shell_saw_error)
        error = job.stop or job.error
        if ending is Ending.RETIRED and isinstance(error, Reported) and error.violation:
            error.violation.explanation += "\n" + _("Variables are kept, but you must reopen any SQLite connections.")
        if error and cell.shown is None and not (ending is Ending.INTERRUPTED and shell_saw_error):
            self.report(error)
        self.cards.close_cell()
        return CellOutcome(ending, job.result, None if ending is Ending.FINISHED else cell.shown or job.stop, trusted)

    def assist(self, work: Callable[[], object], policy: str | None) -> Ending:
        """Does this process's part of a request that the other process answers. The supervisor enforces the timeout."""
        job = self._watch(Cell(policy=policy), work, threading.TIMEOUT_MAX / 2)
        self.cards.close_cell()
        return ending_of(job, shell_saw_error=False)

    def _watch(self, cell: Cell, work: Callable[[], object], seconds: float) -> WatchedJob:
        def prepared() -> object:
            self.options.before_work()
            return work()

        self.cell = cell
        self.judge.started.clear()
        self.cards.muted |= cell.is_editors
        try:
            return self.watcher.run(prepared, seconds, lambda: self._limit_error("timeout"))
        finally:
            if cell.is_editors:  # its imports are taken back here, because its thread may have been retired
                self.cards.muted = False
                self.modules.injected = set()

    def check_cell(
        self, body: list[ast.stmt], filename: str, policy: str | None = None, is_by_statement: bool = False
    ) -> Violation | None:
        """Returns the violation that prevents a student's code from starting. It runs on the watched thread."""
        if self.options.learning or not self.options.guard:
            return None
        try:
            self._static.note_folder(os.getcwd())
            summary = CodeSummary(ast.Module(body, []), in_namespace(self.shell.user_global_ns))
        except TooLarge:
            self.cards.note(wording.too_large(MAX_NODES))
            return None
        except (RecursionError, FileNotFoundError):  # scopes are nested too deeply, or the folder was deleted
            log.debug("The static check failed, so only the guard checks this cell", exc_info=True)
            return None
        typed = self.places.typed.get(filename, "").lstrip("\n")
        return next(self._static.findings(summary, self.places.origin(filename), typed, policy, is_by_statement), None)

    def refuse(self) -> BaseException:
        """Refuses to run a cell, for example because the policy is invalid."""
        error = error_for(wording.refusal(self.refusal_cause or ""))
        self.report(error)
        self.cards.close_cell()
        return error

    def report(self, error: BaseException) -> None:
        """Ends a cell with the violation's card and a one-line error."""
        if error is self.cell.shown:
            return
        self.cell.shown = error
        kind = type(error)
        text = str(error)
        with self.output.lifted():
            if isinstance(error, Reported) and (violation := error.violation):
                if violation.place is None and (traceback := error.__traceback__):
                    violation.place = self.places.of_traceback(traceback)
                self.cards.ensure_shown(violation)
                kind = type(error_for(violation))
                text = error_line(violation)
            ipython.show_error(self.shell, kind(english(text)), error_content(kind.__name__, text)["traceback"])
        if not self.options.unattended:
            keep_for_debugging(error)

    def _limit_error(self, key: str) -> BaseException:
        policy = self.cell.policy
        limits = self.config.rules[policy].limits
        if key == "output":
            return error_for(wording.too_much(limits, policy, self.output.budget.is_mostly_pictures))
        return error_for(wording.over_limit(key, limits, policy))

    def _on_output_exceeded(self) -> None:
        if not self.is_lenient:
            self.watcher.stop(self._limit_error("output"))

    def _locate(self, error: BaseException, frame: FrameType | None) -> None:
        if isinstance(error, Reported) and error.violation:
            error.violation.place = self.places.of_stack(frame)

    def _before_process(self) -> None:
        self.watcher.note_process()
        self.options.report_statement("starts", "")

    def _after_import(self) -> None:
        if self._runner:
            self._runner.names.modules.remember_new()

    def _before_own_module(self, name: str) -> None:
        if self._runner:
            self._runner.names.modules.forget(name)

    def _before_trusted(self, module: ModuleType) -> None:
        names = self.runner.names
        vars(module)["__builtins__"] = {**vars(builtins), **names.builtins, "open": io.open}
        names.modules.watch(module.__name__)
        names.watch_imports(ast.parse(self.config.modules[module.__name__].source))
        names.modules.put_back()
        self.guard.denied.shield(module)


def ending_of(job: WatchedJob, shell_saw_error: bool) -> Ending:
    """Classifies the job. Under %%capture or a bare `except`, the shell reports a stopped cell as successful."""
    if job.retired:
        return Ending.RETIRED
    if job.stop is not None:
        return Ending.INTERRUPTED if isinstance(job.stop, KeyboardInterrupt) else Ending.STOPPED
    if job.error is None and not shell_saw_error:
        return Ending.FINISHED
    return Ending.INTERRUPTED if job.interrupts else Ending.FAILED


def _is_error(result: object) -> bool:
    """Checks the shell's result, which is a reply in a kernel and an ExecutionResult in a terminal."""
    if isinstance(result, dict):
        return bool(result.get("status") == "error")
    return isinstance(result, ExecutionResult) and not result.success
