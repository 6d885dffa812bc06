"""Waits on the links and pipes of a session's kernels, and on the front end's sockets."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import zmq

from ares_kernel.language import _
from ares_kernel.protocol.link import Malformed
from ares_kernel.protocol.messages import Untrusted
from ares_kernel.supervisor.process.kernel_process import KernelProcess, LinkClosed
from ares_kernel.violations import stops
from ares_kernel.violations.record import Violation

_MAX_QUEUED = 2**20  # bytes for one kernel; past it, the other is not read from
_STREAMS = ("stdout", "stderr")


class KernelLost(Exception):
    """The kernel must be ended. If `violation` is None, it has exited by itself."""

    def __init__(self, violation: Violation | None, child: KernelProcess | None = None) -> None:
        self.violation = violation
        self.child = child


class KernelPoller:
    """Reads and writes without blocking, on the supervisor's thread."""

    def __init__(
        self,
        children: list[KernelProcess],
        listeners: Mapping[object, Callable[[], None]],
        on_message: Callable[[KernelProcess, Untrusted], None],
        on_text: Callable[[str, bytes], None],
    ) -> None:
        """`on_text` receives a stream name and the bytes written directly to that file descriptor."""
        self._children = children
        self._on_message = on_message
        self._on_text = on_text
        self._poller = zmq.Poller()
        self._readers = dict(listeners)
        for child in children:
            self._readers[child.process.link.fileno()] = partial(self._read_link, child)
            for name in _STREAMS:
                self._readers[child.process.pipes[name].fileno()] = partial(self._read_pipe, child, name)
        for source in self._readers:
            self._poller.register(source, zmq.POLLIN)

    def pump(self, seconds: float, also: object = None) -> Collection[object]:
        """Waits, handles the sources that are ready, and returns them. `also` is an extra socket to wait for."""
        for child in self._children:
            reading = zmq.POLLIN if self._may_read(child) else 0
            writing = zmq.POLLOUT if child.unsent else 0
            self._poller.register(child.process.link.fileno(), reading | writing)
        if also is not None:
            self._poller.register(also, zmq.POLLIN)
        try:
            ready = [source for source, _ in self._poller.poll(int(seconds * 1000))]
        finally:
            if also is not None:
                self._poller.unregister(also)
        for source in ready:
            if source in self._readers:
                self._readers[source]()
        return ready

    def drain(self) -> None:
        """Reads pending stdout and stderr, so that the text is attributed to the current cell."""
        for child in self._children:
            for name in _STREAMS:
                self._read_pipe(child, name)

    def _may_read(self, child: KernelProcess) -> bool:
        """Applies backpressure to a kernel that sends faster than the other one reads."""
        return all(len(other.unsent) < _MAX_QUEUED for other in self._children if other is not child)

    def _read_pipe(self, child: KernelProcess, name: str) -> None:
        descriptor = child.process.pipes[name].fileno()
        if (text := child.read(name)) is not None:
            self._on_text(name, text.encode())
        elif self._readers.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def _read_link(self, child: KernelProcess) -> None:
        if child.unsent:
            child.push()
        if not self._may_read(child):
            return
        try:
            for message in child.messages():
                self._on_message(child, message)
        except LinkClosed:
            raise KernelLost(None, child) from None
        except Malformed as error:
            raise KernelLost(stops.crashed(_("the kernel sent a message that cannot be read")), child) from error
