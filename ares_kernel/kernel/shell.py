"""Overrides the methods of an IPython shell that run code and commands, and show errors."""

import ast
import asyncio
import codecs
import contextlib
import subprocess
import sys
import tokenize
from typing import Any

from IPython.core.interactiveshell import ExecutionResult
from IPython.utils.text import LSString, SList

from ares_kernel.assignment.sealing import as_python, imported_modules
from ares_kernel.guard.commands.emulation import emulate
from ares_kernel.hosts import ipython
from ares_kernel.kernel import vscode
from ares_kernel.kernel.execution import tracebacks
from ares_kernel.kernel.execution.statement_runner import EXECUTING_MAGICS, Statement
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.language import _
from ares_kernel.trust.attribution import call_as_student, responsible
from ares_kernel.violations.errors import Reported, RuleBroken, error_content, error_for


class _Expanded(str):
    """A command line whose Python variables are already expanded. Expansion must happen only once."""


def is_sandboxed(shell: object) -> bool:
    return hasattr(type(shell), "_ares")


def take_over(sandbox: Sandbox) -> None:
    base: Any = type(sandbox.shell)
    is_restorable = sandbox.is_supervised and not sandbox.options.unattended

    class Shell(base):  # type: ignore[misc]
        """Replaces the class of the running shell. Its methods run on the watched thread."""

        _ares = True

        def transform_cell(self, raw_cell: str) -> object:
            return as_python(raw_cell) if sandbox.cell.trusted else super().transform_cell(raw_cell)

        def transform_ast(self, node: ast.Module) -> Any:
            if sandbox.cell.trusted:
                return node
            modules = sandbox.modules
            homes = {type(transformer).__module__ for transformer in self.ast_transformers}
            if not homes or "__main__" in homes or any(map(modules.is_own, homes)):
                modules.injected = set()
                return super().transform_ast(node)
            written = imported_modules(list(ast.walk(node)))
            node = super().transform_ast(node)
            modules.injected = imported_modules(node.body) - written
            return node

        def safe_execfile_ipy(self, *args: object, **options: object) -> object:
            """`%run other.ipynb`. That notebook is the student's work, even if a trusted cell runs it."""
            sandbox.options.before_other_notebook()
            return call_as_student(super().safe_execfile_ipy, args, options)

        async def run_ast_nodes(
            self, nodelist: list[ast.stmt], cell_name: str, interactivity: str = "last_expr", **rest: Any
        ) -> object:
            """Runs a cell's statements, and returns whether one of them raised."""
            trusted = sandbox.cell.trusted
            blame = responsible()
            is_request = blame.frame is None  # False for a nested cell that a magic or a function runs
            if is_request and sandbox.cell.is_editors:
                sandbox.modules.injected = imported_modules(list(ast.walk(ast.Module(nodelist, []))))
                return await super().run_ast_nodes(vscode.adapted(nodelist), cell_name, interactivity, **rest)
            if is_request:
                sandbox.modules.renumber_patched()
                sandbox.places.typed[cell_name] = sandbox.cell.text
                sandbox.options.report_statement("file", cell_name)
            if trusted and (not trusted.begun if is_request else trusted.begun and blame.origin.trusted):
                tree = sandbox.runner.parse(trusted.text, cell_name) if is_request else ast.Module(nodelist, [])
                return await sandbox.runner.run(tree, cell_name, trusted, rest["result"], interactivity != "none")
            if sandbox.is_lenient and (is_request or sandbox.by_statement.is_in_cell):
                return await self._ares_run_by_statement(nodelist, cell_name, interactivity, **rest)
            if violation := sandbox.check_cell(nodelist, cell_name, blame.origin.policy):
                violation.explanation += "\n" + _("This was found before the cell ran, so none of it has run.")
                error = error_for(violation)
                rest["result"].error_before_exec = error
                sandbox.report(error)
                return True
            if is_restorable and (is_request or sandbox.by_statement.is_in_cell):
                return await self._ares_run_by_statement(nodelist, cell_name, interactivity, **rest)
            return await super().run_ast_nodes(nodelist, cell_name, interactivity, **rest)

        async def _ares_run_by_statement(
            self, nodelist: list[ast.stmt], cell_name: str, interactivity: str, result: ExecutionResult, **rest: object
        ) -> bool:
            async def run(statement: Statement) -> BaseException | None:
                shows = interactivity if statement.is_last or interactivity == "all" else "none"
                result.error_in_exec = None
                failed = await base.run_ast_nodes(self, [statement.node], cell_name, shows, result=result, **rest)
                return (result.error_in_exec or result.error_before_exec) if failed else None

            result.error_in_exec = await sandbox.by_statement.run_cell(nodelist, cell_name, run)
            return result.error_in_exec is not None

        if sandbox.is_lenient or is_restorable:

            def run_cell_magic(self, magic_name: str, line: str, cell: str) -> object:
                if cell and f"%%{magic_name}" in EXECUTING_MAGICS and sandbox.by_statement.is_in_cell:
                    with contextlib.suppress(SyntaxError, tokenize.TokenError):  # the magic says what is wrong
                        silencer = ";" if self.displayhook.semicolon_at_end_of_expression(cell) else ""
                        cell = f"get_ipython()._ares_run_body({magic_name!r}, {cell!r}){silencer}"
                return super().run_cell_magic(magic_name, line, cell)

        def _ares_run_body(self, magic_name: str, body: str) -> object:
            python = f"\n{self.transform_cell(body)}"  # the magic's own line keeps its number
            filename = self.compile.cache(python, sandbox.cell.count)
            sandbox.places.typed[filename] = f"%%{magic_name}\n{body}"
            tree = self.transform_ast(self.compile.ast_parse(python, filename))
            return sandbox.by_statement.run_body(tree.body, filename, self.user_ns, self.compile.flags)

        def showtraceback(self, exc_tuple: Any = None, *args: object, **options: object) -> None:
            error = (exc_tuple or sys.exc_info())[1]
            if error is not None:
                if sandbox.by_statement.forgives(error):
                    return
                if short_error := _short_error(error, sandbox):
                    sandbox.report(short_error.with_traceback(short_error.__traceback__ or error.__traceback__))
                    return
                if isinstance(error, RuleBroken) and error.card:
                    sandbox.cards.note(error.card)
                    ipython.show_error(self, error, error_content("RuleBroken", error.card.summary)["traceback"])
                    return
                tracebacks.drop_own_frames(error)
            super().showtraceback(exc_tuple, *args, **options)

        def ask_exit(self) -> None:
            if sandbox.options.unattended:
                raise SystemExit
            super().ask_exit()

        # Each `!` line is offered to the emulator first. `%pip` and aliases reach the shell through the same methods.

        def var_expand(self, cmd: str, depth: int = 0, *args: object, **options: object) -> object:
            return str(cmd) if type(cmd) is _Expanded else super().var_expand(cmd, depth + 1, *args, **options)

        def system(self, cmd: str) -> None:
            line = str(self.var_expand(cmd, depth=1))
            if result := emulate(line, sandbox.judge, sandbox.guard.commands):
                for text in result.lines:
                    print(text)
            elif not sandbox.has_kernel:
                super().system(_Expanded(line))
                return
            status = self.user_ns["_exit_code"] = result.status if result else _run_line(line)
            if status and getattr(self, "system_raise_on_error", False):
                raise subprocess.CalledProcessError(status, line)

        def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> object:
            line = str(self.var_expand(cmd, depth=depth + 1))
            result = emulate(line, sandbox.judge, sandbox.guard.commands)
            if result is None:
                return super().getoutput(_Expanded(line), split)
            self.user_ns["_exit_code"] = result.status
            return SList(result.lines) if split else LSString("\n".join(result.lines))

    ipython.store_plainly(Shell, BaseException if sandbox.options.unattended else Reported)
    ipython.change_class(sandbox.shell, Shell)


def _short_error(error: BaseException, sandbox: Sandbox) -> BaseException | None:
    """Returns the error to show as one line, in cases where a traceback would mislead."""
    job = sandbox.watcher.job
    if job and isinstance(job.stop, Reported):
        return job.stop
    if job and job.cancelled_for and isinstance(error, asyncio.CancelledError):
        return job.cancelled_for
    return tracebacks.reported_in(error, sandbox.cards.history)


def _run_line(line: str) -> int:
    """Runs `!line` through a pipe. IPython would fork for a terminal, hiding the command from the guard."""
    if line.rstrip().endswith("&"):
        raise OSError("Background processes not supported.")
    with subprocess.Popen(line, shell=True, stdin=subprocess.DEVNULL, stdout=-1, stderr=subprocess.STDOUT) as child:
        assert child.stdout
        try:
            for text in codecs.iterdecode(iter(child.stdout.read1, b""), "utf-8", "replace"):  # type: ignore[attr-defined]
                print(text.replace("\n", "\r\n"), end="", flush=True)  # as a terminal ends its lines
        except BaseException:
            child.kill()
            raise
    return child.returncode
