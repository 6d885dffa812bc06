"""Folds a cell's long output into its head, a count and its tail, so that the page stays usable.

The head goes out as it comes. Later text falls into a gap, which keeps only its last lines. A note stands for the gap,
and shows the count and the newest lines while the cell runs. The gap's tail goes out when the cell ends, or before
anything that is no text. A stop's card would still lie thousands of lines down, so before it the cell is drawn again
with a short head.

This changes only what is shown: the code never notices, and the output limit counts all of it.
"""

import uuid
from collections import deque
from collections.abc import Callable

from ares_kernel.kernel.output.message import (
    LINE_WIDTH,
    OutputMessage,
    first_lines,
    last_lines,
    lasting_characters,
    without_overwritten,
)
from ares_kernel.kernel.output.rate_limit import RateLimiter
from ares_kernel.violations import wording
from ares_kernel.violations.render import as_notice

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

    def split(self, shown: OutputMessage) -> tuple[OutputMessage | None, OutputMessage | None]:
        """The part that fits, and the rest. Once there is a rest, nothing more fits."""
        if self._lines <= 0:
            return None, shown
        if self._last and not shown.continues(self._last):
            self._lines = max(self._lines - _LINES_PER_OUTPUT, 1)
        self._last = shown
        characters = lasting_characters(shown.text)
        if shown.lines < self._lines and characters <= self._characters:
            self._lines -= shown.lines
            self._characters -= characters
            return shown, None
        lines = self._lines
        self._lines = 0
        if not shown.stream:
            return None, shown
        text = without_overwritten(shown.text)
        part = first_lines(text, lines, self._characters)
        rest = text[len(part) :]
        return shown.with_text(part) if part else None, shown.with_text(rest) if rest else None


