"""Counts output against the limit, and enforces it in a stock kernel or a terminal, which have no supervisor."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ares_kernel.violations.record import MIME

_COUNTED = ("display_data", "update_display_data", "execute_result", "comm_open", "comm_msg")
_TAIL_BYTES = 10_000  # of each stream
_PICTURE_TYPES = ("image/", "video/", "application/pdf", "application/vnd.plotly", "application/vnd.vega")


class OutputBudget:
    """The amount of output that one request may still produce."""

    def __init__(self, most: int) -> None:
        self.left = most
        self.tails: dict[str, bytes] = {}  # by stream: the last text that did not fit
        self._most = most
        self._pictures = 0  # bytes

    @property
    def is_exceeded(self) -> bool:
        return self.left < 0

    @property
    def used(self) -> int:
        return self._most - self.left

    @property
    def is_mostly_pictures(self) -> bool:
        return 2 * self._pictures > self.used

    def take(self, size: int, bundle: object = None) -> bool:
        """Counts output that cannot be cut, and returns whether it fits. `bundle` is the `data` of a display."""
        if isinstance(bundle, dict) and any(str(name).startswith(_PICTURE_TYPES) for name in bundle):
            self._pictures += size
        self.left -= size
        return not self.is_exceeded

    def take_text(self, stream: str, data: bytes) -> str:
        """Counts stream text, and returns the part that fits."""
        fits = max(self.left, 0)
        self.take(len(data))
        if len(data) > fits:
            self.tails[stream] = (self.tails.get(stream, b"") + data[fits:])[-_TAIL_BYTES:]
        return data[:fits].decode(errors="ignore")

    def exhaust(self) -> None:
        self.left = min(self.left, 0) - 1


class OutputLimit:
    """Counts output from any thread. It counts nothing until `admit` or `apply_to_terminal` is called."""

    def __init__(self, most: int, on_exceeded: Callable[[], None]) -> None:
        self.budget = OutputBudget(most)
        self._on_exceeded = on_exceeded

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Suspends the limit, so that Ares's own messages are shown even after it was exceeded."""
        sys.stdout.flush()
        budget = self.budget
        self.budget = OutputBudget(sys.maxsize)
        try:
            yield
        finally:
            self.budget = budget

    def was_exceeded(self) -> bool:
        """Flushes the streams before checking, because text is counted only when it is sent."""
        for stream in (sys.stdout, sys.stderr):
            if type(stream).__module__.startswith("ipykernel"):  # skip a stream that a cell has installed
                stream.flush()
        return self.budget.is_exceeded

    @contextlib.contextmanager
    def _spending(self) -> Iterator[OutputBudget]:
        budget = self.budget
        was_exceeded = budget.is_exceeded
        yield budget
        if budget.is_exceeded and not was_exceeded:
            self._on_exceeded()

    def _cut(self, stream: str, text: str) -> str:
        with self._spending() as budget:
            return budget.take_text(stream, text.encode(errors="replace"))

    def admit(self, kind: str, content: Any, buffers: Iterable[Any], pack: Callable[[Any], bytes]) -> bool:
        """Counts a Jupyter message and returns whether to send it. A stream's text is cut to fit, in place."""
        if kind == "stream":
            content["text"] = self._cut(content["name"], content["text"])
            return bool(content["text"])
        if kind not in _COUNTED or MIME in (content.get("data") or ()):
            return True
        size = len(pack(content)) + sum(memoryview(buffer).nbytes for buffer in buffers)
        with self._spending() as budget:
            return budget.take(size, content.get("data"))

    def apply_to_terminal(self, is_cell: Callable[[], bool]) -> None:
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)

            def write(text: str, name: str = name, real: Callable[[str], int] = stream.write) -> int:
                real(self._cut(name, text) if is_cell() and isinstance(text, str) else text)
                return len(text)

            stream.write = write
