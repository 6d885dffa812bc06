"""The main loop of a kernel under the supervisor, which answers one request after another."""

import contextlib
import errno
import gc
import inspect
import io
import json
import logging
import os
import queue
import sqlite3
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, assert_never

from ares_kernel.assignment.seal import SealedCell
from ares_kernel.hosts import ipython
from ares_kernel.kernel import requests
from ares_kernel.kernel.ares_kernel import AresKernel, Channel
from ares_kernel.kernel.checksums import Checksums
from ares_kernel.kernel.install import install
from ares_kernel.kernel.random_state import seed_generators, set_states, states
from ares_kernel.kernel.sandbox import CellOutcome, Options, Sandbox
from ares_kernel.protocol import messages
from ares_kernel.protocol.link import Link
from ares_kernel.protocol.messages import CloseFiles, Done, RunRequest
from ares_kernel.protocol.state import Ending, Resumption, Setup
from ares_kernel.violations.errors import error_for
from ares_kernel.violations.record import Violation
from ares_kernel.watch import clock

if TYPE_CHECKING:
    from ares_kernel.kernel.debugger.debuggee import Debuggee

log = logging.getLogger(__name__)

_RUNS_CODE = ("execute_request", "comm_msg", "debug_request")
# Outer layers are closed first: text wrappers, then wrappers such as gzip, then the file's buffer.
_LAYERS = (io.TextIOWrapper, io.BufferedIOBase, io.BufferedWriter | io.BufferedRandom)
_STREAM = io.IOBase.__mro__[1]  # the native base class, which is much faster to test for than an abstract class


def close_files(namespace: dict[str, object]) -> None:
    """Flushes and closes the files that the notebook left open. Python does this at exit; a killed kernel does not."""
    for name in reversed(list(namespace)):  # an archive or a shelf writes its last bytes when it is deleted
        if not name.startswith("__"):
            del namespace[name]
    streams = (value for value in gc.get_objects() if issubclass(type(value), _STREAM))
    for file in sorted((stream for stream in streams if issubclass(type(stream), _LAYERS)), key=_depth):
        with contextlib.suppress(OSError, ValueError):  # it is already closed, or is not a real file
            if file.writable() and file.fileno() > 2:
                file.close()


def forget_cached_pages() -> None:
    """Clears SQLite's page caches. SQLite checks only a change counter, so it can miss that a file was restored."""
    for value in gc.get_objects():
        if issubclass(type(value), sqlite3.Connection):
            with contextlib.suppress(sqlite3.Error):  # it is closed, or belongs to another thread
                sqlite3.Connection.execute(value, "PRAGMA shrink_memory")


def _depth(file: object) -> int:
    return max(depth for depth, kind in enumerate(_LAYERS) if isinstance(file, kind))


class KernelRequest:
    """A decoded `RunRequest`, and the `Done` message that will answer it."""

    def __init__(self, run: RunRequest) -> None:
        self.message = json.loads(run.message)
        self.message["buffers"] = [memoryview(buffer) for buffer in run.buffers]
        self.kind: str = self.message["msg_type"]
        self.code = str(self.message["content"].get("code", ""))
        self.is_server = run.is_server
        self.policy = run.policy
        self.count = run.count
        self.visible_text = run.visible_text
        self.sealed = (
            SealedCell(policy=run.policy, role="test" if run.role == "test" else "setup") if run.role else None
        )
        self.done = Done(Ending.FINISHED)


def _render_nothing(shell: Any) -> None:
    """Saves the time for drawing figures and formatting tracebacks."""
    shell.InteractiveTB.set_mode("Minimal")
    for kind in ("image/png", "image/jpeg", "image/svg+xml", "application/pdf"):
        shell.display_formatter.formatters[kind].enabled = False


