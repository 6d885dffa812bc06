"""Validates a kernel's output, counts it against the limit, merges stream text and folds long output."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from ares_kernel.kernel.output.folding import KINDS, Content, Fold, OutputMessage
from ares_kernel.kernel.output.limit import OutputBudget
from ares_kernel.protocol.messages import Publish
from ares_kernel.supervisor.frontend import Output
from ares_kernel.violations.errors import error_content, error_line
from ares_kernel.violations.record import MIME, Violation, as_bundle, as_notice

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
_STOP_ERRORS = ("CellTimeout", "LimitExceeded", "CellCrashed")
_HOLD_SECONDS = 0.2
_MAX_REMEMBERED = 200
_MAX_DEPTH = 200  # of JSON, which is later copied, printed and serialised by recursive functions


def parse(data: bytes) -> dict[str, object]:
    """Parses untrusted JSON. Returns an empty dict for anything that is not a JSON object of limited depth."""
    try:
        value = json.loads(data.decode(errors="replace"), parse_constant=lambda name: None)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) and not _is_too_deep(value) else {}


def _is_too_deep(document: dict[str, object]) -> bool:
    level: list[dict[str, object] | list[object]] = [document]
    for _ in range(_MAX_DEPTH):
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for group in groups for item in group if isinstance(item, (dict, list))]
        if not level:
            return False
    return True


def card_in(output: Output) -> Mapping[str, object] | None:
    """Returns the MIME bundle of an output that claims to be a card."""
    data = output.content.get("data")
    return data if output.kind.endswith("display_data") and isinstance(data, dict) and MIME in data else None


class Outputs:
    """The output pipeline of one session. It is used on the supervisor's thread."""

    def __init__(self, publish: Callable[[Output], None], is_lenient: bool) -> None:
        self.is_lenient = is_lenient
        self.muted = False
        self.muted_until: str | None = None  # a statement key; earlier output was shown by a previous attempt
        self.cards: dict[str, str] = {}  # for `%ares violations`
        self.with_widgets: set[str] = set()  # the ids of the requests that have opened a comm
        self.parent = ""
        self.budget = OutputBudget(0)
        self.late_errors: list[Output] = []  # held back until the cell is known not to continue
        self._reserve = RESERVE
        self._publish = publish
        self._held: dict[tuple[str, str], list[str]] = {}  # by stream and parent
        self._held_since = 0.0
        self._fold = Fold()

    @property
    def is_flooded(self) -> bool:
        """Whether the cell must be stopped for exceeding the output limit."""
        return self.budget.is_exceeded and not self.is_lenient

    @property
    def needs_tick(self) -> bool:
        return bool(self._held) or self._fold.needs_tick

    @contextlib.contextmanager
    def silence(self) -> Iterator[None]:
        self.flush()
        was_muted = self.muted
        self.muted = True
        try:
            yield
        finally:
            self.flush()
            self.muted = was_muted

    def begin(self, parent: str, most: int) -> None:
        self.flush()
        self.parent = parent
        self.budget = OutputBudget(most)
        self._reserve = RESERVE
        self._fold = Fold(may_redraw=not self.is_lenient)

    def write(self, name: str, parent: str, data: bytes) -> None:
        if text := self.budget.take_text(name, data):
            if not self._held:
                self._held_since = time.monotonic()
            self._held.setdefault((name, parent or self.parent), []).append(text)

    def flush(self, name: str | None = None) -> None:
        """Sends the buffered text of one stream. Without a name, sends everything, including folded output."""
        self._pass_on_text(name)
        if name is None:
            self._fold.flush()

    def _pass_on_text(self, name: str | None = None) -> None:
        for stream, parent in sorted(self._held, reverse=True):  # stdout first
            if name in (None, stream):
                text = "".join(self._held.pop((stream, parent)))
                self._send(Output("stream", {"name": stream, "text": text}, parent))

    def tick(self, now: float) -> None:
        if self._held and now - self._held_since > _HOLD_SECONDS:
            self._pass_on_text()
        self._fold.tick(now)

    def take_held(self) -> str:
        text = "".join(text for texts in self._held.values() for text in texts)
        self._held = {}
        return text

    def relay(self, message: Publish) -> None:
        content: Mapping[str, object] = parse(message.content)
        size = len(message.content) + len(message.metadata) + sum(map(len, message.buffers))
        shape = SHAPES.get(message.kind)
        if shape is None or not all(isinstance(content.get(key), wanted) for key, wanted in shape.items()):
            self.budget.take(size)
            return
        if message.kind == "error" and size > max(self.budget.left, self._reserve):
            content = error_content(str(content["ename"])[:100], str(content["evalue"])[:1000])
            size = 2500
        output = Output(message.kind, content, message.parent or self.parent, parse(message.metadata), message.buffers)
        if (message.kind == "error" or card_in(output)) and size <= self._reserve:
            self._reserve -= size
        elif not self.budget.take(size, content.get("data")):
            return
        self._pass_on_text()
        self._send(output)

    def card(self, violation: Violation) -> None:
        self._display(as_bundle(violation))

    def fail(self, violation: Violation) -> Mapping[str, object]:
        """Shows the card and the error on behalf of the kernel. Returns the content of the error message."""
        self.flush()
        self.muted_until = None
        self.card(violation)
        text = error_line(violation)
        content = error_content(violation.kind, text)
        self._send(Output("error", content, self.parent))
        self.flush()
        return content

    def end_flood(self, note: Callable[[int], Violation]) -> None:
        """Shows a notice about the dropped output, followed by the end of that output."""
        self.flush()
        tails = self.budget.tails
        if (dropped := -self.budget.left - sum(map(len, tails.values()))) > 0:
            self._display(as_notice(note(dropped)))
        for name in sorted(tails, reverse=True):
            self._send(Output("stream", {"name": name, "text": tails[name].decode(errors="ignore")}, self.parent))
        self.flush()

    def reach(self, key: str) -> None:
        if key == self.muted_until:
            self.flush()
            self.muted_until = None

    def send_late_errors(self) -> None:
        while self.late_errors:
            self._publish(self.late_errors.pop(0))

    def _display(self, data: Mapping[str, object]) -> None:
        self._pass_on_text()
        self._send(Output("display_data", {"data": data, "metadata": {}, "transient": {}}, self.parent))
        self.flush()

    def _send(self, output: Output) -> None:
        if self.muted or self.muted_until is not None:
            return
        # A stop's error is delayed until the cell is known not to continue. After a flood, errors follow the tail.
        is_late = output.kind == "error" and (output.content["ename"] in _STOP_ERRORS or self.budget.is_exceeded)
        if is_late and self.is_lenient:
            self.late_errors.append(output)
            return
        if card := card_in(output):
            key = str(output.content.get("transient") or time.time_ns())
            self.cards[key[:100]] = str(card.get("text/plain"))[:4000]
            if len(self.cards) > _MAX_REMEMBERED:
                del self.cards[next(iter(self.cards))]
        if output.kind == "comm_open":
            self.with_widgets.add(self.parent)
        if output.kind not in KINDS:
            self._fold.before_widget_message(output.content)
            self._publish(output)
            return

        def send(kind: str, content: Content) -> None:
            self._publish(replace(output, kind=kind, content=content))

        self._fold.show(OutputMessage(output.kind, output.content, output.parent, send))
