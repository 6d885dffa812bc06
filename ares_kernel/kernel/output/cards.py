"""Shows a cell's violations, with repeats folded into one card."""

import threading
import uuid
from collections import deque
from dataclasses import replace

from IPython.core.displaypub import DisplayPublisher

from ares_kernel.violations.record import Violation, as_bundle, as_notice

MAX_CARDS = 10  # in one cell
MAX_OTHERS = 5
MAX_REMEMBERED = 200


class Cards:
    """The cards of the running cell, and a history of earlier ones. Any thread may show a card."""

    def __init__(self, publisher: DisplayPublisher, can_update: bool, fold: bool = True) -> None:
        """`publisher` is the shell's own, which `%%capture` does not replace."""
        self.history: deque[Violation] = deque(maxlen=MAX_REMEMBERED)
        self.muted = False
        self._publisher = publisher
        self._can_update = can_update
        self._fold = fold
        self._open: dict[object, tuple[str, Violation]] = {}
        self._lock = threading.RLock()

    def _key(self, violation: Violation) -> object:
        where = (
            violation.place if self._fold and violation.domain != "examiner" else (violation.target, violation.trusted)
        )
        return violation.kind, violation.domain, violation.action, where

    def show(self, violation: Violation) -> None:
        if self.muted:
            return
        with self._lock:
            key = self._key(violation)
            if self._fold and key not in self._open and len(self._open) >= MAX_CARDS:
                key = next(reversed(self._open))
            if key not in self._open:
                self._publish(key, violation)
                return
            first = self._open[key][1]
            first.count += 1
            if violation.target not in (first.target, *first.others) and len(first.others) < MAX_OTHERS:
                first.others.append(violation.target)

    def note(self, notice: Violation) -> None:
        self._publisher.publish(as_notice(notice))

    def ensure_shown(self, violation: Violation) -> None:
        """Shows the violation that ends a cell, unless it already has a card."""
        with self._lock:
            if self._key(violation) not in self._open and not self._was_shown_without_place(violation):
                self._publish(self._key(violation), violation)

    def _was_shown_without_place(self, violation: Violation) -> bool:
        """A violation on a library's thread, as in `%%bash`, gets its place only when its error reaches the cell."""
        card = self._open.get(self._key(replace(violation, place=None)))
        return card is not None and violation.target in (card[1].target, *card[1].others)

    def take_as_shown(self, violation: Violation) -> None:
        with self._lock:
            self._open[self._key(violation)] = "", violation

    def _publish(self, key: object, violation: Violation) -> None:
        self._open[key] = uuid.uuid4().hex, violation
        self.history.append(violation)
        self._publisher.publish(as_bundle(violation), transient={"display_id": self._open[key][0]})

    def close_cell(self) -> None:
        with self._lock:
            cards = self._open.items()
            self._open = {}
        for key, (display_id, violation) in cards:
            if (violation.count > 1 or key != self._key(violation)) and self._can_update:
                self._publisher.publish(as_bundle(violation), transient={"display_id": display_id}, update=True)
