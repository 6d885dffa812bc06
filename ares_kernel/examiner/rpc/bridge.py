"""Calls in both directions. While one side waits for an answer, it serves the calls that the other makes meanwhile."""

import _thread
import asyncio
import contextlib
import itertools
import queue
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Generator, Sequence
from functools import partial
from typing import Protocol, assert_never

from ares_kernel.examiner.codec.encoding import Codec
from ares_kernel.examiner.codec.packing import CannotCross, Untrusted, as_pairs, as_tuple, exactly
from ares_kernel.examiner.codec.replicas import Replica
from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.proxies.objects import Objects
from ares_kernel.examiner.proxies.references import Awaited
from ares_kernel.examiner.rpc.calls import CallQueue, Calls, Cancelled, Inbox, Waiting
from ares_kernel.examiner.rpc.updates import Environment
from ares_kernel.examiner.rpc.wire_format import Call, Cancel, Error, Message, Reader, Stopped, Value, payloads
from ares_kernel.language import _, english, translated
from ares_kernel.trust.attribution import Origin, adopt_thread, is_a
from ares_kernel.violations.errors import Reported
from ares_kernel.violations.record import Place
from ares_kernel.watch.raising import take

_PLACE_SECONDS = 0.5  # less than a stopped thread has before it is retired


class Side(Protocol):
    """The interface that a bridge needs from its own process."""

    @property
    def objects(self) -> Objects: ...

    def make_update(self, is_call: bool) -> Parts | None:
        """Returns the state changes to send with the next message; see updates.py."""

    def take_update(self, parts: Parts) -> Environment | None:
        """Applies an update, and returns the environment to use during the call that carried it."""

    def perform(
        self, verb: str, args: Sequence[object], options: dict[str, object], environment: Environment | None
    ) -> object: ...

    def cannot_cross(self, error: CannotCross) -> BaseException:
        """Returns the exception to raise in the caller in place of this error."""

    def is_cell_thread(self) -> bool:
        """Whether the calling thread is the one that runs this side's cells."""

    def place_of(self, thread: int) -> Place | None:
        """Returns the source location that a thread is executing. It is called on the listening thread."""

    def must_end_job(self, error: BaseException) -> bool:
        """Whether the error ends this side's cell, instead of going back to the caller."""


