"""Sends a kernel's messages and output to the supervisor, in order.

Text is sent at once, so a crash loses none. It is batched only during a flood of output, because one frame for each
write would make a printing loop several times slower than on a stock kernel.
"""

import _thread
import os
import queue
import time
from collections import deque
from collections.abc import Callable
from itertools import groupby
from operator import itemgetter

from ares_kernel.protocol.link import Link
from ares_kernel.protocol.messages import Answer, Question, Untrusted, Write, encode
from ares_kernel.watch.raising import take

PIECE = 2**14  # characters, so that a flood is cut at the limit and not dropped whole
_FLOOD_WRITES = 100
_FLOOD_SECONDS = 0.05
_MAX_GATHERED = 2000  # writes
_sleep = time.sleep


class Channel:
    """A thread-safe sender. A background thread sends the last batch of a flood."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._answers: dict[bytes, queue.SimpleQueue[Answer]] = {}  # by the question's number
        self._gathered: deque[tuple[tuple[bool, str], str]] = deque()  # with the stream and the parent's id
        self._writes = 0  # since the last timed flush
        self._sending = _thread.RLock()
        self._alarm = _thread.allocate_lock()
        self._alarm.acquire()
        _thread.start_new_thread(self._send_after_floods, ())

    def send(self, message: Untrusted) -> None:
        if not self.link.is_inherited:
            self._send_gathered()
            self.link.send(encode(message))

    def ask(self, question_with: Callable[[bytes], Question]) -> bytes | str | float | None:
        """Waits for the answer to the question that `question_with(number)` builds. A forked worker gets None."""
        if self.link.is_inherited:
            return None
        number = os.urandom(8)  # an interrupted question's answer may still come
        answers = self._answers[number] = queue.SimpleQueue()
        try:
            self.send(question_with(number))
            return take(answers).value
        finally:
            del self._answers[number]

    def take_answer(self, answer: Answer) -> None:
        if answers := self._answers.get(answer.number):
            answers.put(answer)

    def write(self, is_stderr: bool, parent: str, text: str) -> None:
        self._gathered.append(((is_stderr, parent), text))
        self._writes += 1
        if self._writes < _FLOOD_WRITES or len(self._gathered) > _MAX_GATHERED or len(text) > PIECE:
            self._send_gathered()
        elif self._alarm.locked():
            with self._sending:
                if self._alarm.locked():
                    self._alarm.release()

    def _send_gathered(self) -> None:
        with self._sending:
            writes = [self._gathered.popleft() for _ in range(len(self._gathered))]
            for (is_stderr, parent), group in groupby(writes, itemgetter(0)):
                text = "".join(map(itemgetter(1), group))
                for start in range(0, len(text), PIECE):
                    piece = text[start : start + PIECE].encode(errors="replace")
                    self.link.send(encode(Write(is_stderr, parent, piece)))

    def _send_after_floods(self) -> None:
        while self._alarm.acquire():
            _sleep(_FLOOD_SECONDS)
            self._writes = 0
            self._send_gathered()
