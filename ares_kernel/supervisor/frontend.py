"""The interface between the supervisor and its client: a Jupyter front end, or a notebook run."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ares_kernel.assignment.seal import SealedCell
from ares_kernel.protocol.messages import Done, RestoreCommand
from ares_kernel.protocol.state import Ending, Resumption
from ares_kernel.violations.record import Violation

if TYPE_CHECKING:
    from ares_kernel.supervisor.debugger import Debugger

# kernel/execution/statement_runner.py explains the keys of statements.
WHOLE_CELL = ""  # in place of a statement's key
_MAX_KEYS = 100_000
_MAX_KEY_LENGTH = 500
_MAX_PATHS = 10_000
_MAX_PATH_LENGTH = 4096


@dataclass
class Skips:
    """The consequences of the statements that were skipped in one cell."""

    stale_names: set[str] = field(default_factory=set)  # they kept a value that a skipped statement would have changed
    guessed_lines: set[int] = field(default_factory=set)  # their NameError may have been the student's own mistake
    asked_for_input: bool = False

    def note(self, event: str, key: str) -> None:
        if event == "stale" and len(self.stale_names) < _MAX_KEYS:
            self.stale_names.add(key)
        elif event == "rebinds":
            self.stale_names.discard(key)
        elif event == "guesses" and key.isdecimal() and len(self.guessed_lines) < _MAX_KEYS:
            self.guessed_lines.add(int(key))
        self.asked_for_input |= event == "asks"

    def add(self, other: "Skips") -> None:
        self.stale_names |= other.stale_names
        self.guessed_lines |= other.guessed_lines
        self.asked_for_input |= other.asked_for_input


@dataclass
class Progress:
    """The kernel's untrusted report on one request's statements. A false report harms only that cell."""

    open: list[str] = field(default_factory=list)  # outermost first
    finished: set[str] = field(default_factory=set)
    open_at_stop: list[str] | None = None
    failed_in: str | None = None  # the innermost statement that raised an error
    variables: dict[str, str] = field(default_factory=dict)  # the checksums of those that changed
    written: set[str] = field(default_factory=set)  # untrusted paths
    skips: Skips = field(default_factory=Skips)
    checks: dict[str, None] = field(default_factory=dict)  # the tests that the cell has asked for, in order
    has_started_program: bool = False
    was_interrupted: bool = False  # set by the supervisor, so it is reliable

    def note(self, event: str, key: str) -> None:
        if event == "writes" and len(key) <= _MAX_PATH_LENGTH and len(self.written) < _MAX_PATHS:
            self.written.add(key)
        if event == "variable" and len(key) <= _MAX_PATH_LENGTH and len(self.variables) < _MAX_KEYS:
            checksum, _space, name = key.partition(" ")
            self.variables[name] = checksum
        self.has_started_program |= event == "starts"
        if len(key) > _MAX_KEY_LENGTH or len(self.open) + len(self.finished) > _MAX_KEYS:
            return
        self.skips.note(event, key)
        if event == "checks" and len(self.checks) < _MAX_PATHS:
            self.checks[key] = None
        elif event == "begins":
            self.open.append(key)
        elif event == "fails" and not (self.failed_in or "").startswith(f"{key}/"):
            self.failed_in = key
        elif event == "ends":
            self.finished.add(key)
            if key in self.open:
                del self.open[self.open.index(key) :]

    def note_stop(self) -> None:
        """Records the open statements now, since the kernel may run a few more before it receives the stop."""
        self.open_at_stop = list(self.open)

    @property
    def first_unfinished(self) -> str | None:
        """The key of the first unfinished statement, or None if no statement has finished."""
        if not self.finished:
            return None
        if self.stopped_in:
            return self.stopped_in[-1]
        return str(sum(key.isdecimal() for key in self.finished))  # it was stopped between two statements

    @property
    def stopped_in(self) -> list[str]:
        return self.open if self.open_at_stop is None else self.open_at_stop


@dataclass(frozen=True)
class Output:
    """A message of the Jupyter protocol that has passed the supervisor's checks."""

    kind: str
    content: Mapping[str, object]
    parent: str  # the id of its request
    metadata: Mapping[str, object] = field(default_factory=dict)
    buffers: Sequence[bytes] = ()


