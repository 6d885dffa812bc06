"""All that a kernel shows passes here: it is checked, counted against the limit, and text is joined."""

import json
import time
from collections.abc import Callable, Sequence
from typing import Any

from ares_kernel.violations.errors import error_content, error_for
from ares_kernel.violations.record import MIME, Violation
from ares_kernel.violations.render import as_bundle

Publish = Callable[[str, dict[str, Any], dict[str, Any], Sequence[bytes], str], None]  # the last is the parent's id

_BUNDLE: dict[str, type] = {"data": dict, "metadata": dict}
SHAPES: dict[str, dict[str, type]] = {
    "display_data": _BUNDLE,
    "update_display_data": _BUNDLE,
    "execute_result": _BUNDLE,
    "stream": {"name": str, "text": str},
    "error": {"ename": str, "evalue": str, "traceback": list},
    "clear_output": {},
    **{kind: {"comm_id": str} for kind in ("comm_open", "comm_msg", "comm_close")},
}
RESERVE = 200_000  # for cards and errors, which must get through after a flood
_HOLD_SECONDS = 0.2
_MOST_REMEMBERED = 200


def parse(data: bytes) -> dict[str, Any]:
    """An object from inside the room."""
    try:
        value = json.loads(data.decode(errors="replace"), parse_constant=lambda name: None)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


class Outputs:
    def __init__(self, publish: Publish) -> None:
        self.muted = False
        self.cards: dict[str, str] = {}  # for `%ares violations`
        self._publish = publish
        self._held: dict[tuple[str, str], list[str]] = {}  # by stream and parent
        self._held_since = 0.0
        self.begin("", 0)

    def begin(self, parent: str, most: int) -> None:
        self.flush()
        self.parent, self.left, self._reserve = parent, most, RESERVE

    def write(self, name: str, parent: str, data: bytes) -> None:
        fits = max(self.left, 0)
        self.left -= len(data)
        if fits and data:
            self._held_since = self._held_since if self._held else time.monotonic()
            self._held.setdefault((name, parent or self.parent), []).append(data[:fits].decode(errors="ignore"))

    def flush(self, name: str | None = None) -> None:
        for key in sorted((key for key in self._held if name in (None, key[0])), reverse=True):  # stdout first
            self._send("stream", {"name": key[0], "text": "".join(self._held.pop(key))}, parent=key[1])

    def take_held(self) -> str:
        held, self._held = self._held, {}
        return "".join(text for texts in held.values() for text in texts)

    def tick(self, now: float) -> None:
        if self._held and now - self._held_since > _HOLD_SECONDS:
            self.flush()

    def relay(self, kind: str, parent: str, body: bytes, metadata: bytes, *buffers: bytes) -> None:
        content, size = parse(body), len(body) + len(metadata) + sum(map(len, buffers))
        if kind not in SHAPES or not all(isinstance(content.get(key), wanted) for key, wanted in SHAPES[kind].items()):
            self.left -= size
            return
        if kind == "error" and size > max(self.left, self._reserve):
            content, size = error_content(content["ename"][:100], content["evalue"][:1000]), 2500
        if (kind == "error" or (kind.endswith("display_data") and MIME in content["data"])) and size <= self._reserve:
            self._reserve -= size
        else:
            self.left -= size
            if self.left < 0:
                return
        self.flush()
        self._send(kind, content, parse(metadata), buffers, parent)

    def card(self, violation: Violation) -> None:
        self.flush()
        self._send("display_data", {"data": as_bundle(violation), "metadata": {}, "transient": {}})

    def fail(self, violation: Violation) -> dict[str, Any]:
        """Ends a cell in the kernel's place."""
        self.card(violation)
        text = violation.target if violation.kind == "PolicyError" else str(error_for(violation))
        self._send("error", content := error_content(violation.kind, text))
        return content

    def _remember(self, key: str, text: str) -> None:
        self.cards[key[:100]] = text[:4000]
        if len(self.cards) > _MOST_REMEMBERED:
            del self.cards[next(iter(self.cards))]

    def _send(
        self, kind: str, content: dict[str, Any], metadata: Any = None, buffers: Any = (), parent: str = ""
    ) -> None:
        if not self.muted:
            if kind.endswith("display_data") and MIME in content["data"]:
                self._remember(str(content.get("transient") or time.time_ns()), str(content["data"].get("text/plain")))
            self._publish(kind, content, metadata or {}, buffers, parent or self.parent)
