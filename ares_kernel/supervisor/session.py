"""Runs one notebook's requests, replies in place of kernels that die, and replays lost work."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.language import _
from ares_kernel.protocol.state import Ending, Resumption
from ares_kernel.supervisor.frontend import WHOLE_CELL, Frontend, Request, RequestResult, RunMode
from ares_kernel.supervisor.history import MAX_TRIES, History, HistoryEntry, needs_restart, next_try
from ares_kernel.supervisor.kernels import Kernels
from ares_kernel.supervisor.outputs import Outputs
from ares_kernel.supervisor.process.launchers import Launcher
from ares_kernel.supervisor.restore import variables
from ares_kernel.violations import wording
from ares_kernel.violations.errors import error_content
from ares_kernel.violations.record import Violation

_REPLAY_BUDGET = 5  # times the notebook's limit, for all replays together
_MAX_PRINTED = 50_000  # bytes
_CROWDED_SECONDS = 0.1
_CROWDED_SHARE = 0.5


def asks_for_restore(code: str) -> bool:
    """Whether the cell contains only `%ares restore`, apart from comments."""
    return [word for line in code.splitlines() for word in line.partition("#")[0].split()] == ["%ares", "restore"]


def error_reply(name: str, text: str) -> dict[str, object]:
    return {"status": "error", **error_content(name, text)}


@dataclass
class RestoreReport:
    is_complete: bool = False
    notices: dict[int, Violation] = field(default_factory=dict)  # by the cell's number
    lines: list[str] = field(default_factory=list)


class Session:
    """The state of one notebook across kernel restarts. It is used on the supervisor's thread."""

    def __init__(
        self,
        config: SandboxConfig,
        launcher: Launcher,
        front: Frontend,
        mode: RunMode,
        before_restart: Callable[[], None] = lambda: None,
    ) -> None:
        self.config = config
        is_lenient = mode.unattended and not mode.learning and not config.policy.grading.strict
        self.outputs = Outputs(front.publish, is_lenient)
        self.count = 1  # of the next cell
        self.replays = 0
        self.machine_fault: str | None = None  # why a cell ended, if the machine was at fault
        self.was_crowded = False  # a cell has failed while other programs took much of its time
        self._mode = mode
        self._front = front
        self._before_restart = before_restart
        self._history = History()
        self.kernels = Kernels(config, launcher, mode, front, self.outputs, self._history)
        self._is_lost = False  # the kernel has lost the state that the history built
        self._replay_seconds = 0.0

    def close(self) -> None:
        self.kernels.close()

    def idle(self, until: object) -> bool | None:
        """Waits between requests. Returns whether `until` is readable, or None if no kernel is running."""
        if not self.kernels.are_running:
            return None
        is_ready = self.kernels.idle(until)
        self._is_lost |= not self.kernels.are_running
        return is_ready

    def ask(self, request: Request) -> RequestResult:
        """Runs a request, and returns a result even if the kernel dies. Raises SetupError if none can start."""
        if request.kind != "execute_request":
            result = self.kernels.exchange(replace(request, count=self.count))
            if result.ending is Ending.KILLED and result.stop:
                self._is_lost = True
                self.outputs.card(result.stop)
            return result
        request.count = self.count
        if request.is_cell:
            self.count += 1
        result = self._restore_on_request(request) if asks_for_restore(request.code) else self._run_cell(request)
        result.reply["execution_count"] = self.count - 1
        return result

    def _run_cell(self, request: Request) -> RequestResult:
        attempt, result = self._keep_trying(request, self._try)
        self.outputs.muted_until = None
        self.outputs.send_late_errors()
        if request.is_cell:
            self._history.remember(replace(request, resumption=Resumption.without(attempt.resumption.killed)), result)
        return result

    def _keep_trying(
        self, request: Request, run: Callable[[Request], RequestResult], may_restart: bool = True
    ) -> tuple[Request, RequestResult]:
        """Reruns the cell, skipping each stopped statement, while that helps. Returns the last attempt."""
        attempt = request
        if self.outputs.is_lenient:  # each statement gets the full cell timeout, and this bounds their sum
            limit = max(self.config.policy.limits.notebook_timeout, self.config.rules[request.policy].limits.timeout)
            attempt = replace(request, seconds_left=min(request.seconds_left, limit))
        tries = [run(attempt)]
        while len(tries) < MAX_TRIES and (following := next_try(attempt, tries[-1], self.replays)):
            if needs_restart(attempt, tries[-1]):
                if not may_restart:
                    break
                self._is_lost = True
            attempt = following
            tries.append(run(attempt))
        result = tries[-1]
        for earlier in tries[:-1]:
            result.progress.skips.add(earlier.progress.skips)
            result.progress.checks |= earlier.progress.checks
        seconds = sum(each.seconds for each in tries)
        timeouts = frozenset(
            each.progress.stopped_in[-1] if each.progress.stopped_in and not request.sealed else WHOLE_CELL
            for each in tries
            if each.ending.is_cut_short and each.error == "CellTimeout" and each.seconds < request.seconds_left
        )
        return attempt, replace(result, seconds=seconds, waited=sum(each.waited for each in tries), timeouts=timeouts)

    def _try(self, request: Request) -> RequestResult:
        notices = self._replay() if self._mode.unattended else {}
        self.outputs.late_errors.clear()
        self.outputs.begin(request.id, 0)
        for notice in notices.values():
            self.outputs.card(notice)
        resumption = request.resumption
        if request.sealed is None and resumption.killed and resumption == Resumption.without(resumption.killed):
            self.outputs.muted_until = resumption.killed[-1]
        return self._execute(request)

    def _execute(self, request: Request) -> RequestResult:
        limits = self.config.policy.limits
        if request.seconds_left <= 0 or self._replay_seconds > _REPLAY_BUDGET * limits.notebook_timeout:
            result = RequestResult(ending=Ending.STOPPED, stop=wording.over_limit("notebook_timeout", limits))
        else:
            result = self.kernels.exchange(request)
        if result.ending is Ending.KILLED or (result.ending is Ending.RETIRED and self._mode.unattended):
            self.kernels.close()
            self._is_lost = True
        if result.stop is None and request.command is None and "status" not in result.reply:
            result.stop = wording.crashed(f"the kernel gave no answer ({result.failure or 'no cause':.200})")
            result.ending = Ending.STOPPED
        if result.stop and not result.is_stop_shown:
            self.outputs.parent = request.id
            result.reply = {"status": "error", "user_expressions": {}, "payload": [], **self.outputs.fail(result.stop)}
            result.test = None
        if result.stop and result.stop.action in ("killed", "busy"):
            self.machine_fault = result.stop.summary
        # On a busy machine a core is also slower, and a test may read the wall clock.
        if result.error and result.waited > max(_CROWDED_SECONDS, _CROWDED_SHARE * result.seconds):
            self.was_crowded = True
        return result

    def _restore(self, request: Request) -> RestoreReport:
        return RestoreReport(True, self._replay(), [variables.ran(len(self._history.entries))])

    def _restore_on_request(self, request: Request) -> RequestResult:
        nothing_lost = _(
            "There is nothing to restore: this kernel has not lost the results of any cell. "
            "If you restarted the kernel, your variables cannot be restored. Run your cells again from the top."
        )
        report = self._restore(request) if self._is_lost else RestoreReport(True, {}, [nothing_lost])
        self._print(request, report.lines)
        for notice in report.notices.values():
            self.outputs.card(notice)
        if not report.is_complete:  # so that the cells in the queue do not run without their variables
            return RequestResult(error_reply("KeyboardInterrupt", report.lines[0]))
        return RequestResult({"status": "ok", "user_expressions": {}, "payload": []})

    def _print(self, request: Request, lines: list[str]) -> None:
        self.outputs.begin(request.id, _MAX_PRINTED)
        self.outputs.write("stdout", "", "".join(f"{line}\n" for line in lines).encode(errors="replace"))
        self.outputs.flush()

    def _replay(self) -> dict[int, Violation]:
        """Runs lost cells in a fresh kernel. Returns a notice for each that ends differently."""
        notices: dict[int, Violation] = {}
        with self.outputs.silence():
            if self._is_lost:
                self._restart()
                self._history.replay(self._replay_cell, self._drop_if_fatal, notices)
        return notices

    def _restart(self) -> None:
        self.outputs.muted_until = None
        self.kernels.close()
        self._before_restart()
        self._is_lost = False
        self.replays += 1

    def _replay_cell(self, entry: HistoryEntry) -> RequestResult:
        request = replace(entry.request, seconds_left=float("inf"))
        _attempt, result = self._keep_trying(request, self._execute, may_restart=False)
        if self._mode.grading:
            self._replay_seconds += result.seconds
        return result

    def _drop_if_fatal(self, entry: HistoryEntry, result: RequestResult) -> bool:
        if not self._is_lost:
            return False
        self._history.entries.remove(entry)
        self._restart()
        return True
