"""Folds a cell's long output into its head, a count and its tail, so that the page stays usable.

The head is sent as it arrives. Later text goes into a gap, which keeps only its last lines. A note replaces the gap on
the page, and shows the count and the newest lines while the cell runs. The gap's tail is sent when the cell ends, or
before any output that is not text. The card of a stopped cell would still be thousands of lines down, so the cell's
output is first redrawn with a short head.

Folding changes only what is shown: the code never notices, and the output limit counts all of the output. The
rate of messages is limited here too.
"""

import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ares_kernel.violations import wording
from ares_kernel.violations.record import MIME, as_notice, is_card

Content = Mapping[str, object]

KINDS = ("stream", "display_data", "update_display_data", "execute_result", "error", "clear_output")
LINE_WIDTH = 100  # this many characters count as one line
_TEXT_TYPES = ("text/", "application/json")


@dataclass(frozen=True)
class OutputMessage:
    """A Jupyter message of one of the `KINDS`."""

    kind: str
    content: Content
    parent: str  # the id of its request
    send: Callable[[str, Content], object]  # sends any message for that request

    @property
    def data(self) -> Content:
        return _mapping(self.content.get("data"))

    @property
    def display_id(self) -> str:
        return str(_mapping(self.content.get("transient")).get("display_id") or "")

    @property
    def stream(self) -> str | None:
        return str(self.content["name"]) if self.kind == "stream" else None

    @property
    def text(self) -> str:
        return str(self.content["text"] if self.kind == "stream" else self.data.get("text/plain", ""))

    @property
    def lines(self) -> int:
        return self.text.count("\n") + (self.kind != "stream")

    @property
    def is_text(self) -> bool:
        """Whether this is foldable text. Pictures, widgets, cards and displays that will be updated are not."""
        if self.kind != "display_data":
            return self.kind == "stream"
        return not (is_card(self.data) or self.display_id) and all(name.startswith(_TEXT_TYPES) for name in self.data)

    @property
    def is_picture(self) -> bool:
        """Widgets count too, but a violation's card does not."""
        return self.kind == "display_data" and not self.is_text and MIME not in self.data

    @property
    def is_stop(self) -> bool:
        kind = _mapping(self.data.get(MIME)).get("kind")
        return self.kind == "display_data" and kind in ("CellTimeout", "LimitExceeded", "CellCrashed")

    def continues(self, earlier: "OutputMessage") -> bool:
        return self.kind == "stream" and (self.stream, self.parent) == (earlier.stream, earlier.parent)

    def with_text(self, text: str) -> "OutputMessage":
        if self.kind == "stream":
            return replace(self, content={**self.content, "text": text})
        return replace(self, content={**self.content, "data": {**self.data, "text/plain": text}})


Sink = Callable[[OutputMessage], None]


def _mapping(value: object) -> Content:
    """Returns the value if it is a dictionary, or else an empty one, because a cell can send any type."""
    return value if isinstance(value, dict) else {}


def first_lines(text: str, lines: int, characters: int) -> str:
    text = text[: max(characters, 0)]
    pieces = text.split("\n", max(lines, 0))
    return text[: len(text) - len(pieces[-1])] if len(pieces) > lines else text


def last_lines(text: str, lines: int) -> str:
    text = text[-lines * LINE_WIDTH :]
    return "\n".join(text.split("\n")[-lines - text.endswith("\n") :])


def lasting_characters(text: str) -> int:
    """Counts the characters that stay on the page. A progress bar overwrites itself, so it does not count."""
    if "\r" not in text:
        return len(text)
    return sum(len(line) for line in text.replace("\r\n", "\n").split("\n") if "\r" not in line)


def without_overwritten(text: str) -> str:
    """Removes the states of a progress bar that later ones overwrite. The result looks the same."""
    return "\n".join(map(_line_without_overwritten, text.split("\n"))) if "\r" in text else text


def _line_without_overwritten(line: str) -> str:
    first, *states = line.split("\r")
    kept: list[str] = []
    for state in reversed(states):
        if not kept or len(state) > len(kept[-1]):
            kept.append(state)
    return "\r".join([first, *reversed(kept)])


# Limits the message rate. Above 1,000 a second, Jupyter Server drops messages, including cards and results.

BURST = 1000  # messages that are sent without delay
_PER_SECOND = 100  # the rate after the burst
_WAIT_SECONDS = 0.1
_LONG_TEXT = 10_000  # characters


