"""Limits and folds the output of a stock kernel, which has no supervisor to do so."""

import _thread
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from jupyter_client.session import Session

from ares_kernel.kernel.output.folding import KINDS, Content, Fold, OutputMessage
from ares_kernel.kernel.output.limit import OutputLimit

_TICK = 0.1
_RUN_CODE = ("execute_request", "comm_msg")
_sleep = time.sleep


class SessionOutput:
    """Replaces `Session.send`, which any thread may call. A background thread refreshes the note on folded output."""

    def __init__(
        self, session: Session, limit: OutputLimit, may_redraw: bool, on_request: Callable[[Mapping[str, object]], None]
    ) -> None:
        self._limit = limit
        self._session = session
        self._send = session.send
        self._may_redraw = may_redraw
        self._on_request = on_request
        self._fold = Fold(may_redraw)
        self._lock = threading.RLock()
        self._has_shown = threading.Condition(self._lock)
        self._pid = os.getpid()

    def install(self) -> None:
        vars(self._session)["send"] = self._on_send
        _thread.start_new_thread(self._tick, ())

    def _tick(self) -> None:
        while True:
            _sleep(_TICK)
            with self._lock:
                self._fold.tick(time.monotonic())
                self._has_shown.wait_for(lambda: self._fold.needs_tick)

    def _on_send(
        self, socket: Any, message: Any, content: Any = None, parent: Any = None, *args: Any, **rest: Any
    ) -> Any:
        if not isinstance(message, dict):
            message = self._session.msg(message, content, parent, rest.get("header"), rest.get("metadata"))
        kind = message["header"]["msg_type"]
        request = message["parent_header"]
        # The limit comes first, because folded output counts too.
        if not self._limit.admit(kind, message["content"], rest.get("buffers") or (), self._session.pack):
            return None
        if os.getpid() != self._pid:  # a forked worker has only a copy of the lock, and no thread to send its tail
            return self._send(socket, message, None, None, *args, **rest)

        def send(kind: str, content: Content) -> None:
            # Always a new message: a client refuses one whose signature it has seen.
            fresh = self._session.msg(kind, dict(content), request, metadata=message["metadata"])
            self._send(socket, fresh, None, None, *args, **rest)

        if kind in KINDS:
            with self._lock:
                self._fold.show(OutputMessage(kind, message["content"], request.get("msg_id", ""), send))
                if self._fold.needs_tick:
                    self._has_shown.notify()
            return message
        if kind == "comm_msg":
            with self._lock:
                self._fold.before_widget_message(message["content"])
        elif kind == "input_request" or (kind == "status" and request.get("msg_type") in _RUN_CODE):
            with self._lock:
                self._fold.flush()
                if message["content"].get("execution_state") == "busy":
                    self._fold = Fold(self._may_redraw)
                    self._on_request(request)
        return self._send(socket, message, None, None, *args, **rest)