class Frontend:
    """A client, called on the supervisor's thread. This base class shows no output and provides no input."""

    interrupts = 0  # interrupts that have not been forwarded yet
    answer: str | None = None  # to the last `ask_person`
    debugger: "Debugger | None" = None

    def publish(self, output: Output) -> None:
        """Shows a message."""

    def ask_person(self, prompt: str, password: bool) -> None:
        """Prompts the user for input. `answer` is None until a line has been typed."""

    def listeners(self) -> Mapping[object, Callable[[], None]]:
        """Returns the sockets and descriptors that must be served even while a cell runs, with their handlers."""
        return {}


@dataclass(eq=False)
class Request:
    """A message of the Jupyter protocol's shell channel, with what the supervisor adds to it."""

    kind: str
    content: dict[str, object]
    header: dict[str, str] = field(default_factory=lambda: {"msg_id": uuid.uuid4().hex})
    metadata: dict[str, object] = field(default_factory=dict)
    buffers: Sequence[bytes] = ()
    sealed: SealedCell | None = None
    visible_text: str | None = None  # for a test during grading: its text without the hidden part
    count: int = 1
    typed: list[str] = field(default_factory=list)  # lines typed at input(), kept for a replay
    seconds_left: float = float("inf")  # what remains of the notebook's time limit
    endless: frozenset[str] = frozenset()  # the `timeouts` of this cell in an earlier run
    resumption: Resumption = field(default_factory=Resumption)
    command: RestoreCommand | None = None  # if set, the kernel receives this instead of a Jupyter message

    @property
    def id(self) -> str:
        return self.header["msg_id"]

    @property
    def code(self) -> str:
        return str(self.content.get("code", ""))

    @property
    def is_cell(self) -> bool:
        """Whether the user ran this code. Editors keep their own requests out of the history, and hide the output."""
        is_stored = not self.content.get("silent") and self.content.get("store_history", True)
        return self.kind == "execute_request" and bool(is_stored)

    @property
    def policy(self) -> str | None:
        return self.sealed.policy if self.sealed else None


@dataclass
class RequestResult:
    reply: dict[str, object] = field(default_factory=dict)
    metadata: dict[str, object] = field(default_factory=dict)
    ending: Ending = Ending.FINISHED
    stop: Violation | None = None  # set if the supervisor stopped the request
    is_stop_shown: bool = False  # the kernel obeyed the stop and has already shown it
    failure: str | None = None  # an internal error of Ares in the kernel
    test: Done | None = None  # the report on a trusted cell, which is reliable only if the examiner sent it
    seconds: float = 0  # run time, excluding waits for a CPU core
    waited: float = 0  # seconds spent waiting for a CPU core
    output: int = 0
    progress: Progress = field(default_factory=Progress)
    timeouts: frozenset[str] = frozenset()  # the keys of the statements that timed out, or WHOLE_CELL
    random_state: str | None = None  # the reply to `GetRandomState`

    @property
    def error(self) -> str | None:
        """The name of the error that the request ended with, if any."""
        return None if self.reply.get("status") == "ok" else str(self.reply.get("ename", "Error"))


@dataclass(frozen=True)
class RunMode:
    """Settings that depend on why the notebook is run."""

    unattended: bool = False  # there is no user, so lost work is replayed automatically
    grading: bool = False  # only the kernel writes to the working folder
    learning: bool = False
    guard: bool = True
    seed: int | None = None  # for the random generators; None picks a new one
    is_confirmation: bool = False  # nobody reads the output, and both processes draw the numbers that one would
    environment: Mapping[str, str] | None = None  # the source of `allow.env` values; None means os.environ
