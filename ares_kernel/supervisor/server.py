"""The process that Jupyter starts. It serves the Jupyter protocol to the front end, until the server exits."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import psutil
import zmq

from ares_kernel.assignment import cell_index
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.policy_changes import PolicyChanges, by_content
from ares_kernel.debug_log import show_log
from ares_kernel.kernel.debugger.protocol import DebugRequest, failure
from ares_kernel.language import _, use_language
from ares_kernel.protocol.state import Ending
from ares_kernel.room.lifecycle.reaper import SignalPipe
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.debugger import Debugger, Pending
from ares_kernel.supervisor.frontend import Frontend, Output, Request, RequestResult, RunMode
from ares_kernel.supervisor.process.launchers import Launcher, launcher, require_room
from ares_kernel.supervisor.process.spawning import ForkServerProcess
from ares_kernel.supervisor.restore.live_session import LiveSession
from ares_kernel.supervisor.session import Session, error_reply
from ares_kernel.supervisor.sockets import PROTOCOL_VERSION, Received, Sockets
from ares_kernel.supervisor.startup import StartupSettings
from ares_kernel.util.errors import SetupError, read_bounded
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation, as_notice

_RELAYED = ("execute", "complete", "inspect", "history", "is_complete", "comm_info")
_COMMS = ("comm_open", "comm_msg", "comm_close")
_REMEMBERED_PARENTS = 200
_INFO_WITH_NO_KERNEL = {
    "protocol_version": PROTOCOL_VERSION,
    "implementation": "ares",
    "implementation_version": "",
    "language_info": {"name": "python", "mimetype": "text/x-python", "file_extension": ".py"},
    "banner": "",
}

# Detects that the Jupyter server which started this kernel has exited.
#
# Jupyter names the server in JPY_PARENT_PID. In a container or on another machine, that id may be unused or belong to
# another process, so it counts only if it is an ancestor. Otherwise the direct parent is watched, as in ipykernel.
# Wrapper scripts in between are watched too: if one exits, Jupyter assumes that the kernel died and starts another.
#
# Not detected: the exit of a server outside a container that keeps running, and an exit before the first check, unless
# the machine's init has adopted this process. On Windows the variable holds a handle, and nothing is watched.

_INIT = 1
_MACHINES_PID_NAMESPACE = 0xEFFFFFFC  # Linux's PROC_PID_INIT_INO
_POLL_SECONDS = 1  # where there is no pidfd


def watch_parents() -> list[int]:
    """Returns descriptors, one of which becomes readable when the server or a wrapper script exits."""
    named = os.environ.get("JPY_PARENT_PID", "")
    server = int(named) if named.isdecimal() else 0
    if not server or os.name != "posix":
        return []
    parents = _parents_up_to(server)
    if _is_orphan(server):
        raise SystemExit("Ares: the server that started this kernel has ended")
    with suppress_and_log((OSError, AttributeError), "There is no pidfd, so a thread polls for the server"):
        descriptors = [os.pidfd_open(pid) for pid in parents]
        if _parents_up_to(server) == parents:  # otherwise an id may have been reused
            return descriptors
    readable, writable = os.pipe()
    threading.Thread(target=_poll_until_changed, args=[server, parents, writable], daemon=True).start()
    return [readable]


def _parents_up_to(server: int) -> list[int]:
    """Returns the ancestors up to the server, or only the direct parent if the server is not an ancestor."""
    parent = os.getppid()
    if not parent:  # it is outside of this container
        return []
    line = [parent]
    with suppress_and_log(psutil.Error, "An ancestor is hidden, or has ended"):
        while line[-1] not in (server, _INIT, 0):
            line.append(psutil.Process(line[-1]).ppid())
    return line if line[-1] == server else [parent]


def _is_orphan(server: int) -> bool:
    """A container's init may be the real parent of a kernel, but the machine's init only adopts orphans."""
    return os.getppid() == _INIT and not psutil.pid_exists(server) and not _may_be_in_container()


def _may_be_in_container() -> bool:
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _MACHINES_PID_NAMESPACE
    except OSError:
        return sys.platform == "linux"


def _poll_until_changed(server: int, parents: list[int], writable: int) -> None:
    """Polls the ancestors. A process gets a new parent as soon as the old one exits."""
    while _parents_up_to(server) == parents:
        time.sleep(_POLL_SECONDS)
    os.write(writable, b".")


class Server(Frontend):
    """Handles the front end's requests, on the main thread of the process that Jupyter starts."""

    def __init__(self, connection_file: Path, config: SandboxConfig, launcher: Launcher, mode: RunMode) -> None:
        self._parent_descriptors = watch_parents()
        self._signals = SignalPipe([])  # so that an interrupt ends a long poll at once
        self._is_closing = False
        self._sockets = Sockets(connection_file)
        self.debugger: Debugger = Debugger(
            self._publish_debug_event, lambda text: config.trust_of(text) is not None, is_attended=not mode.unattended
        )
        self._session = (Session if mode.unattended else LiveSession)(config, launcher, self, mode)
        self._notice = None if launcher.room.abi or launcher.room.refuses else wording.no_room(launcher.room.why_not)
        self._changes = None if mode.unattended else PolicyChanges(config, by_content)
        self._parents: dict[str, Received] = {}
        self._current: Received | None = None
        read_notebook = partial(read_bounded, most=cell_index.MAX_NOTEBOOK_BYTES, through_links=False)
        self._cells = cell_index.CellLog(config.folder, read_notebook)
        self._may_run_cells = any(cell_index.FUNCTION in module.source for module in config.modules.values())
        self._hidden_request: str | None = None  # the id of a request whose output is dropped
        self._info: Mapping[str, object] = _INFO_WITH_NO_KERNEL

    def serve(self) -> None:
        signal.signal(signal.SIGINT, lambda *_args: setattr(self, "interrupts", self.interrupts + 1))
        signal.signal(signal.SIGTERM, lambda *_args: sys.exit())
        try:
            # Each cell will show the error, which would be lost if this process exited.
            with suppress_and_log(SetupError, "The kernel did not start"):
                self._info = self._session.kernels.start().children[0].info or {}
            while True:
                if self._wait() and (received := self._sockets.receive(self._sockets.shell)):
                    self._dispatch(received)
                elif self.debugger.waiting:
                    self._relay_for_debugger(self.debugger.waiting.pop(0))
        finally:
            self._is_closing = True
            self._session.kernels.close_files()
            self._session.close()
            self._sockets.close()
            self._signals.close()

    def _wait(self) -> bool:
        """Waits for activity, and returns whether a shell request has arrived."""
        sockets = self._sockets
        if self.debugger.waiting:
            return bool(sockets.shell.poll(0))
        if (is_ready := self._session.idle(sockets.shell)) is not None:
            return is_ready
        listeners = self.listeners()
        readable = zmq.select([sockets.shell, *listeners], [], [])[0]
        for source in listeners.keys() & readable:
            listeners[source]()
        return sockets.shell in readable

    def _dispatch(self, received: Received) -> None:
        self._current = received
        self._parents[received.id] = received
        if len(self._parents) > _REMEMBERED_PARENTS:
            del self._parents[next(iter(self._parents))]
        if received.kind not in _COMMS and received.kind.removesuffix("_request") not in _RELAYED:
            self._answer_here(received)
            return
        header = {key: str(received.header.get(key, "")) for key in ("msg_id", "session", "username", "version")}
        request = Request(received.kind, received.content, header, received.metadata, received.buffers)
        with self._sockets.busy_with(received):
            result = self._relay(request)
            if request.is_cell and self._changes:
                self._show_notice(self._changes.notice_after(result.error), request)
            aborted = self._take_aborted(received, result)
            if received.kind not in _COMMS:
                reply = result.reply or error_reply("CellCrashed", _("the kernel gave no answer"))
                self._sockets.reply(received, reply, result.metadata | {"status": reply.get("status")})
        payload = result.reply.get("payload")
        if isinstance(payload, list) and {"source": "ask_exit", "keepkernel": False} in payload:
            sys.exit()
        for each in aborted:
            if each.kind == "execute_request":
                with self._sockets.busy_with(each):
                    self._sockets.reply(each, {"status": "aborted"}, {"status": "aborted"})
            else:
                self._dispatch(each)

    def _take_aborted(self, received: Received, result: RequestResult) -> list[Received]:
        """After an error, takes the queued requests. They were sent before the front end knew of the error."""
        failed = received.kind == "execute_request" and result.error and not received.content.get("silent")
        queued = []
        while failed and received.content.get("stop_on_error", True) and self._sockets.shell.poll(0):
            if each := self._sockets.receive(self._sockets.shell):
                queued.append(each)
        return queued

    def _relay(self, request: Request) -> RequestResult:
        if request.kind == "execute_request":
            request.sealed = self._session.config.trust_of(request.code)
            if not request.content.get("silent"):
                content = {"code": request.code, "execution_count": self._session.count}
                self.publish(Output("execute_input", content, request.id))
            if request.is_cell:
                self._show_notice(self._notice, request)
                self._notice = None
                self._index_cells(request)
        outputs = self._session.outputs
        try:
            return self._session.ask(request)
        except SetupError as error:
            outputs.begin(request.id, 0)
            shown = outputs.fail(wording.refusal(str(error)))
            return RequestResult({"status": "error", "execution_count": request.count, **shown})

    def _index_cells(self, request: Request) -> None:
        """The kernel may not read the notebook file, so it is told here which cells `run_cell` can refer to."""
        self._cells.add(request.code, self._session.count, request.metadata)
        self._may_run_cells |= cell_index.FUNCTION in request.code
        if self._may_run_cells:
            request.metadata = request.metadata | {cell_index.METADATA_KEY: self._cells.index()}
            request.metadata[cell_index.EDITED_KEY] = list(self._cells.edited)

    def _relay_for_debugger(self, pending: Pending) -> None:
        """Runs a debugger request between cells. Output is hidden, or JupyterLab would request variables forever."""
        request = Request("debug_request", dict(pending.request.content))
        self._hidden_request = request.id
        try:
            result = self._session.ask(request)
        except SetupError as error:
            result = RequestResult({"message": str(error)})
        finally:
            self._hidden_request = None
        if result.ending is Ending.KILLED and result.stop:
            self._session.outputs.card(result.stop)
        pending.finish(result.reply)

    def _show_notice(self, notice: Violation | None, request: Request) -> None:
        if notice:
            self.publish(Output("display_data", {"data": as_notice(notice), "metadata": {}}, request.id))

    def _answer_here(self, received: Received) -> None:
        content: dict[str, object] = {"status": "ok"}
        with self._sockets.busy_with(received):
            if received.kind == "kernel_info_request":
                content |= self._info
            elif received.kind == "interrupt_request":
                self.interrupts += 1
            elif received.kind == "shutdown_request":
                content["restart"] = bool(received.content.get("restart"))
                self._sockets.publish(Output("shutdown_reply", content, received.id), received)
            else:
                content = error_reply("NotImplementedError", f"this kernel has no {received.kind}")
            if received.kind.endswith("_request"):
                self._sockets.reply(received, content)
        if received.kind == "shutdown_request":
            sys.exit()

    def _on_control(self) -> None:
        received = self._sockets.receive(self._sockets.control)
        if received and received.kind == "debug_request":
            self.debugger.take(received.content, partial(self._reply_to_debugger, received))
        elif received:
            self._answer_here(received)

    def _reply_to_debugger(self, received: Received, content: Mapping[str, object]) -> None:
        with self._sockets.busy_with(received):
            with suppress_and_log((ValueError, RecursionError), "The debugger's answer cannot be written as JSON"):
                self._sockets.reply(received, content)
                return
            self._sockets.reply(received, DebugRequest(received.content).response(failure("unreadable")))

    def _publish_debug_event(self, content: Mapping[str, object]) -> None:
        self._sockets.publish(Output("debug_event", content, ""), None)

    def _on_stdin(self) -> None:
        if received := self._sockets.receive(self._sockets.stdin):
            self.answer = str(received.content.get("value", ""))

    def _on_server_gone(self) -> None:
        if not self._is_closing:  # the student's open files are being written out
            sys.exit()

    def listeners(self) -> Mapping[object, Callable[[], None]]:
        return {
            self._sockets.control: self._on_control,
            self._sockets.stdin: self._on_stdin,
            self._signals.fileno(): self._signals.drain,
            **dict.fromkeys(self._parent_descriptors, self._on_server_gone),
        }

    def publish(self, output: Output) -> None:
        if output.parent != self._hidden_request or output.kind.startswith("comm_"):
            self._sockets.publish(output, self._parents.get(output.parent, self._current))

    def ask_person(self, prompt: str, password: bool) -> None:
        self.answer = None
        if self._current:
            self._sockets.ask_for_input(self._current, prompt, password)


def main(start: StartupSettings, fork_server: ForkServerProcess | None) -> None:
    if start.debug:
        show_log()
    use_language(start.config.language)
    starter = launcher(start.room, fork_server)
    try:
        if os.environ.get("NBGRADER_EXECUTION") == "autograde" and start.room:
            require_room(starter.room)
        mode = RunMode(unattended="NBGRADER_EXECUTION" in os.environ)
        Server(start.connection_file, start.config, starter, mode).serve()
    except SetupError as error:
        raise SystemExit(f"Ares: {error}") from None
    finally:
        starter.close()
