"""Keeps the rate of messages low. Past a thousand a second, Jupyter's server drops them, be it a card or a result."""

import time

from ares_kernel.kernel.output.message import OutputMessage, without_overwritten

BURST = 1000  # messages that leave at once
_PER_SECOND = 100  # after those
_WAIT_SECONDS = 0.1
_LONG_TEXT = 10_000  # characters


class RateLimiter:
    """Past a burst, messages wait a moment. Then text is joined, and frames that are already cleared are skipped."""

    def __init__(self) -> None:
        self._allowance: float = BURST
        self._last_sent = time.monotonic()
        self._waiting: list[OutputMessage] = []

    @property
    def needs_tick(self) -> bool:
        return bool(self._waiting)

    def add(self, shown: OutputMessage) -> None:
        if shown.kind == "clear_output":
            self._skip_cleared()
        if self._waiting and shown.continues(self._waiting[-1]):
            shown = shown.with_text(self._waiting.pop().text + shown.text)
        self._waiting.append(shown)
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
        for shown in waiting:
            is_long = shown.kind == "stream" and len(shown.text) > _LONG_TEXT
            content = shown.with_text(without_overwritten(shown.text)).content if is_long else shown.content
            shown.send(shown.kind, content)

    def _skip_cleared(self) -> None:
        """The newest frame stays, since `clear_output(wait=True)` leaves it until something follows."""
        clears = [index for index, shown in enumerate(self._waiting) if shown.kind == "clear_output"]
        if clears and clears[-1] < len(self._waiting) - 1:
            cleared = self._waiting[: clears[-1]]
            self._waiting[: clears[-1]] = [each for each in cleared if not each.is_text and each.kind != "clear_output"]
