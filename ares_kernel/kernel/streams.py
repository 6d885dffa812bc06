"""A kernel's stdout and stderr. Each write leaves at once, so a crash loses none; the supervisor joins them."""

import io
import os
from collections.abc import Callable

from ares_kernel.kernel.link import Link

_PIECE = 2**14  # characters, so that a flood is cut at the limit and not dropped whole


class Stream(io.TextIOBase):
    encoding = "UTF-8"

    def __init__(self, name: str, link: Link, parent: Callable[[], bytes]) -> None:
        self.name, self._link, self._parent = name, link, parent
        self._unflushed, self._line = False, b""

    def write(self, string: str) -> int:
        if not isinstance(string, str):
            raise TypeError(f"write() argument must be str, not {type(string)}")
        for start in range(0, len(string), _PIECE):
            data = string[start : start + _PIECE].encode(errors="replace")
            if self._link.is_inherited:
                self._line += data  # whole lines, so that two workers do not cut into each other's
                if data.endswith(b"\n") or len(self._line) > _PIECE:
                    self.flush()
            else:
                self._unflushed = True
                self._link.send("write", self.name.encode(), self._parent(), data)
        return len(string)

    def flush(self) -> None:
        line, self._line = self._line, b""
        if line:
            os.write(self.fileno(), line)
        if self._unflushed:
            self._unflushed = False
            self._link.send("flush", self.name.encode())

    def close(self) -> None:
        """Later cells still need it."""

    def fileno(self) -> int:
        return 1 if self.name == "stdout" else 2

    def writable(self) -> bool:
        return True
