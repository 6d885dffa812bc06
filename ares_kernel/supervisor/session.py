"""One notebook's kernels: starts them, answers for them when they die, and replays what was lost."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ares_kernel.kernel.setup import Setup
from ares_kernel.policy.errors import SetupError
from ares_kernel.room import private
from ares_kernel.supervisor.child import Child
from ares_kernel.supervisor.front import Front, Mode, Request, Result
from ares_kernel.supervisor.launchers import Launcher
from ares_kernel.supervisor.outputs import Outputs
from ares_kernel.supervisor.relay import Fatal, Relay
from ares_kernel.trust.charter import Charter
from ares_kernel.violations import stops, wording
from ares_kernel.violations.record import Place, Violation

STOPPED = ("CellTimeout", "LimitExceeded", "CellCrashed", "KeyboardInterrupt")
_REPLAY_BUDGET = 5  # times the notebook's limit, for all replays together


class Session:
    def __init__(self, charter: Charter, launcher: Launcher, front: Front, mode: Mode) -> None:
        self.charter, self._launcher, self._front, self._mode = charter, launcher, front, mode
        self.outputs = Outputs(front.publish)
        self.before_restart: Callable[[], None] = lambda: None
        self.count = 1  # of the next cell
        self.replays = 0
        self._relay: Relay | None = None
        self._children: list[Child] = []
        self._history: list[tuple[Request, str | None]] = []  # each cell, and the error that it ended with
        self._is_lost = False
        self._replay_seconds = 0.0

    @property
    def layers(self) -> dict[str, str]:
        examiner = "active" if self.charter.policy.trusted.isolated else "not active"
        return {"supervisor": "active", "room": str(self._launcher.room), "examiner": examiner}

    @property
    def children(self) -> list[Child]:
        return self.start().children

    def start(self) -> Relay:
        if self._relay is None:
            try:
                for side, scratch in self._scratch_folders().items():
                    self._children.append(Child(self._launcher, self._setup(side, scratch), self._mode.grading))
                self._relay = Relay(self.charter, self._children, self._front, self.outputs)
            except Fatal as fatal:
                said = self.outputs.take_held() + ((fatal.child and fatal.child.read("stderr")) or "")
                raise SetupError(f"the kernel did not start:\n{said[-3000:]}") from None
            finally:
                if self._relay is None:
                    self.close()
        return self._relay

    def _scratch_folders(self) -> dict[str, str]:
        outer = tempfile.mkdtemp(prefix="", dir=self._launcher.root)
        if not self.charter.policy.trusted.isolated:
            private.make(outer)
            return {"student": outer}
        # One temp folder for both, so that a test can hand over a file that it has made there.
        private.make(inner := os.path.join(outer, "student"))
        private.make(outer)
        return {"student": inner, "examiner": outer}

    def _setup(self, side: Any, scratch: str) -> Setup:
        mode, charter = self._mode, self.charter
        trusted = side == "examiner" or (charter.has_trusted_code and not charter.policy.trusted.isolated)
        names = {name for rights in charter.all_rights(trusted) for name in rights.allow.env}
        environment = {name: value for name, value in os.environ.items() if name in names or mode.learning}
        environment |= {"NBGRADER_EXECUTION": os.environ.get("NBGRADER_EXECUTION", "autograde")} if mode.grading else {}
        return Setup(
            charter=charter if side == "examiner" else charter.for_student(),
            scratch=scratch,
            environment=environment,
            abi=self._launcher.room.abi,
            layers=self.layers,
            side=side,
            unattended=mode.unattended,
            learning=mode.learning,
            guard=mode.guard,
        )

    def close(self) -> list[int]:
        children, self._children, self._relay = self._children, [], None
        return [child.close() for child in children]

    def idle(self, until: Any) -> bool | None:
        """None when there is no kernel to watch."""
        try:
            return self._relay.idle(until) if self._relay else None
        except Fatal as fatal:
            self.outputs.card(self._bury(fatal))
            return False

    def ask(self, request: Request) -> Result:
        """Always answers. SetupError means that no kernel can be started."""
        if request.kind != "execute_request":
            return self._exchange(replace(request, count=self.count))
        request.count = self.count
        counts = not request.content.get("silent") and request.content.get("store_history", True)
        self.count += bool(counts)
        if request.code.split() == ["%ares", "restore"]:
            result = self._restore_on_request(request)
        else:
            notices = self._restore() if self._is_lost and self._mode.unattended else []
            self.outputs.begin(request.header["msg_id"], 0)
            list(map(self.outputs.card, notices))
            result = self._execute(request)
            # A cell that fails for want of the lost variables is not part of the work.
            if (
                counts
                and result.error not in STOPPED
                and not (result.error and self._is_lost and not self._mode.unattended)
            ):
                self._history.append((request, result.error))
        result.reply["execution_count"] = request.count if counts else self.count - 1
        return result

    def _execute(self, request: Request) -> Result:
        if (
            self._replay_seconds > _REPLAY_BUDGET * self.charter.policy.limits.notebook_timeout
            or request.seconds_left <= 0
        ):
            return self._failed(
                request, Result(stop=wording.over_limit("notebook_timeout", self.charter.policy.limits))
            )
        result = self._exchange(request)
        if result.done.get("retired") and self._mode.unattended:
            self.close()
            self._is_lost = True
        if result.stop and result.error != result.stop.kind:
            return self._failed(request, result)
        if "status" not in result.reply:
            result.stop = stops.crashed(f"the kernel gave no answer ({result.done.get('failure', 'no cause')!s:.200})")
            return self._failed(request, result)
        return result

    def _failed(self, request: Request, result: Result) -> Result:
        assert result.stop
        self.outputs.parent = request.header["msg_id"]
        result.reply = {"status": "error", "user_expressions": {}, "payload": [], **self.outputs.fail(result.stop)}
        result.done = {}
        return result

    def _exchange(self, request: Request) -> Result:
        relay = self.start()
        student, *examiners = relay.children
        try:
            if not examiners or request.kind not in ("execute_request", "comm_msg"):
                return relay.exchange(request, student)
            if request.sealed and request.sealed.role == "test":
                return relay.exchange(request, examiners[0], student)
            if request.sealed:
                return self._set_up_both(relay, request)
            return relay.exchange(request, student, examiners[0])
        except Fatal as fatal:
            result = Result(stop=self._bury(fatal), seconds=relay.seconds)
            if request.kind != "execute_request":
                self.outputs.card(result.stop)  # type: ignore[arg-type]
            return result

    def _set_up_both(self, relay: Relay, request: Request) -> Result:
        student, examiner = relay.children
        muted, self.outputs.muted = self.outputs.muted, True
        try:
            relay.exchange(request, examiner)
        finally:
            self.outputs.muted = muted
        return relay.exchange(request, student, examiner)

    def _bury(self, fatal: Fatal) -> Violation:
        assert self._relay
        relay, children = self._relay, self._children
        frames = [frame for child in children for frame in child.stack(ask=fatal.violation is not None)]
        relay.drain()
        statuses = self.close()
        violation = fatal.violation or stops.ended(statuses[children.index(fatal.child or children[0])])
        violation.place = self._place(frames, relay.cells)
        note = stops.REPLAYED if self._mode.unattended else stops.LOST
        violation.explanation = f"{violation.explanation}\n{note}".strip()
        self._is_lost = True
        return violation

    def _place(self, frames: list[tuple[str, int, str]], cells: dict[str, Request]) -> Place | None:
        places = []
        for file, line, function in frames:
            if cell := cells.get(file):
                source = "".join(cell.code.lstrip("\n").splitlines()[line - 1 : line]).strip()
                name = "" if function.startswith("<") else function
                places.append(Place(f"Cell {cell.count}", line, source, name, cell.sealed is not None))
        return min(places, key=lambda place: place.trusted, default=None)

    def _restore_on_request(self, request: Request) -> Result:
        was_lost, notices = self._is_lost, self._restore() if self._is_lost else []
        self.outputs.begin(request.header["msg_id"], 1000)
        list(map(self.outputs.card, notices))
        cells = len(self._history)
        text = f"Ran {cells} earlier cell{'s' * (cells != 1)} again.\n" if was_lost else "Nothing was lost.\n"
        self.outputs.write("stdout", "", text.encode())
        self.outputs.flush()
        return Result({"status": "ok", "user_expressions": {}, "payload": []})

    def _restore(self) -> list[Violation]:
        """Runs the earlier cells in a fresh kernel. Returns a notice for each that ended differently."""
        notices: dict[int, Violation] = {}
        self.outputs.flush()
        self.outputs.muted = True
        try:
            while self._is_lost:
                self.close()
                self.before_restart()
                self._is_lost, self.replays = False, self.replays + 1
                for request, before in list(self._history):
                    result = self._execute(replace(request, seconds_left=float("inf")))
                    self._replay_seconds += result.seconds * self._mode.grading
                    if result.error != before:
                        notices[request.count] = stops.replay_differs(request.count, before, result.error)
                    if result.error in STOPPED:
                        self._history.remove((request, before))
                    if self._is_lost:
                        break
        finally:
            self.outputs.flush()
            self.outputs.muted = False
        return list(notices.values())
