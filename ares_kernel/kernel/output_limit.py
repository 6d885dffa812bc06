"""The output limit under `%load_ext ares`, where no supervisor holds it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ares_kernel.violations.record import MIME

COUNTED = ("stream", "display_data", "update_display_data", "execute_result", "comm_open", "comm_msg")


class OutputLimit:
    def __init__(self, most: int, on_exceeded: Callable[[], None]) -> None:
        self._left, self._on_exceeded = most, on_exceeded

    def reset(self, most: int) -> None:
        self._left = most

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """For Ares's own words, which must get through after a flood."""
        sys.stdout.flush()
        left, self._left = self._left, sys.maxsize
        try:
            yield
        finally:
            self._left = left

    def was_exceeded(self) -> bool:
        """A stream's last text is counted only when it is sent."""
        for stream in (sys.stdout, sys.stderr):
            if type(stream).__module__.startswith("ipykernel"):  # and none that a cell has put there
                stream.flush()
        return self._left < 0

    def spend(self, size: int) -> int:
        """How much of `size` still fits."""
        left, self._left = self._left, self._left - size
        if 0 <= left < size:
            self._on_exceeded()
        return max(0, min(size, left))

    def cut(self, text: str) -> str:
        data = text.encode(errors="replace")
        fits = self.spend(len(data))
        return text if fits == len(data) else data[:fits].decode(errors="ignore")

    def apply_to_session(self, session: Any) -> None:
        send = session.send

        def limited(stream: Any, message: Any, content: Any = None, *args: Any, **options: Any) -> Any:
            whole = isinstance(message, dict)
            kind, body = (message["header"]["msg_type"], message["content"]) if whole else (message, content)
            if kind == "stream":
                body["text"] = self.cut(body["text"])
                if not body["text"]:
                    return None
            elif kind in COUNTED and MIME not in (body.get("data") or ()):
                size = len(session.pack(body)) + sum(memoryview(b).nbytes for b in options.get("buffers") or ())
                if self.spend(size) < size:
                    return None
            return send(stream, message, content, *args, **options)

        session.send = limited

    def apply_to_terminal(self, is_cell: Callable[[], bool]) -> None:
        for stream in (sys.stdout, sys.stderr):

            def write(text: str, real: Callable[[str], int] = stream.write) -> int:
                real(self.cut(text) if is_cell() and isinstance(text, str) else text)
                return len(text)

            stream.write = write  # type: ignore[method-assign]
