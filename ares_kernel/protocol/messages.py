"""The messages between the supervisor and a kernel. Each message is one frame of the link.

A cell can write anything to the link. So every message from a kernel is `Untrusted`, and `decode` checks only its
shape. Embedded JSON stays `bytes` until the supervisor has parsed and checked that too.
"""

from dataclasses import dataclass, fields
from typing import TypeVar, dataclass_transform, get_args, get_origin

from msgpack import packb, unpackb

from ares_kernel.protocol.link import Malformed


@dataclass_transform(frozen_default=True)
class _Message:
    """Each subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


# From the supervisor.


class RunRequest(_Message):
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


class CloseFiles(_Message):
    """Tells the kernel to flush and close the notebook's open files, because the run is over."""


class Stop(_Message):
    """Stops the running request."""

    violation: bytes  # JSON


class Interrupt(_Message):
    """The user has pressed Interrupt."""


class Answer(_Message):
    """The answer to the kernel's question with this number."""

    number: bytes
    value: bytes | str | float | None


class BridgeClosed(_Message):
    """The other side's part in the request is over."""


class DebugSettings(_Message):
    """Tells the kernel where to pause the student's code from now on."""

    is_on: bool
    breakpoints: bytes  # JSON: the lines of each path
    pauses_on_errors: bool
    pauses_now: bool
    cell_prefix: str  # the start of each cell's path


class GetRandomState(_Message):
    """Asks for the states of the random generators. The kernel sends `RandomState`, then `Done`."""


class SetRandomState(_Message):
    """Sets the random generators to states that an earlier kernel reported."""

    states: str


class DropFileCaches(_Message):
    """Tells the kernel that a restore has replaced files, so SQLite must drop its cached pages."""


# In both directions.


class BridgeData(_Message):
    """Data between the examiner and the student's process. The supervisor forwards it unread."""

    data: bytes


# From a kernel.


class Ready(_Message):
    """The sandbox is in place."""

    kernel_info: bytes  # JSON


class Write(_Message):
    """Text for stdout or stderr."""

    is_stderr: bool
    parent: str
    text: bytes


class Flush(_Message):
    """Asks the supervisor to show the stream's buffered text now."""

    is_stderr: bool


class Publish(_Message):
    """A message of the Jupyter protocol: an output, or the reply."""

    kind: str
    parent: str
    content: bytes  # JSON
    metadata: bytes  # JSON
    buffers: tuple[bytes, ...]


class StatementEvent(_Message):
    """Reports the progress of a cell. See `Event` in kernel/execution/statement_runner.py."""

    event: str
    key: str


class RandomState(_Message):
    """The reply to `GetRandomState`. The supervisor stores it without parsing it."""

    states: str


class Log(_Message):
    """A line for `--debug`."""

    text: str


class Done(_Message):
    """The request is over. The fields after `failure` describe a trusted cell."""

    ending: str  # an Ending
    failure: str | None = None  # an internal error of Ares
    finished: bool = False  # it ran to its end
    has_value: bool = False  # its last expression was shown
    number: str | None = None  # that value, where it can be partial credit
    is_false: bool = False  # that value is the result of a comparison that has failed


class AskInput(_Message):
    """Asks for a line of input from the user. The answer is a `str`, or None at the end of input."""

    number: bytes
    prompt: str
    password: bool


class AskModule(_Message):
    """Asks for a student module created after the room. The answer is `bytes`, or None if refused."""

    number: bytes
    path: str


class AskCards(_Message):
    """Asks for the text of all cards so far, including those of earlier kernels."""

    number: bytes


class AskWaited(_Message):
    """Asks how many seconds the kernel has waited for a core or at breakpoints since a `time.monotonic` value."""

    number: bytes
    since: float


class Paused(_Message):
    """The code has paused at a breakpoint or after a step."""

    reason: str
    text: str


class AskDebugRequest(_Message):
    """Asks for the next debugger request during a pause. The answer is JSON as `bytes`, or None to resume."""

    number: bytes


class DebugOutcome(_Message):
    """The result of the debugger request that `AskDebugRequest` received."""

    outcome: bytes  # JSON


class Resumed(_Message):
    """The pause is over."""


class Oversized(_Message):
    """A placeholder for a frame that was too large to read."""


Printed = Write | Flush | Publish | Log | Oversized
Report = Ready | StatementEvent | RandomState | Done
Question = AskInput | AskModule | AskCards | AskWaited | AskDebugRequest
FromDebuggee = Paused | DebugOutcome | Resumed
RestoreCommand = GetRandomState | SetRandomState | DropFileCaches
Work = RunRequest | CloseFiles | RestoreCommand  # the kernel ends each of these with `Done`
Command = Work | Stop | Interrupt | Answer | BridgeClosed | BridgeData | DebugSettings
Untrusted = Printed | Report | BridgeData | Question | FromDebuggee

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
