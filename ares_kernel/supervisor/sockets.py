"""The five ZeroMQ sockets of a Jupyter kernel. Only this process has the connection key.

A message is four JSON documents under one signature. jupyter_client implements that format too, but importing it would
double the memory of a supervisor.
"""

import contextlib
import hmac
import itertools
import json
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import zmq

from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.frontend import Output

PROTOCOL_VERSION = "5.3"
_DELIMITER = b"<IDS|MSG>"
_REMEMBERED_SIGNATURES = 2**16


@dataclass(frozen=True)
class Received:
    """A message from the front end whose signature has been verified."""

    identities: list[bytes]
    header: dict[str, object]
    metadata: dict[str, object]
    content: dict[str, object]
    buffers: list[bytes]
    is_control: bool  # its reply goes to the control socket, and not to the shell socket

    @property
    def kind(self) -> str:
        return str(self.header.get("msg_type", ""))

    @property
    def id(self) -> str:
        return str(self.header.get("msg_id", ""))


class Signer:
    """Signs and verifies messages. An empty key disables signatures, as the protocol specifies."""

    def __init__(self, key: str, scheme: str) -> None:
        self._key = key.encode()
        self._digest = scheme.removeprefix("hmac-")
        self._session = str(uuid.uuid4())
        self._numbers = itertools.count()
        self._seen: dict[bytes, None] = {}  # oldest first

    def pack(
        self, kind: str, parent: Mapping[str, object], metadata: Mapping[str, object], content: Mapping[str, object]
    ) -> list[bytes]:
        """Returns the frames between the identities and the buffers. Raises ValueError for invalid JSON."""
        header = {
            "msg_id": f"{self._session}_{next(self._numbers)}",
            "msg_type": kind,
            "username": "ares",
            "session": self._session,
            "date": datetime.now(UTC).isoformat().replace("+00:00", "Z"),
            "version": PROTOCOL_VERSION,
        }
        documents = [_as_json(document) for document in (header, parent, metadata, content)]
        return [_DELIMITER, self._signature(documents), *documents]

    def unpack(self, frames: list[bytes], is_control: bool = False) -> Received:
        """Raises ValueError if the message is malformed, has a wrong signature, or was received before."""
        start = frames.index(_DELIMITER)
        signature, *rest = frames[start + 1 :]
        if self._key:
            if not hmac.compare_digest(signature, self._signature(rest[:4])) or signature in self._seen:
                raise ValueError("the signature is wrong, or has been used")
            self._seen[signature] = None
            if len(self._seen) > _REMEMBERED_SIGNATURES:
                del self._seen[next(iter(self._seen))]
        header, _parent, metadata, content = (json.loads(part.decode(errors="replace")) for part in rest[:4])
        if not isinstance(header, dict) or not isinstance(content, dict):
            raise ValueError("the header or the content is not a JSON object")
        metadata = metadata if isinstance(metadata, dict) else {}
        return Received(frames[:start], header, metadata, content, rest[4:], is_control)

    def _signature(self, documents: Sequence[bytes]) -> bytes:
        return hmac.new(self._key, b"".join(documents), self._digest).hexdigest().encode() if self._key else b""


def _as_json(document: Mapping[str, object]) -> bytes:
    try:
        text = json.dumps(dict(document), allow_nan=False)
    except ValueError:  # a browser cannot read NaN, so it becomes text, as on the stock kernel
        text = json.dumps(json.loads(json.dumps(dict(document)), parse_constant=lambda name: repr(float(name))))
    return text.encode()


class Sockets:
    """The sockets are used on the supervisor's thread, except for the heartbeat, which has its own."""

    def __init__(self, connection_file: Path) -> None:
        self._info = json.loads(connection_file.read_bytes())
        self._signer = Signer(self._info["key"], self._info.get("signature_scheme", "hmac-sha256"))
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self.shell = self._bind("shell", zmq.ROUTER)
        self.control = self._bind("control", zmq.ROUTER)
        self.stdin = self._bind("stdin", zmq.ROUTER)
        self._iopub = self._bind("iopub", zmq.PUB)
        threading.Thread(target=_beat, args=[self._bind("hb", zmq.ROUTER)], daemon=True).start()

    def _bind(self, name: str, kind: int) -> "zmq.Socket[bytes]":
        info = self._info
        socket = self._context.socket(kind)
        socket.linger = 1000
        socket.sndhwm = 100_000
        if kind == zmq.ROUTER:
            socket.router_handover = 1
        if secret := info.get("curve_secretkey"):
            socket.curve_secretkey = secret.encode()
            socket.curve_publickey = info["curve_publickey"].encode()
            socket.curve_server = True
        transport = info.get("transport", "tcp")
        socket.bind(f"{transport}://{info['ip']}{':' if transport == 'tcp' else '-'}{info[name + '_port']}")
        return socket

    def receive(self, socket: "zmq.Socket[bytes]") -> Received | None:
        with suppress_and_log((ValueError, RecursionError), "A message is invalid"), contextlib.suppress(zmq.Again):
            return self._signer.unpack(socket.recv_multipart(zmq.NOBLOCK), is_control=socket is self.control)
        return None

    @contextlib.contextmanager
    def busy_with(self, parent: Received) -> Iterator[None]:
        """Announces the status `busy`, and then `idle` unless an exception ends the process."""
        self.publish(Output("status", {"execution_state": "busy"}, parent.id), parent)
        yield
        self.publish(Output("status", {"execution_state": "idle"}, parent.id), parent)

    def reply(self, parent: Received, content: Mapping[str, object], metadata: dict[str, object] | None = None) -> None:
        frames = self._signer.pack(parent.kind.replace("_request", "_reply"), parent.header, metadata or {}, content)
        (self.control if parent.is_control else self.shell).send_multipart([*parent.identities, *frames])

    def publish(self, output: Output, parent: Received | None) -> None:
        with suppress_and_log((ValueError, RecursionError), "An output cannot be written as JSON again"):
            frames = self._signer.pack(output.kind, parent.header if parent else {}, output.metadata, output.content)
            self._iopub.send_multipart([output.kind.encode(), *frames, *output.buffers])

    def ask_for_input(self, parent: Received, prompt: str, password: bool) -> None:
        frames = self._signer.pack("input_request", parent.header, {}, {"prompt": prompt, "password": password})
        self.stdin.send_multipart([*parent.identities, *frames])

    def close(self) -> None:
        for socket in (self.shell, self.control, self.stdin, self._iopub):
            socket.close()
        self._context.term()


def _beat(heart: "zmq.Socket[bytes]") -> None:
    with contextlib.suppress(zmq.ZMQError), heart:  # raised when the sockets are closed
        zmq.proxy(heart, heart)
