"""What the supervisor's core knows of its user: a front end over ZeroMQ, or a notebook that is being run."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ares_kernel.assignment.seal import SealedCell
from ares_kernel.protocol.messages import RestoreCommand
from ares_kernel.protocol.state import Doubt, Ending, Resumption
from ares_kernel.supervisor.progress import Progress
from ares_kernel.violations.record import Violation

if TYPE_CHECKING:
    from ares_kernel.supervisor.jupyter.debugger import Debugger


@dataclass(frozen=True)
class Output:
    """A message of the Jupyter protocol that has passed the supervisor's checks."""

    kind: str
    content: Mapping[str, object]
    parent: str  # the id of its request
    metadata: Mapping[str, object] = field(default_factory=dict)
    buffers: Sequence[bytes] = ()


class Frontend:
    """Its methods are called on the supervisor's one thread. This one shows nothing, and asks nobody."""

    interrupts = 0  # not yet passed on
    debugger: "Debugger | None" = None

    def publish(self, output: Output) -> None:
        """Shows a message."""

    def ask_person(self, prompt: str, password: bool) -> None:
        """`take_answer` gives what the person typed."""

    def take_answer(self) -> str | None:
        return None

    def listeners(self) -> Mapping[object, Callable[[], None]]:
        """Sockets and descriptors that need an answer even while a cell runs."""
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
    visible_text: str | None = None  # of a test in grading: its text without the hidden part
    count: int = 1
    typed: list[str] = field(default_factory=list)  # at input(), kept for a replay
    seconds_left: float = float("inf")  # of the notebook's time
    resumption: Resumption = field(default_factory=Resumption)
    command: RestoreCommand | None = None  # if set, the kernel receives this instead of a Jupyter message

    @property
    def id(self) -> str:
        return self.header["msg_id"]

    @property
    def code(self) -> str:
        return str(self.content.get("code", ""))

    @property
    def policy(self) -> str | None:
        return self.sealed.policy if self.sealed else None


@dataclass(frozen=True)
class TestReport:
    """What the process that ran a trusted cell says of it. Only an examiner's word can be relied on."""

    __test__ = False  # for pytest

    finished: bool  # it ran to its end
    has_value: bool  # its last expression was shown
    number: str | None  # that value, where it can be partial credit
    doubt: int = Doubt.NONE


@dataclass
class RequestResult:
    """What became of a request."""

    reply: dict[str, object] = field(default_factory=dict)
    metadata: dict[str, object] = field(default_factory=dict)
    ending: Ending = Ending.FINISHED
    stop: Violation | None = None  # by the supervisor
    is_stop_shown: bool = False  # by the kernel, which obeyed it
    failure: str | None = None  # of Ares, in the kernel
    test: TestReport | None = None
    seconds: float = 0  # as an idle machine would take them
    waited: float = 0  # for a core, besides
    output: int = 0
    progress: Progress = field(default_factory=Progress)
    random_state: str | None = None  # the reply to `GetRandomState`

    @property
    def error(self) -> str | None:
        """The name of the error that it ended with."""
        return None if self.reply.get("status") == "ok" else str(self.reply.get("ename", "Error"))


@dataclass(frozen=True)
class RunMode:
    """What a notebook is run for."""

    unattended: bool = False  # nobody is there, so lost work is replayed at once
    grading: bool = False  # the folder is the kernel's own
    learning: bool = False
    guard: bool = True
    seed: int | None = None  # of the random generators; left out, a new one
    draws_like_examiner: bool = False  # a single process takes the examiner's seed, so tests draw the same values
    environment: Mapping[str, str] | None = None  # where `allow.env` takes its values; left out, this process's