class RateLimiter:
    """Delays messages after a burst. Delayed text is joined, and frames that were already cleared are skipped."""

    def __init__(self) -> None:
        self._allowance: float = BURST
        self._last_sent = time.monotonic()
        self._waiting: list[OutputMessage] = []

    @property
    def needs_tick(self) -> bool:
        return bool(self._waiting)

    def add(self, message: OutputMessage) -> None:
        if message.kind == "clear_output":
            self._skip_cleared()
        if self._waiting and message.continues(self._waiting[-1]):
            message = message.with_text(self._waiting.pop().text + message.text)
        self._waiting.append(message)
        if self._allowance >= 1:
            self.flush()

    def tick(self, now: float) -> None:
        if now - self._last_sent > _WAIT_SECONDS:
            self.flush()

    def flush(self) -> None:
        now = time.monotonic()
        waiting = self._waiting
        self._waiting = []
        self._allowance = max(min(self._allowance + (now - self._last_sent) * _PER_SECOND, BURST) - len(waiting), 0)
        self._last_sent = now
        for message in waiting:
            is_long = message.kind == "stream" and len(message.text) > _LONG_TEXT
            content = message.with_text(without_overwritten(message.text)).content if is_long else message.content
            message.send(message.kind, content)

    def _skip_cleared(self) -> None:
        """Drops cleared frames except the newest, which `clear_output(wait=True)` shows until more output follows."""
        clears = [index for index, message in enumerate(self._waiting) if message.kind == "clear_output"]
        if clears and clears[-1] < len(self._waiting) - 1:
            cleared = self._waiting[: clears[-1]]
            self._waiting[: clears[-1]] = [each for each in cleared if not each.is_text and each.kind != "clear_output"]


HEAD_LINES = 5000
TAIL_LINES = 200
FEW_LINES = 10  # in the note, and around a picture or a card
MAX_PICTURES = 1000  # and widgets; further ones fold as text does
_LINES_PER_OUTPUT = 5  # a separate output costs the browser more than a line
_MAX_REDRAWN = 20  # pictures; JupyterLab hides all past the fiftieth output, and so would hide the card
_NOTE_SECONDS = 0.5


class Head:
    """The space that a cell's first text may fill."""

    def __init__(self, lines: int) -> None:
        self._lines = lines
        self._characters = lines * LINE_WIDTH
        self._last: OutputMessage | None = None

    def add(self, message: OutputMessage, show: Sink, hide: Sink) -> None:
        """Shows the part that fits, and hides the rest. Once there has been a rest, nothing more fits."""
        if self._lines <= 0:
            return hide(message)
        if self._last and not message.continues(self._last):
            self._lines = max(self._lines - _LINES_PER_OUTPUT, 1)
        self._last = message
        characters = lasting_characters(message.text)
        if message.lines < self._lines and characters <= self._characters:
            self._lines -= message.lines
            self._characters -= characters
            return show(message)
        lines = self._lines
        self._lines = 0
        if not message.stream:
            return hide(message)
        text = without_overwritten(message.text)
        if part := first_lines(text, lines, self._characters):
            show(message.with_text(part))
        if rest := text[len(part) :]:
            hide(message.with_text(rest))
        return None


class Gap:
    """One stretch of folded text, and the note that is shown in its place."""

    def __init__(self, first: OutputMessage, send: Sink) -> None:
        self.lines = 0  # the number of lines that have not been sent
        self.characters = 0
        self.note_id = uuid.uuid4().hex
        self._first = first
        self._send = send
        self._tail: deque[OutputMessage] = deque(maxlen=TAIL_LINES)
        self._stderr: OutputMessage | None = None  # the first lines that were written to stderr
        self._noted: int | None = None  # the character count that the note currently shows

    @property
    def is_note_outdated(self) -> bool:
        return self._noted != self.characters

    def add(self, message: OutputMessage) -> None:
        self.lines += message.lines
        self.characters += len(message.text)
        if message.stream == "stderr" and self._stderr is None:
            self._stderr = message.with_text(first_lines(message.text, FEW_LINES, FEW_LINES * LINE_WIDTH))
        if self._tail and message.continues(self._tail[-1]):
            message = message.with_text(self._tail.pop().text + message.text)
        if message.stream and len(message.text) > 2 * TAIL_LINES * LINE_WIDTH:
            message = message.with_text(last_lines(without_overwritten(message.text), TAIL_LINES))
        self._tail.append(message)

    def show_progress(self) -> None:
        if self.is_note_outdated:
            newest = "".join(each.text if each.stream else f"{each.text}\n" for each in self._last(FEW_LINES))
            lines = last_lines(without_overwritten(newest), FEW_LINES).rstrip("\n").split("\n")
            states = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
            self._note(as_notice(wording.folding(self.lines, self.characters, states)))

    def close(self, lines: int) -> None:
        """Sends the final version of the note, and a tail of `lines` lines."""
        tail = self._last(lines)
        if self._stderr and all(each.stream != "stderr" for each in tail):
            tail.insert(0, self._stderr)  # a warning is worth seeing, and it decides a grade
        self.lines -= sum(each.lines for each in tail)
        self.characters -= sum(len(each.text) for each in tail)
        if self.lines > 0 or self.characters > 0:
            self._note(as_notice(wording.folded(self.lines, self.characters)))
        elif self._noted is not None:
            self._note({"text/plain": ""})
        for message in tail:
            self._send(message)

    def _last(self, lines: int) -> list[OutputMessage]:
        tail: list[OutputMessage] = []
        for message in reversed(self._tail):
            if lines <= 0:
                break
            text = last_lines(without_overwritten(message.text), lines)
            tail.append(message.with_text(text) if text != message.text else message)
            lines -= max(tail[-1].lines, len(text) // LINE_WIDTH, 1)
        return tail[::-1]

    def _note(self, data: dict[str, object]) -> None:
        kind = "display_data" if self._noted is None else "update_display_data"
        self._noted = self.characters
        content = {"data": data, "metadata": {}, "transient": {"display_id": self.note_id}}
        self._send(replace(self._first, kind=kind, content=content))


@dataclass
class Area:
    """What has been sent to the cell's own output area, or to an Output widget, since it was last cleared."""

    messages: list[OutputMessage] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)


