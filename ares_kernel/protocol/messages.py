"""The messages between the supervisor and a kernel. Each message is one frame of the link.

A cell can write anything to the link. So every message from a kernel is `Untrusted`, and `decode` checks only its
shape. Embedded JSON stays `bytes` until the supervisor has parsed and checked that too.
"""

from dataclasses import dataclass, fields
from typing import TypeVar, get_args, get_origin

from msgpack import packb, unpackb

from ares_kernel.protocol.link import Malformed

# From the supervisor.


@dataclass(frozen=True)
class RunRequest:
    """Runs a Jupyter request. With `is_server`, the kernel only answers the other side's bridge calls."""

    is_server: bool
    message: bytes  # JSON
    buffers: tuple[bytes, ...]
    count: int
    role: str | None  # of a trusted cell
    policy: str | None
    visible_text: str | None  # for a test with a hidden part: the text that students get
    stopped: tuple[str, ...]  # these three are a Resumption
    finished: tuple[str, ...]
    end_at: str | None


@dataclass(frozen=True)
class CloseFiles:
    """Tells the kernel to flush and close the notebook's open files, because the run is over."""


@dataclass(frozen=True)
class Stop:
    """Stops the running request."""

    violation: bytes  # JSON


@dataclass(frozen=True)
class Interrupt:
    """The user has pressed Interrupt."""


@dataclass(frozen=True)
class Answer:
    """The answer to the kernel's question with this number."""

    number: bytes
    value: bytes | str | float | None


@dataclass(frozen=True)
class BridgeClosed:
    """The other side's part in the request is over."""


@dataclass(frozen=True)
class DebugSettings:
    """Tells the kernel where to pause the student's code from now on."""

    is_on: bool
    breakpoints: bytes  # JSON: the lines of each path
    pauses_on_errors: bool
    pauses_now: bool
    cell_prefix: str  # the start of each cell's path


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
    """Data between the examiner and the student's process. The supervisor forwards it unread."""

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
    """Asks the supervisor to show the stream's buffered text now."""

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
    """The file name of the running cell in stack traces."""

    filename: str


@dataclass(frozen=True)
class StatementEvent:
    """Reports the progress of a statement. See kernel/execution/statement_runner.py."""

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
    failure: str | None = None  # an internal error of Ares
    finished: bool = False  # the remaining fields describe a trusted cell
    has_value: bool = False
    number: str | None = None
    is_false: bool = False


@dataclass(frozen=True)
class AskInput:
    """Asks for a line of input from the user. The answer is a `str`, or None at the end of input."""

    number: bytes
    prompt: str
    password: bool


@dataclass(frozen=True)
class AskModule:
    """Asks for a student module created after the room. The answer is `bytes`, or None if refused."""

    number: bytes
    path: str


@dataclass(frozen=True)
class AskCards:
    """Asks for the text of all cards so far, including those of earlier kernels."""

    number: bytes


@dataclass(frozen=True)
class AskWaited:
    """Asks how many seconds the kernel has waited for a core or at breakpoints since a `time.monotonic` value."""

    number: bytes
    since: float


@dataclass(frozen=True)
class Paused:
    """The code has paused at a breakpoint or after a step."""

    reason: str
    text: str


@dataclass(frozen=True)
class AskDebugRequest:
    """Asks for the next debugger request during a pause. The answer is JSON as `bytes`, or None to resume."""

    number: bytes


@dataclass(frozen=True)
class DebugOutcome:
    """The result of the debugger request that `AskDebugRequest` received."""

    outcome: bytes  # JSON


@dataclass(frozen=True)
class Resumed:
    """The pause is over."""


@dataclass(frozen=True)
class Oversized:
    """A placeholder for a frame that was too large to read."""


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
