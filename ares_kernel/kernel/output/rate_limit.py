"""Limits the message rate. Above 1,000 a second, Jupyter Server drops messages, including cards and results."""

import time

from ares_kernel.kernel.output.message import OutputMessage, without_overwritten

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