class KernelServer:
    """The main thread takes the requests and watches them. A second thread listens to the link."""

    def __init__(self, kernel: AresKernel, link: Link, setup: Setup) -> None:
        self.kernel = kernel
        self.channel = Channel(link)
        self.setup = setup
        kernel.connect(self.channel)
        assert kernel.shell
        if setup.is_confirmation:
            _render_nothing(kernel.shell)
        self.sandbox = Sandbox(kernel.shell, setup.config, self.options())
        self._checksums = Checksums(kernel.shell.user_ns, kernel.shell.user_ns_hidden, self._is_own_module)
        self._inbox: queue.SimpleQueue[messages.Work] = queue.SimpleQueue()
        self.task: KernelRequest | None = None
        self._debug_settings: messages.DebugSettings | None = None
        self._debuggee: Debuggee | None = None

    def _is_own_module(self, name: str) -> bool:
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        return isinstance(file, str) and self.sandbox.config.is_in_sources(file) and self.sandbox.modules.is_own(name)

    def options(self) -> Options:
        return Options(
            writable=[self.setup.scratch],
            fetch=self._fetch,
            layers=self.setup.layers,
            unattended=self.setup.unattended,
            learning=self.setup.learning,
            guard=self.setup.guard,
            earlier_cards=lambda: str(self.channel.ask(messages.AskCards) or ""),
            report_statement=lambda event, key: self.channel.send(messages.StatementEvent(event, key)),
            before_work=self.before_work,
        )

    def install(self) -> None:
        clock.ask_supervisor = self._waited_since
        requests.watch_kernel(self.kernel, self.sandbox, self._trust_of, self._note)
        install(self.sandbox)

    def run(self) -> None:
        if self.setup.debug:
            _log_through(self.channel)
        threading.Thread(target=self._listen, daemon=True).start()
        self.install()
        seed_generators(self.setup.seed, self.setup.unattended)
        self.channel.send(messages.Ready(json.dumps(self.kernel.kernel_info).encode()))
        while True:
            with contextlib.suppress(KeyboardInterrupt):  # an interrupt that came after its cell had ended
                command = self._inbox.get()
                done = self._execute(command)
                try:
                    if isinstance(command, messages.SetRandomState) or (self.task and self.task.kind in _RUNS_CODE):
                        self._report_variables()
                finally:
                    self.channel.send(done)

    def _report_variables(self) -> None:
        if self.setup.side == "student" and not self.setup.unattended:
            for name, checksum in self._checksums.changes():
                self.channel.send(messages.StatementEvent("variable", f"{checksum} {name}"))

    def _listen(self) -> None:
        with contextlib.suppress(OSError):  # the supervisor is gone, so the error cannot be reported
            for frame in self.channel.link.frames:
                self.on_command(messages.decode(frame, messages.COMMANDS))
        os._exit(0)

    def on_command(self, command: messages.Command) -> None:
        """Runs on the listening thread. Only an isolated kernel receives bridge messages, and overrides this."""
        match command:
            case messages.Interrupt():
                self.sandbox.watcher.interrupt()
            case messages.Stop(violation):
                self.sandbox.watcher.stop(error_for(Violation.unpack(violation)))
            case messages.Answer():
                self.channel.take_answer(command)
            case messages.DebugSettings():
                self._debug_settings = command
                if self._debuggee:
                    self._debuggee.configure(command)
            case _ if isinstance(command, messages.Work):
                self._inbox.put(command)

    def _execute(self, command: messages.Work) -> Done:
        self.task = None
        try:
            if isinstance(command, CloseFiles):
                return Done(self.sandbox.assist(lambda: close_files(self.sandbox.shell.user_ns), None))
            if not isinstance(command, RunRequest):
                return Done(self.sandbox.run(lambda: self._run_restore_command(command)).ending)
            task = self.task = KernelRequest(command)
            ipython.count_from(self.sandbox.shell, command.count)
            self.kernel.take_request(task.message)
            self.sandbox.by_statement.begin_request(
                Resumption(command.stopped, finished=command.finished, end_at=command.end_at)
            )
            if self._debug_settings:
                self._load_debuggee()
            if task.kind == "debug_request":
                self._answer_debugger(task)
            else:
                self.handle(task)
        except Exception as error:
            log.debug("A request has failed in Ares itself", exc_info=True)
            return Done(Ending.FAILED, failure=repr(error))
        return task.done

    def _run_restore_command(self, command: messages.RestoreCommand) -> None:
        """Runs on the watched thread, which owns the notebook's SQLite connections."""
        match command:
            case messages.GetRandomState():
                self.channel.send(messages.RandomState(states(self.sandbox.shell.user_ns)))
            case messages.SetRandomState(saved):
                set_states(self.sandbox.shell.user_ns, saved)
            case messages.DropFileCaches():
                forget_cached_pages()
            case _:
                assert_never(command)

    def handle(self, task: KernelRequest) -> None:
        handler: Callable[..., object] = self.kernel.shell_handlers[task.kind]
        result = handler(None, [], task.message)
        if inspect.iscoroutine(result):
            with contextlib.suppress(StopIteration):  # it waits for the watched thread, and never for a loop
                result.send(None)

    def _load_debuggee(self) -> "Debuggee":
        if self._debuggee is None:
            from ares_kernel.kernel.debugger.debuggee import Debuggee

            self._debuggee = Debuggee(self.sandbox, self.channel)
            if self._debug_settings:
                self._debuggee.configure(self._debug_settings)
        return self._debuggee

    def before_work(self) -> None:
        if self._debuggee and self.task:
            is_traced = self._debug_settings is not None and self._debug_settings.is_on
            is_editors = self.sandbox.cell.is_editors
            self._debuggee.before_request(self.task.kind == "execute_request", is_traced and not is_editors)

    def _answer_debugger(self, task: KernelRequest) -> None:
        debuggee = self._load_debuggee()

        def work() -> None:
            self.kernel.take_request(task.message)
            outcome = debuggee.answer(task.message["content"])
            self.channel.send(messages.Publish("debug_reply", "", outcome, b"{}", ()))

        if not self.sandbox.refusal_cause:
            task.done = Done(self.sandbox.run(work).ending)

    def _trust_of(self, text: str) -> SealedCell | None:
        """Returns the seal entry that the supervisor found for the current request."""
        return self.task.sealed if self.task else None

    def _note(self, outcome: CellOutcome) -> None:
        assert self.task
        if cell := outcome.trusted:
            self.task.done = Done(outcome.ending, None, cell.finished, cell.has_value, cell.number, cell.is_false)
        else:
            self.task.done = Done(outcome.ending)

    def _waited_since(self, moment: float) -> float:
        return float(self.channel.ask(lambda number: messages.AskWaited(number, moment)) or 0)

    def _fetch(self, path: str) -> bytes:
        source = self.channel.ask(lambda number: messages.AskModule(number, path))
        if not isinstance(source, bytes):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        return source


def _log_through(channel: Channel) -> None:
    class ToSupervisor(logging.Handler):
        """Sends log records over the link, because this process's stderr is shown in the cell."""

        def emit(self, record: logging.LogRecord) -> None:
            channel.send(messages.Log(f"{record.name}: {self.format(record)}"))

    logger = logging.getLogger("ares_kernel")
    logger.handlers = [ToSupervisor()]
    logger.setLevel(logging.DEBUG)
