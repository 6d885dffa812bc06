"""The broker's main loop, which passes each waiting system call to its handler."""

import contextlib
import errno
import logging
import os
import select
import signal
import threading
from collections.abc import Callable

from ares_kernel.room import enter
from ares_kernel.room.broker.calls import Syscall, as_int
from ares_kernel.room.broker.file_calls import FileCalls, SharedMemoryCalls
from ares_kernel.room.broker.forks import FORKS, Forks, restart_after_sigchld
from ares_kernel.room.broker.sockets import SocketCalls
from ares_kernel.room.description import RoomDescription
from ares_kernel.room.seccomp import REMOVE_FOLDER, SIGNALS

log = logging.getLogger(__name__)

_MAX_AT_ONCE = 64  # concurrent calls that may block, each on its own thread

# A handler returns an error number, or 0 if the broker made the call itself, or None to let Linux continue it.
Handler = Callable[[Syscall], int | None]


class Broker:
    """Answers the system calls of one room, on a thread of the supervisor."""

    def __init__(
        self, listener: int, group: int, description: RoomDescription, scratch: str, abi: int, blocks: str | None
    ) -> None:
        """`group` is the process group, which nothing in the room can leave. `blocks` is the private /dev/shm."""
        self.forks = Forks(group, description.max_processes, description.max_threads)
        self.has_failed = False
        self._listener = listener
        self._group = group
        self._files = FileCalls(description, scratch)
        self._blocks = SharedMemoryCalls(description, blocks) if blocks else None
        sockets = SocketCalls(description, scratch, abi)
        self._slow: dict[str, Handler] = {"connect": sockets.connect, "bind": sockets.bind}
        self._quick: dict[str, Handler] = {
            **dict.fromkeys(FORKS, self.forks.fork),
            **dict.fromkeys(SIGNALS, self._signal),
            **dict.fromkeys(("chmod", "fchmod", "fchmodat", "utimensat"), self._files.change),
            **dict.fromkeys(("mkdir", "mkdirat"), self._files.make_folder),
            **dict.fromkeys(("rmdir", "unlink", "unlinkat"), self._remove),
            **dict.fromkeys(("open", "openat"), self._blocks.open if self._blocks else _let_through),
            **dict.fromkeys(("link", "linkat"), self._blocks.link if self._blocks else _let_through),
            "sched_setaffinity": lambda call: self._only_inside(as_int(call.arguments[0])),
            "setpriority": lambda call: self._only_inside(as_int(call.arguments[1])),
            "rt_sigaction": restart_after_sigchld,
            "listen": sockets.listen,
            "setsockopt": sockets.options.remember,
        }
        self._free_threads = threading.Semaphore(_MAX_AT_ONCE)
        self._wake, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            os.close(self._stop)
            self._release()
            raise

    def close(self) -> None:
        """The listener stays open. It belongs to the caller."""
        os.close(self._stop)
        self._thread.join()
        self._release()

    def _release(self) -> None:
        os.close(self._wake)
        self._files.close()
        if self._blocks:
            self._blocks.close()

    def _serve(self) -> None:
        try:
            # Calls are made with the room's own rights, even under root. Reading their arguments may need TRACE.
            enter.drop(keep=enter.TRACE)
            self._answer_until_closed()
        except Exception:  # every later call would hang, and the student would be blamed for a timeout
            self.has_failed = True
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._group, signal.SIGKILL)
            log.debug("The broker has failed", exc_info=True)

    def _answer_until_closed(self) -> None:
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        poller.register(self._wake, select.POLLIN)
        while poller.poll() == [(self._listener, select.POLLIN)]:
            try:
                call = Syscall(self._listener)
            except (FileNotFoundError, InterruptedError):
                log.debug("The caller was interrupted", exc_info=True)
            else:
                self._dispatch(call)

    def _dispatch(self, call: Syscall) -> None:
        if call.name in self._quick:
            _answer(call, self._quick[call.name])
        elif self._free_threads.acquire(blocking=False):
            threading.Thread(target=self._answer_slowly, args=[call], daemon=True).start()
        else:
            call.answer(errno.EAGAIN)

    def _answer_slowly(self, call: Syscall) -> None:
        try:
            _answer(call, self._slow[call.name])
        finally:
            self._free_threads.release()

    def _remove(self, call: Syscall) -> int | None:
        if call.name == "rmdir" or (call.name == "unlinkat" and call.arguments[2] & REMOVE_FOLDER):
            return self._files.remove_folder(call)
        return self._blocks.unlink(call) if self._blocks else None

    def _signal(self, call: Syscall) -> int | None:
        """Allows a signal only to the room's own process group or to one of its members."""
        pid = as_int(call.arguments[0])
        return None if pid == -self._group else self._only_inside(pid)

    def _only_inside(self, pid: int) -> int | None:
        """Allows a call only if it targets a process or thread in the room. The id 0 means the caller."""
        if pid == 0:
            return None
        if pid < 0:
            return errno.EPERM
        os.getpgid(pid)  # raises ESRCH if the process has ended
        return None if self.forks.is_inside(pid) else errno.EPERM


def _let_through(call: Syscall) -> None:
    """Lets the call continue, so that Landlock checks it."""


def _answer(call: Syscall, handler: Handler) -> None:
    error: int | None = errno.EACCES  # also the answer if the handler fails unexpectedly
    try:
        error = handler(call)
    except OSError as failure:
        error = failure.errno or errno.EACCES
    except (ValueError, OverflowError):
        log.debug("%s has a bad argument", call.name, exc_info=True)
        error = errno.EINVAL
    except Exception:
        log.debug("The handler of %s has failed", call.name, exc_info=True)
    finally:
        call.answer(error)
    if error:
        log.debug("%s of thread %d failed: %s", call.name, call.thread, os.strerror(error))
