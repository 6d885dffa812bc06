"""A session's processes: the student's kernel and, with isolation, the examiner."""

import hashlib
import logging
import os
import secrets
import signal
import tempfile
from dataclasses import dataclass, replace
from typing import Literal

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.language import _, joined
from ares_kernel.protocol.state import Ending, Setup
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.supervisor.frontend import Frontend, Request, RequestResult, RunMode
from ares_kernel.supervisor.history import History
from ares_kernel.supervisor.outputs import Outputs
from ares_kernel.supervisor.process.kernel_process import KernelLost, KernelProcess
from ares_kernel.supervisor.process.launchers import Launcher
from ares_kernel.supervisor.relay import Relay
from ares_kernel.util.errors import SetupError
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation

log = logging.getLogger(__name__)

Side = Literal["student", "examiner"]
_FROM_OUTSIDE = (-signal.SIGTERM, -getattr(signal, "SIGKILL", signal.SIGTERM))


@dataclass
class Kernels:
    """Starts the kernels on demand, routes each request to the right one, and explains why they ended."""

    _config: SandboxConfig
    _launcher: Launcher
    _mode: RunMode
    _front: Frontend
    _outputs: Outputs
    _history: History

    def __post_init__(self) -> None:
        self._seed = secrets.randbits(64) if self._mode.seed is None else self._mode.seed
        self._relay: Relay | None = None
        self._children: list[KernelProcess] = []

    @property
    def layers(self) -> dict[str, str]:
        examiner = "active" if self._config.policy.is_isolated else "not active"
        return {"supervisor": "active", "room": str(self._launcher.room), "examiner": examiner}

    @property
    def are_running(self) -> bool:
        return self._relay is not None

    def start(self) -> Relay:
        if self._relay:
            return self._relay
        try:
            for side, scratch in self._scratch_folders().items():
                self._children.append(KernelProcess(self._launcher, self._setup(side, scratch), self._mode.grading))
            relay = Relay(self._config, self._children, self._front, self._outputs, self._history)
            relay.wait_until_ready()
            self._relay = relay
        except KernelLost as fatal:
            child = fatal.child or self._children[0]
            raise SetupError(child.why_not_started(self._outputs.take_held())) from None
        finally:
            if self._relay is None:
                self.close()
        return relay

    def _scratch_folders(self) -> dict[Side, str]:
        outer = tempfile.mkdtemp(prefix="", dir=self._launcher.root)
        scratch_folders.make(outer)
        if not self._config.policy.is_isolated:
            return {"student": outer}
        # One temp folder for both, so that a test can hand over a file that it has made there.
        inner = os.path.join(outer, "student")
        scratch_folders.make(inner)
        return {"student": inner, "examiner": outer}

    def _setup(self, side: Side, scratch: str) -> Setup:
        stream = "student" if self._mode.is_confirmation else side
        return Setup(
            config=self._config if side == "examiner" else self._config.for_student(),
            scratch=scratch,
            environment=self._environment(side),
            abi=self._launcher.room.abi,
            layers=self.layers,
            side=side,
            # Where the examiner alone judges, the student's process must not be able to work out what a test draws.
            seed=int.from_bytes(hashlib.sha256(f"{stream} {self._seed}".encode()).digest()[:4]),
            is_confirmation=self._mode.is_confirmation,
            unattended=self._mode.unattended,
            learning=self._mode.learning,
            debug=log.isEnabledFor(logging.DEBUG),
            guard=self._mode.guard,
        )

    def _environment(self, side: Side) -> dict[str, str]:
        config = self._config
        runs_trusted_code = side == "examiner" or (config.has_trusted_code and not config.policy.is_isolated)
        names = {name for rights in config.all_rights(runs_trusted_code) for name in rights.allow.env}
        given = os.environ if self._mode.environment is None else self._mode.environment
        environment = {name: value for name, value in given.items() if name in names or self._mode.learning}
        if self._mode.grading:
            environment["NBGRADER_EXECUTION"] = os.environ.get("NBGRADER_EXECUTION", "autograde")
        return environment

    def exchange(self, request: Request) -> RequestResult:
        relay = self.start()
        try:
            return self._route(relay, request)
        except KernelLost as fatal:
            return replace(relay.result, reply={}, ending=Ending.KILLED, stop=self._end_for(fatal, relay))

    def _route(self, relay: Relay, request: Request) -> RequestResult:
        student, *examiners = relay.children
        if not examiners or request.kind not in ("execute_request", "comm_msg"):
            return relay.exchange(request, student)
        if request.sealed and request.sealed.role == "test":
            return relay.exchange(request, examiners[0], student)
        if request.sealed:  # a set-up cell runs on both sides, and shows its output once
            with self._outputs.silence():
                relay.exchange(request, examiners[0])
        return relay.exchange(request, student, examiners[0])

    def idle(self, until: object) -> bool:
        """Returns whether the socket `until` is readable. If the kernels must be ended meanwhile, shows why."""
        relay = self.start()
        try:
            return relay.idle(until)
        except KernelLost as fatal:
            self._outputs.card(self._end_for(fatal, relay))
            return False

    def close_files(self) -> None:
        if self._relay:
            with suppress_and_log(KernelLost, "A kernel has ended before it had closed its files"):
                self._relay.close_files()

    def close(self) -> list[int]:
        """Ends the kernels, and returns their exit statuses."""
        children = self._children
        self._children = []
        self._relay = None
        return [child.close() for child in children]

    def _end_for(self, fatal: KernelLost, relay: Relay) -> Violation:
        children = self._children
        frames = [frame for child in children for frame in child.stack(ask=fatal.violation is not None)]
        relay.poller.drain()
        status = self.close()[children.index(fatal.child or children[0])]
        ended = wording.killed_from_outside if status in _FROM_OUTSIDE else wording.ended
        has_broker_failed = any(child.process.has_broker_failed() for child in children)
        violation = wording.broker_failed() if has_broker_failed else fatal.violation or ended(status)
        log.debug("The kernels were ended: %s", violation.summary)
        violation.place = self._history.place_of(frames)
        note = wording.REPLAYED if self._mode.unattended else wording.LOST
        violation.explanation = joined("\n", filter(None, [violation.explanation, _(note)]))
        return violation
