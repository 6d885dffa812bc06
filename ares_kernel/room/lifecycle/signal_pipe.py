"""Lets a signal end a `select` or `poll`, which Python would otherwise resume after running the handler."""

import signal
import socket
from collections.abc import Iterable


class SignalPipe:
    """A descriptor that becomes readable when a signal arrives. Only the main thread may create one."""

    def __init__(self, signals: Iterable[int]) -> None:
        """It reacts to `signals`, and to every other signal that has a handler."""
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._descriptor_before = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        self._handlers_before = {number: signal.signal(number, lambda *_args: None) for number in signals}

    def fileno(self) -> int:
        return self._reader.fileno()

    def drain(self) -> None:
        """Call this only when the descriptor is readable."""
        self._reader.recv(4096)

    def close(self) -> None:
        for number, handler in self._handlers_before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        signal.set_wakeup_fd(self._descriptor_before)
        self._reader.close()
        self._writer.close()
