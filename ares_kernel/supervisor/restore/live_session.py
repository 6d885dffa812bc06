"""The session of a person, who decides when lost work is restored."""

import re
import secrets
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.protocol.state import Ending
from ares_kernel.supervisor.frontend import Frontend, Output, Request, RequestResult, RunMode
from ares_kernel.supervisor.process.launchers import Launcher
from ares_kernel.supervisor.restore.restorer import Restorer, RestoreReport
from ares_kernel.supervisor.session import Session

# Otter's export changes no variable, and a replay would write a second zip file.
_ONLY_EXPORTS = re.compile(r"(\s*#.*\n)*\s*grader\.export\([^()]*\)\s*")


class LiveSession(Session):
    """Follows the variables and files of each cell, for `%ares restore`."""

    def __init__(self, config: SandboxConfig, launcher: Launcher, front: Frontend, mode: RunMode) -> None:
        super().__init__(config, launcher, front, mode)
        scratch = Path(launcher.root, f"versions-{secrets.token_hex(8)}")
        self._restorer = Restorer(config, scratch, front, self._kernels, self._history, self._execute)
        self._pending_lines = self._restorer.recover()

    def _publish(self, output: Output) -> None:
        if output.kind == "comm_open":
            self._restorer.with_widgets.add(self.outputs.parent)
        super()._publish(output)

    def _after_other_request(self, result: RequestResult) -> None:
        self._restorer.variables.note(result.progress.variables, None)

    def _run_cell(self, request: Request, remember: bool) -> RequestResult:
        if not remember:
            result = super()._run_cell(request, remember)
            self._after_other_request(result)
            return result
        restorer = self._restorer
        if self._pending_lines:
            self._print(request, self._pending_lines)
            self._pending_lines = []
        step = restorer.timeline.before_cell()
        result = self._try(request)
        restorer.timeline.after_cell(step, result.progress)
        restorer.variables.note(result.progress.variables, request)
        if result.ending is Ending.KILLED and result.progress.finished:
            restorer.variables.note_kill(request)
        generators = None
        if (result.ending.is_cut_short or result.progress.was_interrupted) and not self._is_lost:
            with self.outputs.silence():
                generators = restorer.generators_after(request)
        if not _ONLY_EXPORTS.fullmatch(request.code):
            self._history.remember_for_restore(request, result, step, generators, self._is_lost)
        return result

    def _restore(self, request: Request) -> RestoreReport:
        self._front.interrupts = 0
        with self.outputs.silence():
            report = self._restorer.restore(request)
        self._is_lost = not report.is_complete or (bool(self._history.entries) and not self._kernels.are_running)
        self.replays += 1
        return report
