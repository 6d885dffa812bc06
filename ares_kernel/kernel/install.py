"""Permanently connects a shell and its process to a sandbox, and implements `%ares`."""

import importlib.util
import pickle
import subprocess
import sys
import tempfile
import textwrap
import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import TextIO

from IPython.core.error import UsageError

from ares_kernel.assignment.policy_changes import PolicyChanges, by_time
from ares_kernel.kernel.after_import import after_import
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.kernel.shell import take_over
from ares_kernel.language import _, local_number
from ares_kernel.policy.writing import as_yaml
from ares_kernel.programs import execution
from ares_kernel.trust.pristine import give_own_builtins
from ares_kernel.violations import wording
from ares_kernel.violations.errors import Reported
from ares_kernel.violations.record import as_text, visible
from ares_kernel.watch import limit, signals  # noqa: F401  (`limit` needs ctypes, so it comes before the guard)

_SUPERVISORS_LIMITS = ("notebook_timeout", "memory", "disk")  # nothing else enforces these


def confirm_loading(sandbox: Sandbox) -> None:
    config = sandbox.config
    lacks_examiner = config.policy.is_isolated and not sandbox.is_supervised
    print(visible(wording.greeting(config.policy_file, config.folder, lacks_examiner)))


def _answer_extension_magics(sandbox: Sandbox) -> None:
    """The sandbox is never replaced or removed, so loading, reloading and unloading it all say that it is on."""

    def answer(stock: Callable[[str], str | None], module_str: str) -> str | None:
        if module_str.strip() != "ares":
            return stock(module_str)
        confirm_loading(sandbox)
        return None

    manager = sandbox.shell.extension_manager
    for name in ("load_extension", "reload_extension", "unload_extension"):
        setattr(manager, name, partial(answer, getattr(manager, name)))


def register_magic(sandbox: Sandbox) -> None:
    def ares(line: str) -> None:
        """Shows the sandbox's state.

        %ares              shows the active protections and the policy
        %ares test         runs the assignment's visible tests
        %ares violations   lists what has been blocked or stopped so far
        %ares restore      runs the earlier cells again after a crash, without showing their output
        """
        actions = {"": _status, "test": _test, "violations": _violations, "restore": _restore}
        word = line.partition("#")[0].strip()
        if word not in actions:
            raise UsageError(_("Unknown argument. Use %ares, %ares test, %ares violations or %ares restore."))
        print(actions[word](sandbox))

    sandbox.shell.register_magic_function(ares, "line")


def _status(sandbox: Sandbox) -> str:
    config = sandbox.config
    layers = sandbox.options.layers
    sealed = _("{cells} cells, {modules} modules").format(cells=len(config.sealed), modules=len(config.modules))
    rows = {
        _("policy"): config.policy_file or _("none was found, so nothing is allowed"),
        _("your modules"): ", ".join(config.sources) or _("none"),
        _("instructor's code"): sealed,
        _("checks before a cell runs"): _("active"),
        _("checks while a cell runs"): _("active"),
        _("time limit"): _("active"),
        _("memory and disk limits"): _state(layers["supervisor"]),
        _("recovery from a crash"): _state(layers["supervisor"]),
        _("OS sandbox"): _state(layers["room"]),
        _("tests in a separate process"): _state(layers["examiner"]),
    }
    width = max(map(len, rows)) + 2
    table = "\n".join(f"  {name:<{width}}{value}" for name, value in rows.items())
    policy = as_yaml(config.policy, all_limits=True, omitted=() if sandbox.is_supervised else _SUPERVISORS_LIMITS)
    return f"Ares\n{table}\n\n{textwrap.indent(policy, '  ')}".rstrip()


def _state(state: str) -> str:
    """Translates the start of a layer's state. The details after it are for administrators, and stay in English."""
    beginnings = {"active": _("active"), "not active": _("not active")}
    for english, translated in beginnings.items():
        if state.startswith(english):
            return translated + state.removeprefix(english)
    return _("for files only")


