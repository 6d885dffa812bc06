"""What a supervisor and a kernel say to each other. Each message is one frame of the link.

A cell can write anything to the link. So all that a kernel sends is `Untrusted`: `decode` checks its shape, and no
more. JSON in it stays `bytes` until the supervisor has parsed and checked that too.
"""

from dataclasses import dataclass, fields
from typing import TypeVar, get_args, get_origin

from msgpack import packb, unpackb

from ares_kernel.protocol.link import Malformed

# From the supervisor.


@dataclass(frozen=True)
class RunRequest:
    """Carry out a request of the Jupyter protocol or, as `is_server`, answer the other side's calls during it."""

    is_server: bool
    message: bytes  # JSON
    buffers: tuple[bytes, ...]
    count: int
    role: str | None  # of a trusted cell
    policy: str | None
    visible_text: str | None  # of a test that has a hidden part: the text that students get
    stopped: tuple[str, ...]  # these three are a Resumption
    finished: tuple[str, ...]
    end_at: str | None


@dataclass(frozen=True)
class CloseFiles:
    """The notebook is over."""


@dataclass(frozen=True)
class Stop:
    """End the running request."""

    violation: bytes  # JSON


@dataclass(frozen=True)
class Interrupt:
    """The person has pressed Interrupt."""


@dataclass(frozen=True)
class Answer:
    """To the question with this number."""

    number: bytes
    value: bytes | str | float | None


@dataclass(frozen=True)
class BridgeClosed:
    """The other side's part in the request is over."""


@dataclass(frozen=True)
class DebugSettings:
    """Where the student's code is to pause from now on."""

    is_on: bool
    breakpoints: bytes  # JSON: the lines of each path
    pauses_on_errors: bool
    pauses_now: bool


@dataclass(frozen=True)
class GetRandomState:
    """Asks for the states of the random generators. The kernel sends `RandomState`, then `Done`."""


@dataclass(frozen=True)
class SetRandomState:
    """Sets the random generators to states that an earlier kernel reported."""

    states: str


@dataclass(frozen=True)
class DropFileCaches:
    """Tells the kernel that a restore has replaced files, so SQLite must drop its cached pages."""


# In both directions.


@dataclass(frozen=True)
class BridgeData:
    """Between the examiner and the student's process. The supervisor passes it on unread."""

    data: bytes


# From a kernel.


@dataclass(frozen=True)
class Ready:
    """The sandbox is in place."""

    kernel_info: bytes  # JSON


@dataclass(frozen=True)
class Write:
    """Text for stdout or stderr."""

    is_stderr: bool
    parent: str
    text: bytes


@dataclass(frozen=True)
class Flush:
    """Show that stream's text now."""

    is_stderr: bool


@dataclass(frozen=True)
class Publish:
    """A message of the Jupyter protocol: an output, or the reply."""

    kind: str
    parent: str
    content: bytes  # JSON
    metadata: bytes  # JSON
    buffers: tuple[bytes, ...]


@dataclass(frozen=True)
class CellFile:
    """The name under which the running cell stands in a stack."""

    filename: str


@dataclass(frozen=True)
class StatementEvent:
    """See statements.py."""

    event: str
    key: str


@dataclass(frozen=True)
class RandomState:
    """The reply to `GetRandomState`. The supervisor stores it without parsing it."""

    states: str


@dataclass(frozen=True)
class Log:
    """A line for `--debug`."""

    text: str


@dataclass(frozen=True)
class Done:
    """The request is over."""

    ending: str  # an Ending
    failure: str | None = None  # of Ares itself
    finished: bool = False  # the remaining fields describe a trusted cell
    has_value: bool = False
    number: str | None = None
    doubt: int = 0  # a Doubt


@dataclass(frozen=True)
class AskInput:
    """For a line from the person. The answer is a `str`, or None at the end of input."""

    number: bytes
    prompt: str
    password: bool


@dataclass(frozen=True)
class AskModule:
    """For a student's module that is newer than the room. The answer is `bytes`, or None for a refusal."""

    number: bytes
    path: str


@dataclass(frozen=True)
class AskCards:
    """For the text of the cards so far, also those of earlier kernels."""

    number: bytes


@dataclass(frozen=True)
class AskWaited:
    """For the seconds that the kernel has waited for a core, or at breakpoints, since a `time.monotonic`."""

    number: bytes
    since: float


@dataclass(frozen=True)
class Paused:
    """The code stands at a breakpoint, or after a step."""

    reason: str
    text: str


@dataclass(frozen=True)
class AskDebugRequest:
    """For the debugger's next request, during a pause. The answer is JSON as `bytes`, or None to go on."""

    number: bytes


@dataclass(frozen=True)
class DebugOutcome:
    """Of that request."""

    outcome: bytes  # JSON


@dataclass(frozen=True)
class Resumed:
    """The pause is over."""


@dataclass(frozen=True)
class Oversized:
    """Stands for a frame that was too large to be read."""


Question = AskInput | AskModule | AskCards | AskWaited | AskDebugRequest
FromDebuggee = Paused | DebugOutcome | Resumed
RestoreCommand = GetRandomState | SetRandomState | DropFileCaches
Work = RunRequest | CloseFiles | RestoreCommand  # the kernel ends each of these with `Done`
Command = Work | Stop | Interrupt | Answer | BridgeClosed | BridgeData | DebugSettings
Untrusted = (
    Ready
    | Write
    | Flush
    | Publish
    | CellFile
    | StatementEvent
    | RandomState
    | Log
    | Done
    | BridgeData
    | Question
    | FromDebuggee
    | Oversized
)

M = TypeVar("M")
COMMANDS: dict[str, type[Command]] = {kind.__name__: kind for kind in get_args(Command)}
UNTRUSTED: dict[str, type[Untrusted]] = {kind.__name__: kind for kind in get_args(Untrusted)}
_TYPES = {name: [field.type for field in fields(kind)] for name, kind in (COMMANDS | UNTRUSTED).items()}


def encode(message: Command | Untrusted) -> bytes:
    """Returns a msgpack array of the class name and the field values."""
    body: bytes = packb([type(message).__name__, *vars(message).values()], unicode_errors="surrogatepass")
    return body


def decode(body: bytes, kinds: dict[str, type[M]]) -> M:
    try:
        kind, *values = unpackb(body, use_list=False, unicode_errors="surrogatepass")
        if all(_fits(value, wanted) for value, wanted in zip(values, _TYPES[kind], strict=True)):
            return kinds[kind](*values)
    except (KeyError, TypeError, ValueError) as error:
        raise Malformed from error
    raise Malformed


def _fits(value: object, wanted: object) -> bool:
    if type(value) is wanted:
        return True
    if get_origin(wanted) is tuple:
        return type(value) is tuple and all(type(item) is get_args(wanted)[0] for item in value)
    return type(value) in get_args(wanted)
