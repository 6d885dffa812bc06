"""The fork server forks kernels, and ends all of them when its supervisor is gone.

It never sees a policy, a notebook or a secret, so a fork carries nothing from one kernel to the next. For many kernels
it is warm: it has imported all that they need. For one interactive kernel it stays small, and the fork imports.

Each message is one packet with a JSON array. Both ends are trusted: a kernel closes its copy of the socket before it
enters its room. The requests and their answers are:

   ["preload", MODULES]   no answer             Later kernels begin with these modules imported.
   ["fork"]               ["forked", PID]       The link, stdout, stderr and the pipe for faults come as descriptors.
   ["end", PID]           ["ended", STATUS]     Ends the process group. A negative status is a signal.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import json
import logging
import os
import pkgutil
import select
import signal
import socket
import sys
import traceback
from collections.abc import Iterable
from typing import NoReturn, Protocol

from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.lifecycle.reaper import Reaper, SignalPipe
from ares_kernel.room.suppression import suppress_and_log

log = logging.getLogger(__name__)

MAX_BYTES = 2**16  # of a packet
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_DESCRIPTORS_OF_A_FORK = 4


def encode(*message: object) -> bytes:
    return json.dumps(message).encode()


class Program(Protocol):
    """The code that a kernel runs. A warm fork server creates it once, and every fork inherits a copy."""

    def after_preload(self) -> None:
        """Called in the fork server after it has imported more modules."""

    def run(self, link: socket.socket, faults: int) -> None:
        """Called in the fork. It must call `enter` before it runs any student code."""


class ForkServer:
    """The main loop of the fork server, which is single-threaded and not confined."""

    def __init__(self, control: socket.socket, program: str, reaper: Reaper) -> None:
        self._control = control
        self._program = program
        self._reaper = reaper
        self._prctl = ctypes.CDLL(None).prctl

    def serve(self) -> None:
        """Returns when the supervisor has closed its end."""
        self._prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a room's orphans become children of this process
        while True:
            self._collect_until_asked()
            packet, descriptors, _, _ = socket.recv_fds(self._control, MAX_BYTES, _DESCRIPTORS_OF_A_FORK)
            if not packet:
                return
            self._handle(packet, descriptors)

    def _collect_until_asked(self) -> None:
        with contextlib.closing(SignalPipe([signal.SIGCHLD])) as signals:  # closed before a fork, so no kernel has it
            while True:
                self._reaper.collect()
                ready, _, _ = select.select([self._control.fileno(), signals.fileno()], [], [])
                if self._control.fileno() in ready:
                    return
                signals.drain()

    def _handle(self, packet: bytes, descriptors: list[int]) -> None:
        match json.loads(packet):
            case ["preload", list(modules)] if all(isinstance(name, str) for name in modules):
                self._preload(modules)
            case ["fork"]:
                self._control.send(encode("forked", self._fork(descriptors)))
            case ["end", int(pid)] if pid > 1:
                self._control.send(encode("ended", self._reaper.end(pid)))
            case _:
                raise ValueError(f"not a request to the fork server: {packet[:100]!r}")

    def _preload(self, modules: Iterable[str]) -> None:
        cores = os.sched_getaffinity(0)
        for name in modules:
            module, *member = name.split(":")
            with suppress_and_log((Exception, SystemExit), "%s cannot be preloaded", name):  # its cell will show why
                __import__(module, fromlist=member)
            # Under OMP_PROC_BIND, OpenMP binds the thread that loads it. Every kernel would begin on that one core.
            os.sched_setaffinity(0, cores)
        _load_program(self._program).after_preload()

    def _fork(self, descriptors: list[int]) -> int:
        sys.path_importer_cache.clear()  # otherwise each kernel would clear it, at a higher cost
        gc.freeze()  # otherwise each kernel's garbage collector would copy every shared page
        pid = os.fork()
        if pid == 0:
            try:
                self._become_kernel(*descriptors)
            except BaseException:
                traceback.print_exc(file=sys.__stderr__)
            os._exit(1)
        os.setpgid(pid, pid)  # no race: the kernel waits for the supervisor, which waits for our reply
        self._reaper.watch(pid)
        for descriptor in descriptors:
            os.close(descriptor)
        return pid

    def _become_kernel(self, link: int, stdout: int, stderr: int, faults: int) -> None:
        self._prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        self._control.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        program = _load_program(self._program)
        gc.enable()
        for descriptor, number in ((stdout, 1), (stderr, 2)):
            os.dup2(descriptor, number)
            os.close(descriptor)
        for descriptor in (link, faults):
            os.set_inheritable(descriptor, False)
        program.run(socket.socket(fileno=link), faults)


@functools.cache
def _load_program(program: str) -> Program:
    # Import now: finding libseccomp can run a program, and no student folder or variable is in place yet.
    with suppress_and_log((RuntimeError, OSError), "No room can be entered, which the supervisor finds too"):
        importlib.import_module("ares_kernel.room.enter")
    made: Program = pkgutil.resolve_name(program)()
    gc.freeze()
    return made


def _warm_up(program: str) -> None:
    from ares_kernel.room import support

    if abi := support.probe().abi:  # with no room, the supervisor asks for nothing
        from ares_kernel.room import seccomp

        for has_workers in (False, True):
            seccomp.program(abi, has_workers)  # cached for every kernel
        _load_program(program)


def start(descriptor: str, root: str, program: str, warmth: str) -> NoReturn:
    """The entry point of the process. `program` names the `Program` factory, as `module:name`."""
    gc.disable()  # until a kernel is built: collecting during the imports would take a tenth of its start-up time
    control = socket.socket(fileno=int(descriptor))
    reaper = Reaper(root, in_rooms=True)
    signal.signal(signal.SIGTERM, lambda *_args: sys.exit())
    try:
        scratch_folders.move_in(os.path.join(root, scratch_folders.OF_FORK_SERVER))
        if warmth == "warm":
            _warm_up(program)
        ForkServer(control, program, reaper).serve()
    except ConnectionError:
        log.debug("The supervisor has gone", exc_info=True)
    finally:
        reaper.close()
    os._exit(0)