def _test(sandbox: Sandbox) -> str:
    checks = sandbox.config.seal.checks
    if not checks:
        advice = _("There are no tests here. Keep the notebook in the assignment's folder.")
        return "" if sandbox.options.unattended else advice
    if sandbox.config.grading.test_files and not importlib.util.find_spec("pytest"):
        raise UsageError(_("These tests need pytest. Install it with `pip install pytest` in a terminal."))
    total = 0.0
    for check in checks:
        points, word = 0.0, _("failed")
        try:
            credit = sandbox.runner.check(check.code, check.name, sandbox.cell.policy)
            points = check.points if credit is None else credit if 0 <= credit <= check.points else 0
            word = _("passed") if points == check.points else _("partly passed") if points else word
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) or (sandbox.watcher.job and sandbox.watcher.job.stop):
                raise
            print(f"{check.name}: {word} (0/{local_number(f'{check.points:g}')})", flush=True)
            sandbox.runner.show_error(error, sandbox.cell.policy)
            continue
        total += points
        if check.name:
            print(f"{check.name}: {word} ({local_number(f'{points:g}/{check.points:g}')})", flush=True)
    most = sum(check.points for check in checks)
    result = _("The visible tests give {points} of {most} points. The grader may have further tests.")
    return result.format(points=local_number(f"{total:g}"), most=local_number(f"{most:g}"))


def _violations(sandbox: Sandbox) -> str:
    kept = sandbox.options.earlier_cards
    cards = kept() if kept else "\n\n".join(map(as_text, sandbox.cards.history))
    return cards or _("Nothing was blocked or stopped.")


def _restore(sandbox: Sandbox) -> str:
    # The supervisor handles a cell that contains only this line.
    if sandbox.is_supervised:
        raise UsageError(_("Put %ares restore in a cell that contains nothing else."))
    return _("This kernel cannot restore. If your variables are gone, run your cells again from the top.")


def install(sandbox: Sandbox) -> None:
    give_own_builtins()
    signals.wrap_blocking_calls(sandbox.watcher)
    signals.install(sandbox.watcher)
    sandbox.modules.install()
    take_over(sandbox)
    register_magic(sandbox)
    _answer_extension_magics(sandbox)
    _quiet_thread_errors()
    if sandbox.is_lenient:
        _show_warnings_on_stdout()
        execution.is_skipped_block = sandbox.by_statement.show_block
    after_import(["otter"], lambda _module: _adapt_otter(sandbox))
    sandbox.start_guarding()


def _adapt_otter(sandbox: Sandbox) -> None:
    if "otter.check.notebook" in sys.modules:  # and not another module of that name
        from ares_kernel.runners.otter_client import adapt

        adapt(sandbox.config.seal.solution("names"), partial(_validate_export, sandbox))


def _validate_export(sandbox: Sandbox, *paths: str) -> str:
    command = [sys.executable, "-P", "-m", "ares_kernel.kernel.otter_export"]
    with tempfile.TemporaryFile() as task, tempfile.TemporaryFile() as errors:
        pickle.dump((sandbox.config.with_isolation(False), list(sandbox.options.writable), *paths), task)
        task.seek(0)
        sandbox.guard.commands.own_command = command
        done = subprocess.run(command, stdin=task, stdout=subprocess.PIPE, stderr=errors)
        errors.seek(0)
        last_errors = errors.read()[-1000:].decode(errors="replace")
    return done.stdout.decode() or _("The notebook crashed when it was run from the top.") + "\n" + last_errors


def note_policy_changes(sandbox: Sandbox) -> None:
    """Tells the user when the policy file has changed. Only the extension needs this; a supervisor does it itself."""
    changes = PolicyChanges(sandbox.config, by_time)

    def after_cell(_result: object) -> None:
        if sandbox.cell.is_editors:  # nobody would see the notice
            return
        shown = sandbox.cell.shown
        violation = shown.violation if isinstance(shown, Reported) else None
        if notice := changes.notice_after(violation.kind if violation else None):
            sandbox.cards.note(notice)

    sandbox.shell.events.register("post_run_cell", after_cell)


def _show_warnings_on_stdout() -> None:
    """nbgrader fails a test for any text on stderr. A test that redirects either stream sees no change."""
    show = warnings.showwarning
    stdout = sys.stdout
    stderr = sys.stderr

    def showwarning(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        show(message, category, filename, lineno, stdout if (file or sys.stderr) is stderr else file, line)

    warnings.showwarning = showwarning


def _quiet_thread_errors() -> None:
    """Hides the traceback of a blocked or stopped thread. It has a card, and stderr would cost the cell its points."""
    thread_hook = threading.excepthook
    unraisable_hook = sys.unraisablehook

    def is_reported(error: BaseException | None) -> bool:
        return isinstance(error, Reported) or type(error).__name__ == "Injected"

    threading.excepthook = lambda args: None if is_reported(args.exc_value) else thread_hook(args)
    sys.unraisablehook = lambda args: None if is_reported(args.exc_value) else unraisable_hook(args)
