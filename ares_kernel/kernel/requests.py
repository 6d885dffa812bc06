"""Moves each request that can run notebook code onto the watched thread."""

import builtins
import functools
import pdb
from collections.abc import Callable, Mapping
from typing import ParamSpec, TypeVar

from ipykernel.ipkernel import IPythonKernel
from IPython.core.error import StdinNotImplementedError
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult

from ares_kernel.assignment.seal import SealedCell
from ares_kernel.hosts import ipykernel
from ares_kernel.kernel import vscode
from ares_kernel.kernel.sandbox import CellOutcome, Sandbox
from ares_kernel.violations.errors import Reported, error_content

P = ParamSpec("P")
T = TypeVar("T")

_NO_COMPLETIONS = {"status": "ok", "matches": [], "cursor_start": 0, "cursor_end": 0, "metadata": {}}
_NOT_FOUND = {"status": "ok", "found": False, "data": {}, "metadata": {}}
_MACHINERY = ("do_execute", "do_complete", "do_inspect", "shell_handlers", "shell", "session", "finish_metadata")


def _error_fields(error: BaseException) -> dict[str, object]:
    kind = error.violation.kind if isinstance(error, Reported) and error.violation else type(error).__name__
    return {"status": "error", "user_expressions": {}, **error_content(kind, str(error))}


def _pausing(sandbox: Sandbox, ask: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(ask)
    def paused(*args: P.args, **options: P.kwargs) -> T:
        with sandbox.watcher.waiting_for_user():
            return ask(*args, **options)

    return paused


def _counting_refusals(sandbox: Sandbox, ask: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(ask)
    def counted(*args: P.args, **options: P.kwargs) -> T:
        try:
            return ask(*args, **options)
        except StdinNotImplementedError as error:
            sandbox.by_statement.note_refused_input(error)
            raise

    return counted


def watch_kernel(
    kernel: IPythonKernel,
    sandbox: Sandbox,
    trust_of: Callable[[str], SealedCell | None],
    on_outcome: Callable[[CellOutcome], None] = lambda outcome: None,
) -> None:
    def run(
        function: Callable[[], object], text: str = "", sealed: SealedCell | None = None, is_editors: bool = False
    ) -> CellOutcome:
        set_parent = ipykernel.remember_parent(kernel)

        def work() -> object:
            set_parent()  # otherwise the output would appear under an earlier cell
            return function()

        return sandbox.run(work, text, sealed, is_editors)

    execute: Callable[..., object] = kernel.do_execute

    async def do_execute(
        code: str, silent: bool, store_history: bool = True, *args: object, **options: object
    ) -> dict[str, object]:
        reply: dict[str, object] = {"payload": [], "execution_count": sandbox.shell.execution_count}
        if sandbox.refusal_cause:
            if not silent:
                sandbox.shell.execution_count += 1
            return reply | _error_fields(sandbox.refuse())
        sealed = trust_of(code)
        is_editors = not (sealed or sandbox.options.unattended) and vscode.is_own_request(code, store_history)
        outcome = run(lambda: execute(code, silent, store_history, *args, **options), code, sealed, is_editors)
        on_outcome(outcome)
        if isinstance(outcome.value, dict):
            reply |= outcome.value
        if outcome.error:
            reply |= _error_fields(outcome.error)
        return reply

    def quietly(handler: Callable[..., object], otherwise: Mapping[str, object]) -> Callable[..., object]:
        async def answer(*args: object) -> object:
            if sandbox.refusal_cause:
                return otherwise
            sandbox.cards.muted = True  # completion inspects things that the user did not ask for
            try:
                return run(lambda: handler(*args)).value or otherwise
            finally:
                sandbox.cards.muted = False

        # VS Code calls the handler from a request that is already being watched.
        return lambda *args: handler(*args) if sandbox.watcher.on_worker() else answer(*args)

    def comm(handler: Callable[..., object]) -> Callable[..., object]:
        return lambda *args: None if sandbox.refusal_cause else run(lambda: handler(*args))

    vars(kernel).update(
        raw_input=_counting_refusals(sandbox, kernel.raw_input),
        getpass=_counting_refusals(sandbox, kernel.getpass),
        do_execute=do_execute,
        do_complete=quietly(kernel.do_complete, _NO_COMPLETIONS),
        do_inspect=quietly(kernel.do_inspect, _NOT_FOUND),
    )
    ipykernel.wrap_input(kernel, lambda ask: _pausing(sandbox, ask))
    for kind in ("comm_open", "comm_msg", "comm_close"):
        kernel.shell_handlers[kind] = comm(kernel.shell_handlers[kind])
    sandbox.guard.denied.shield(kernel, label="get_ipython().kernel", names=_MACHINERY)


def watch_terminal(sandbox: Sandbox) -> None:
    from IPython.terminal.debugger import TerminalPdb

    run_cell: Callable[..., object] = sandbox.shell.run_cell

    def watched(raw_cell: str, *args: object, **options: object) -> object:
        if sandbox.watcher.job:
            return run_cell(raw_cell, *args, **options)
        result = ExecutionResult(ExecutionInfo(raw_cell, False, False, True, None))
        if sandbox.refusal_cause and raw_cell.strip().removesuffix("()") not in ("exit", "quit"):
            result.error_before_exec = sandbox.refuse()
            return result
        outcome = sandbox.run(lambda: run_cell(raw_cell, *args, **options), raw_cell, sandbox.config.trust_of(raw_cell))
        if isinstance(outcome.value, ExecutionResult):
            result = outcome.value
        if outcome.ending.is_cut_short:
            result.error_in_exec = outcome.error or result.error_in_exec
        return result

    vars(sandbox.shell)["run_cell"] = watched
    sandbox.output.apply_to_terminal(sandbox.watcher.on_worker)
    builtins.input = _pausing(sandbox, builtins.input)
    for debugger in (pdb.Pdb, TerminalPdb):
        debugger.cmdloop = _pausing(sandbox, debugger.cmdloop)  # type: ignore[method-assign]