class Fold:
    """Folds the output of one request. It must be called from one thread at a time."""

    def __init__(self, may_redraw: bool = True) -> None:
        self._may_redraw = may_redraw
        self._rate_limiter = RateLimiter()
        self._next_note = 0.0
        self._captors = [""]  # the cell, and then the ids of the Output widgets that are capturing its output
        self._areas: defaultdict[str, Area] = defaultdict(Area)
        self._begin_page()

    @property
    def _area(self) -> Area:
        """The area that receives output now. A `clear_output`, and therefore a redraw, affects only this one."""
        return self._areas[self._captors[-1]]

    def _begin_page(self) -> None:
        self._head = Head(HEAD_LINES)
        self._gap: Gap | None = None
        self._pictures = 0
        self._areas.pop(self._captors[-1], None)

    def show(self, message: OutputMessage) -> None:
        message = _shortened(message)
        if message.is_picture:
            self._pictures += 1
            if self._pictures > MAX_PICTURES:
                self._hide(message)
                return
        if message.is_text:
            self._head.add(message, self._send, self._hide)
            return
        if message.kind != "update_display_data":
            self._close_gap(TAIL_LINES if message.kind in ("execute_result", "error") else FEW_LINES)
        if message.is_stop and self._area.gaps and self._may_redraw:
            self._redraw(message)
        self._send(message)
        if message.kind == "clear_output":
            self._begin_page()

    def before_widget_message(self, content: object) -> None:
        """Sends pending output first, because an Output widget captures the cell's output while its `msg_id` is set."""
        match content:
            case {"comm_id": str(widget), "data": {"state": {"msg_id": request}}} if widget:
                self._close_gap(FEW_LINES)
                self._rate_limiter.flush()
                self._captors = [each for each in self._captors if each != widget] + ([widget] if request else [])

    @property
    def needs_tick(self) -> bool:
        return (self._gap is not None and self._gap.is_note_outdated) or self._rate_limiter.needs_tick

    def tick(self, now: float) -> None:
        if self._gap and now >= self._next_note:
            self._next_note = now + _NOTE_SECONDS
            self._gap.show_progress()
        self._rate_limiter.tick(now)

    def flush(self) -> None:
        """Sends all pending output. Call it at the end of a cell, and before asking the user for input."""
        self._close_gap(TAIL_LINES)
        self._rate_limiter.flush()

    def _send(self, message: OutputMessage) -> None:
        self._area.messages.append(message)
        self._rate_limiter.add(message)

    def _hide(self, message: OutputMessage) -> None:
        if self._gap is None:
            self._gap = Gap(message, self._send)
            self._area.gaps.append(self._gap)
        self._gap.add(message)

    def _close_gap(self, lines: int) -> None:
        if gap := self._gap:
            self._gap = None
            gap.close(lines)

    def _redraw(self, stop: OutputMessage) -> None:
        """Redraws the output as a short head, the outputs that are not text, one note and a short tail."""
        notes = {gap.note_id for gap in self._area.gaps}
        page = [each for each in self._area.messages if each.parent == stop.parent and each.display_id not in notes]
        gap = Gap(stop, self._send)
        gap.lines = sum(each.lines for each in self._area.gaps)
        gap.characters = sum(each.characters for each in self._area.gaps)
        self._rate_limiter.add(replace(stop, kind="clear_output", content={"wait": True}))
        self._begin_page()
        head = Head(FEW_LINES)
        newest = {each.display_id: each for each in page if each.kind == "update_display_data"}
        pictures = 0
        for message in page:
            pictures += message.is_picture
            if message.is_text:
                head.add(message, self._send, gap.add)
            elif message.is_picture and pictures > _MAX_REDRAWN:
                gap.add(message)
            elif message.kind != "update_display_data" or message is newest[message.display_id]:
                self._send(message)
        gap.close(FEW_LINES)


def _shortened(message: OutputMessage) -> OutputMessage:
    """Folds the text of a single value that is too long by itself."""
    text = message.text
    if message.stream or (message.lines <= HEAD_LINES and len(text) <= HEAD_LINES * LINE_WIDTH):
        return message
    head = first_lines(text, TAIL_LINES, TAIL_LINES * LINE_WIDTH)
    tail = last_lines(text, TAIL_LINES)
    middle = text[len(head) : len(text) - len(tail)]
    note = wording.folded(middle.count("\n"), len(middle))
    return message.with_text(f"{head}\n[{note.summary}]\n{tail}")
