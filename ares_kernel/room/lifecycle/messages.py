"""The messages between the supervisor and the fork server. Each is sent as one packet.

Both ends are trusted: a kernel closes its copy of the socket before it enters its room.
"""

import json
from dataclasses import asdict, dataclass

MAX_BYTES = 2**16


@dataclass(frozen=True)
class Preload:
    """Asks that later kernels begin with these modules imported. It gets no answer."""

    modules: tuple[str, ...]


@dataclass(frozen=True)
class Fork:
    """Asks for a kernel. Its link, stdout, stderr and the pipe for faults come along as descriptors."""


@dataclass(frozen=True)
class End:
    """Asks to end a kernel, and all that it has started."""

    pid: int


@dataclass(frozen=True)
class Forked:
    """The answer to `Fork`. The id is also that of the kernel's process group."""

    pid: int


@dataclass(frozen=True)
class Ended:
    """The answer to `End`. A negative status is the signal that ended the kernel."""

    status: int


ForkServerRequest = Preload | Fork | End
ForkServerReply = Forked | Ended


def encode(message: ForkServerRequest | ForkServerReply) -> bytes:
    return json.dumps({"kind": type(message).__name__, **asdict(message)}).encode()


def decode_request(packet: bytes) -> ForkServerRequest:
    match json.loads(packet):
        case {"kind": "Preload", "modules": list(modules)} if all(isinstance(name, str) for name in modules):
            return Preload(tuple(modules))
        case {"kind": "Fork"}:
            return Fork()
        case {"kind": "End", "pid": int(pid)} if pid > 1:
            return End(pid)
    raise ValueError(f"not a request to the fork server: {packet[:100]!r}")


def decode_answer(packet: bytes) -> ForkServerReply:
    match json.loads(packet):
        case {"kind": "Forked", "pid": int(pid)} if pid > 1:
            return Forked(pid)
        case {"kind": "Ended", "status": int(status)}:
            return Ended(status)
    raise ValueError(f"not an answer of the fork server: {packet[:100]!r}")