class Bridge:
    """One process's end of the connection. The listening thread passes it messages, and any other thread may `ask`."""

    def __init__(self, side: Side, send: Callable[[bytes], None], first_number: int) -> None:
        self.codec = Codec(side.objects, first_number)
        self.policy: str | None = None  # the named policy of the running cell
        self._is_open = threading.Event()  # while a cell runs on both sides
        self.after_answer: list[Callable[[], object]] = []  # the caller runs these after decoding its answer
        self._side = side
        self._send_payload = send
        self._reader = Reader()
        self._calls = Calls(self._serve_on_new_thread)
        self._numbers = itertools.count(1)
        self._codec_lock = threading.RLock()

    def open(self, policy: str | None = None) -> None:
        self.policy = policy
        self._is_open.set()

    def close(self) -> None:
        """Ends all calls, because this side's request is over."""
        self._is_open.clear()
        self._calls.close()

    # Methods that run on the listening thread.

    def reopen(self) -> None:
        """Resets the queues before a request, so that the messages that follow are kept."""
        self._calls.reopen()
        self._reader = Reader()

    def receive(self, data: bytes) -> None:
        message = self._reader.feed(data)
        match message:
            case Call():
                self._calls.deliver_call(message)
            case Value() | Error() | Stopped():
                self._calls.deliver_answer(message)
            case Cancel(number):
                thread = self._calls.thread_serving(number)
                place = None if thread is None else self._side.place_of(thread)
                self._calls.cancel(number)
                self._send(Stopped(number, place))
            case None:
                pass
            case _:
                assert_never(message)

    def close_request(self) -> None:
        """The other side's request is over: `serve` returns, and all calls end."""
        self._calls.close()

    # Making calls.

    def ask(self, verb: str, /, *args: object, **options: object) -> object:
        if self._side.objects.is_decoding:
            raise CannotCross(_("an object that would have to run its own code in order to cross"))
        within = self._calls.within()
        thread = 0 if self._side.is_cell_thread() else _thread.get_ident()
        if thread and not within:
            self._is_open.wait()  # a timer can fire between two cells
        number = next(self._numbers)
        inbox = Inbox()
        answer: Value | Error | None = None
        is_cancelled = False
        try:
            self._calls.waiting[number] = Waiting(inbox, within, thread)
            if not self._is_open.is_set():
                raise CannotCross(_("a call at a time when no cell runs on both sides"))
            request = (verb, tuple(options.items()) or None, *args)
            call = partial(Call, number, within, thread=thread)
            in_use = self._post(call, request, is_call=True, read_only=verb == "share")
            while answer is None:
                match message := take(inbox):
                    case Value() | Error():
                        answer = message
                    case Call():
                        for _awaitable in self._serve(message, in_use):
                            raise CannotCross(_("an `await` inside a call that is itself made from the other side"))
                    case Stopped():
                        raise CannotCross(_("an answer to a cancel that was never sent"))
                    case None:
                        raise SystemExit if thread and not within else Cancelled  # a thread ends quietly
                    case _:
                        assert_never(message)
            (value, *_others), _replicas, _environment = self._decode(answer.body, at_least=1)
            failure = _as_exception(value) if isinstance(answer, Error) else None
        except CannotCross as error:
            raise self._side.cannot_cross(error) from None
        except Reported as stop:
            if answer is None and self._is_open.is_set() and stop.violation and stop.violation.domain == "limits":
                self._send(Cancel(number))
                is_cancelled = True
                stop.violation.place = _wait_for_place(inbox) or stop.violation.place
            raise
        finally:
            self._calls.waiting.pop(number, None)
            if answer is None and self._is_open.is_set() and not is_cancelled:
                self._send(Cancel(number))
        while self.after_answer:
            self.after_answer.pop(0)()
        if failure is not None:
            raise failure
        return value

    # Serving calls.

    def _serve_on_new_thread(self, calls: CallQueue) -> None:
        """Serves calls on a new thread, so that a blocking call such as `queue.get` blocks only its own caller."""

        def serve() -> None:
            adopt_thread(Origin(False, self.policy))
            with contextlib.suppress(Reported, Cancelled, KeyboardInterrupt):  # the cell was stopped
                asyncio.run(self.serve(calls))

        threading.Thread(target=serve, daemon=True).start()

    async def serve(self, calls: CallQueue | None = None) -> None:
        """Answers calls until the other side's request is over."""
        inbox = calls or self._calls.outermost
        while call := take(inbox):
            if call.within:  # it belongs to a call that was abandoned
                self._post(partial(Error, call.number), ["a call that came too late"])
                continue
            with contextlib.suppress(Cancelled, StopIteration):  # the two ways in which a call ends
                steps = self._serve(call, [])
                awaitable = next(steps)
                try:
                    result = await awaitable
                except Exception as error:
                    steps.throw(error)
                steps.send(result)

    def _serve(self, call: Call, outer: list[Replica]) -> Generator[Awaitable[object], object, None]:
        """Serves one call, and yields at most one awaitable. `outer` lists the arguments of the enclosing call."""
        outer_number = self._calls.within()
        in_use: list[Replica] = []
        verb = ""
        reply: type[Value | Error] = Value
        try:
            try:
                try:
                    self._calls.begin_serving(call.number, sys._getframe())
                    (name, options, *args), in_use, environment = self._decode(call.body, at_least=2)
                    verb = exactly(str, name)
                    result = self._side.perform(verb, args, _as_keywords(options), environment)
                    del args, options  # so that the answer releases the replicas that the call did not keep
                    if type(result) is Awaited:
                        result = yield result.awaitable
                finally:
                    self._calls.end_serving(call.number, outer_number)
            except (CannotCross, GeneratorExit):
                raise
            except Cancelled:
                return
            except BaseException as error:
                if self._side.must_end_job(error):
                    raise
                reply = Error
                result = error
            self._post(partial(reply, call.number), [result], [*in_use, *outer], whole=verb == "whole")
        except CannotCross as error:
            self._post(partial(Error, call.number), [(str(error.what), english(error.what))])
        finally:
            self._calls.end_serving(call.number, outer_number)

    # Message bodies. Each contains an update, the handles that the sender has released, and then the values.

    def _send(self, message: Message) -> None:
        for payload in payloads(message):
            self._send_payload(payload)

    def _post(
        self,
        with_body: Callable[[Untrusted], Message],
        values: Sequence[object],
        in_use: Sequence[Replica] = (),
        *,
        is_call: bool = False,
        whole: bool = False,
        read_only: bool = False,
    ) -> list[Replica]:
        """Encodes and sends a message. Returns the replicas that the values contain."""
        objects = self._side.objects
        with self._codec_lock:
            released = objects.take_released()
            update = self._side.make_update(is_call)
            objects.sends_read_only = read_only
            try:
                data, held = self.codec.dumps((update, released or None, *values), in_use, whole)
                objects.clock += 1
                self._send(with_body(Untrusted(objects.clock, data)))
            except CannotCross:
                raise
            except BaseException:  # such as a timeout
                self.codec.replicas.start_over()
                raise
        return held

    def _decode(self, body: Untrusted, at_least: int) -> tuple[list[object], list[Replica], Environment | None]:
        """Returns the values, which are still unchecked, their replicas, and the environment for a call."""
        objects = self._side.objects
        with self._codec_lock:
            # A message is never read if its call was cancelled. Threads may also read theirs out of order.
            if body.clock > objects.heard + 1 and not self._calls.has_threads:
                self.codec.replicas.start_over()
            objects.heard = max(objects.heard, body.clock)
            objects.decoding_thread = _thread.get_ident()
            try:
                try:
                    (update, released, *values), replicas = self.codec.loads(body.data)
                except BaseException:
                    self.codec.replicas.start_over()
                    raise
                if released is not None:
                    for handle, heard in as_pairs(released):
                        objects.drop(exactly(int, handle), exactly(int, heard))
                environment = None if update is None else self._side.take_update(as_tuple(update))
                if len(values) < at_least:
                    raise ValueError("too few values")
            except (TypeError, ValueError, LookupError, AttributeError) as error:
                raise CannotCross(
                    _("a message that cannot be read ({kind})").format(kind=type(error).__name__)
                ) from None
            finally:
                objects.decoding_thread = None
        return values, replicas, environment


def _as_exception(value: object) -> BaseException:
    if is_a(value, BaseException):
        return value
    if type(value) is tuple and [type(words) for words in value] == [str, str]:  # as shown, and in English
        raise CannotCross(translated(value[0][:500], value[1][:500]))
    raise CannotCross(value[:500] if type(value) is str else _("a raised value that is not an exception"))


def _as_keywords(options: object) -> dict[str, object]:
    keywords: dict[str, object] = {}
    if options is not None:
        for name, value in as_pairs(options):
            if not is_a(name, str):
                raise TypeError("keywords must be strings")
            keywords[name] = value
    return keywords


def _wait_for_place(inbox: Inbox) -> Place | None:
    """Returns the student's line at which a cancelled call was stopped, if the answer arrives in time."""
    deadline = time.monotonic() + _PLACE_SECONDS
    with contextlib.suppress(queue.Empty):
        while (left := deadline - time.monotonic()) > 0 and (message := inbox.get(timeout=left)):
            if isinstance(message, Stopped):
                return message.claimed_place
    return None