class Gap:
    """One stretch of folded text, and the note that stands for it."""

    def __init__(self, first: OutputMessage, send: Callable[[OutputMessage], None]) -> None:
        self.lines = 0  # of all that has not gone out
        self.characters = 0
        self.note_id = uuid.uuid4().hex
        self._first = first
        self._send = send
        self._tail: deque[OutputMessage] = deque(maxlen=TAIL_LINES)
        self._stderr: OutputMessage | None = None  # its first lines
        self._noted: int | None = None  # the characters that the note tells of

    @property
    def has_news(self) -> bool:
        return self._noted != self.characters

    def add(self, shown: OutputMessage) -> None:
        self.lines += shown.lines
        self.characters += len(shown.text)
        if shown.stream == "stderr" and self._stderr is None:
            self._stderr = shown.with_text(first_lines(shown.text, FEW_LINES, FEW_LINES * LINE_WIDTH))
        if self._tail and shown.continues(self._tail[-1]):
            shown = shown.with_text(self._tail.pop().text + shown.text)
        if shown.stream and len(shown.text) > 2 * TAIL_LINES * LINE_WIDTH:
            shown = shown.with_text(last_lines(without_overwritten(shown.text), TAIL_LINES))
        self._tail.append(shown)

    def show_progress(self) -> None:
        if self.has_news:
            newest = "".join(each.text if each.stream else f"{each.text}\n" for each in self._last(FEW_LINES))
            lines = last_lines(without_overwritten(newest), FEW_LINES).rstrip("\n").split("\n")
            states = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
            self._note(dict(as_notice(wording.folding(self.lines, self.characters, states))))

    def close(self, lines: int) -> None:
        """Sends the note in its last form, and a tail of so many lines."""
        tail = self._last(lines)
        if self._stderr and all(each.stream != "stderr" for each in tail):
            tail.insert(0, self._stderr)  # a warning is worth seeing, and it decides a grade
        self.lines -= sum(each.lines for each in tail)
        self.characters -= sum(len(each.text) for each in tail)
        if self.lines > 0 or self.characters > 0:
            self._note(dict(as_notice(wording.folded(self.lines, self.characters))))
        elif self._noted is not None:
            self._note({"text/plain": ""})
        for shown in tail:
            self._send(shown)

    def _last(self, lines: int) -> list[OutputMessage]:
        tail: list[OutputMessage] = []
        for shown in reversed(self._tail):
            if lines <= 0:
                break
            text = last_lines(without_overwritten(shown.text), lines)
            tail.append(shown.with_text(text) if text != shown.text else shown)
            lines -= max(tail[-1].lines, len(text) // LINE_WIDTH, 1)
        return tail[::-1]

    def _note(self, data: dict[str, object]) -> None:
        kind = "display_data" if self._noted is None else "update_display_data"
        self._noted = self.characters
        self._send(self._first.sibling(kind, {"data": data, "metadata": {}, "transient": {"display_id": self.note_id}}))


class Fold:
    """All that one request shows. Its owner calls it from one thread at a time."""

    def __init__(self, may_redraw: bool = True) -> None:
        self._may_redraw = may_redraw
        self._pacer = RateLimiter()
        self._next_note = 0.0
        self._begin_page()

    def _begin_page(self) -> None:
        self._head = Head(HEAD_LINES)
        self._gap: Gap | None = None
        self._gaps: list[Gap] = []
        self._pictures = 0
        self._page: list[OutputMessage] = []  # what has gone out

    def show(self, shown: OutputMessage) -> None:
        shown = _shortened(shown)
        if shown.kind == "display_data" and not shown.is_text and not shown.is_card:
            self._pictures += 1
            if self._pictures > MAX_PICTURES:
                self._hide(shown)
                return
        if shown.is_text:
            fitting, rest = self._head.split(shown)
            if fitting:
                self._send(fitting)
            if rest:
                self._hide(rest)
            return
        if shown.kind != "update_display_data":
            self._close_gap(TAIL_LINES if shown.kind in ("execute_result", "error") else FEW_LINES)
        if shown.is_stop and self._gaps and self._may_redraw:
            self._redraw(shown)
        self._send(shown)
        if shown.kind == "clear_output":
            self._begin_page()

    def before_widget_message(self, content: object) -> None:
        """An Output widget takes the cell's output while its `msg_id` is set, so what came before must be out."""
        match content:
            case {"data": {"state": {"msg_id": _}}}:
                self._may_redraw = False  # that would move the widget's text into the cell
                self._close_gap(FEW_LINES)
                self._pacer.flush()

    @property
    def needs_tick(self) -> bool:
        return (self._gap is not None and self._gap.has_news) or self._pacer.needs_tick

    def tick(self, now: float) -> None:
        if self._gap and now >= self._next_note:
            self._next_note = now + _NOTE_SECONDS
            self._gap.show_progress()
        self._pacer.tick(now)

    def flush(self) -> None:
        """For the end of a cell, and before it asks the person."""
        self._close_gap(TAIL_LINES)
        self._pacer.flush()

    def _send(self, shown: OutputMessage) -> None:
        self._page.append(shown)
        self._pacer.add(shown)

    def _hide(self, shown: OutputMessage) -> None:
        if self._gap is None:
            self._gap = Gap(shown, self._send)
            self._gaps.append(self._gap)
        self._gap.add(shown)

    def _close_gap(self, lines: int) -> None:
        if gap := self._gap:
            self._gap = None
            gap.close(lines)

    def _redraw(self, stop: OutputMessage) -> None:
        """A short head, all that is no text, one note, and a short tail."""
        notes = {gap.note_id for gap in self._gaps}
        page = [each for each in self._page if each.parent == stop.parent and each.display_id not in notes]
        gap = Gap(stop, self._send)
        gap.lines = sum(each.lines for each in self._gaps)
        gap.characters = sum(each.characters for each in self._gaps)
        self._pacer.add(stop.sibling("clear_output", {"wait": True}))
        self._begin_page()
        head = Head(FEW_LINES)
        newest = {each.display_id: each for each in page if each.kind == "update_display_data"}
        pictures = 0
        for shown in page:
            is_picture = shown.kind == "display_data" and not shown.is_text and not shown.is_card
            pictures += is_picture
            if shown.is_text:
                fitting, rest = head.split(shown)
                if fitting:
                    self._send(fitting)
                if rest:
                    gap.add(rest)
            elif is_picture and pictures > _MAX_REDRAWN:
                gap.add(shown)
            elif shown.kind != "update_display_data" or shown is newest[shown.display_id]:
                self._send(shown)
        gap.close(FEW_LINES)


def _shortened(shown: OutputMessage) -> OutputMessage:
    """One value whose text is too long by itself is folded in place."""
    text = shown.text
    if shown.stream or (shown.lines <= HEAD_LINES and len(text) <= HEAD_LINES * LINE_WIDTH):
        return shown
    head = first_lines(text, TAIL_LINES, TAIL_LINES * LINE_WIDTH)
    tail = last_lines(text, TAIL_LINES)
    middle = text[len(head) : len(text) - len(tail)]
    note = wording.folded(middle.count("\n"), len(middle))
    return shown.with_text(f"{head}\n[{note.summary}]\n{tail}")
