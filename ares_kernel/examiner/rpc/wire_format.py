"""The messages of the bridge and their wire format. Every incoming message passes through `Reader.feed`."""

import logging
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ares_kernel.examiner.codec.packing import Untrusted, exactly, pack, unpack
from ares_kernel.violations.record import Place

log = logging.getLogger(__name__)

_HEAD = struct.Struct("!BQQQQ")  # the tag, the three numbers of a `Call`, and the sender's clock
_PIECE_BYTES = 10**6  # so that the supervisor never holds a large message
_PLACE_CHARACTERS = 300  # the limit for each string in a source location
_PLACE_BYTES = 4000  # enough for three such parts in UTF-8


@dataclass(frozen=True, slots=True)
class Call:
    """Asks the other side to do something. Each side numbers its own calls."""

    number: int
    within: int  # the receiver's call that the sender is serving, or 0
    body: Untrusted
    thread: int = 0  # identifies the calling thread, unless it is the one that runs the cell


@dataclass(frozen=True, slots=True)
class Value:
    """The return value of a call."""

    number: int
    body: Untrusted


@dataclass(frozen=True, slots=True)
class Error:
    """The exception that a call raised, or a description of a value that could not be sent."""

    number: int
    body: Untrusted


@dataclass(frozen=True, slots=True)
class Cancel:
    """The caller has stopped waiting."""

    number: int


@dataclass(frozen=True, slots=True)
class Stopped:
    """The answer to a `Cancel`."""

    number: int
    claimed_place: Place | None  # where the call was stopped; it is untrusted, and is only displayed


Message = Call | Value | Error | Cancel | Stopped
# The first byte of a payload is the tag of its message, or says that it is a leading part of a large message's body.
_TAGS = {Call: 0, Value: 1, Error: 2, Cancel: 3, Stopped: 4}
_PIECE = 5


def payloads(message: Message) -> Iterator[bytes]:
    if isinstance(message, Cancel | Stopped):
        body = Untrusted(0, _encode_place(message.claimed_place) if isinstance(message, Stopped) else b"")
    else:
        body = message.body
    within, thread = (message.within, message.thread) if isinstance(message, Call) else (0, 0)
    rest = memoryview(body.data)
    while len(rest) > _PIECE_BYTES:
        yield _HEAD.pack(_PIECE, message.number, within, thread, body.clock) + rest[:_PIECE_BYTES]
        rest = rest[_PIECE_BYTES:]
    yield _HEAD.pack(_TAGS[type(message)], message.number, within, thread, body.clock) + rest


class Reader:
    """Turns payloads into messages, on the listening thread."""

    def __init__(self) -> None:
        self._arriving = bytearray()  # the pieces so far
        self._clock = 0  # the clock of the message that the pieces belong to

    def feed(self, payload: bytes) -> Message | None:
        """Returns the completed message, or None if the payload is only a piece or is invalid."""
        if len(payload) < _HEAD.size:
            log.debug("Dropped a payload of %d bytes, which is shorter than a head", len(payload))
            return None
        tag, number, within, thread, clock = _HEAD.unpack_from(payload)
        body = Untrusted(clock, memoryview(payload)[_HEAD.size :])
        if tag == _TAGS[Call]:
            return Call(number, within, self._joined(body), thread)
        if tag == _TAGS[Value]:
            return Value(number, self._joined(body))
        if tag == _TAGS[Error]:
            return Error(number, self._joined(body))
        if tag == _TAGS[Cancel]:
            return Cancel(number)
        if tag == _TAGS[Stopped]:
            return Stopped(number, _decode_place(body))
        if tag == _PIECE:
            self._add(body)
        else:
            log.debug("Dropped a payload with the unknown tag %d", tag)
        return None

    def _add(self, piece: Untrusted) -> None:
        if piece.clock != self._clock:  # a timeout can end the sender between two pieces, and the rest never comes
            self._arriving.clear()
            self._clock = piece.clock
        self._arriving += piece.data

    def _joined(self, last: Untrusted) -> Untrusted:
        if not self._arriving:
            return last
        self._add(last)
        whole = memoryview(self._arriving)
        self._arriving = bytearray()
        return Untrusted(last.clock, whole)


def _encode_place(place: Place | None) -> bytes:
    if place is None or place.trusted:
        return b""
    texts = (place.origin, place.source, place.function)
    return bytes(pack([place.line, *(text[:_PLACE_CHARACTERS] for text in texts)]))


def _decode_place(body: Untrusted) -> Place | None:
    if not 0 < len(body.data) <= _PLACE_BYTES:
        return None
    try:
        line, *texts = exactly(list, unpack(body.data))
        origin, source, function = (exactly(str, text)[:_PLACE_CHARACTERS] for text in texts)
        return Place(origin, exactly(int, line) % 2**31, source, function)
    except Exception:  # the listening thread must survive any input
        log.debug("Dropped a place that cannot be read", exc_info=True)
        return None
