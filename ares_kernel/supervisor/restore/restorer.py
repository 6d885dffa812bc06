"""Records what `%ares restore` needs around each cell, and performs the restore."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.protocol.messages import DropFileCaches, GetRandomState, RestoreCommand, SetRandomState
from ares_kernel.protocol.state import Ending
from ares_kernel.supervisor.deadlines import CEILING_SECONDS
from ares_kernel.supervisor.frontend import Frontend, Request, RequestResult
from ares_kernel.supervisor.history import History, HistoryEntry
from ares_kernel.supervisor.kernels import Kernels
from ares_kernel.supervisor.restore import variables
from ares_kernel.supervisor.restore.file_access import IS_SUPPORTED
from ares_kernel.supervisor.restore.journal import Journal
from ares_kernel.supervisor.restore.timeline import Rewind, Timeline, TimelineStep, reach_of
from ares_kernel.supervisor.restore.variables import Variables
from ares_kernel.violations.record import Violation

log = logging.getLogger(__name__)


def asks_for_restore(code: str) -> bool:
    """Whether the cell contains only `%ares restore`, apart from comments."""
    return [word for line in code.splitlines() for word in line.partition("#")[0].split()] == ["%ares", "restore"]


@dataclass
class RestoreReport:
    """The result of one restore."""

    is_complete: bool = False
    notices: dict[int, Violation] = field(default_factory=dict)  # by the cell's number
    lines: list[str] = field(default_factory=list)


class Restorer:
    """Restores an interactive session. The caller must silence the outputs."""

    def __init__(
        self,
        config: SandboxConfig,
        scratch: Path,
        front: Frontend,
        kernels: Kernels,
        history: History,
        execute: Callable[[Request], RequestResult],
    ) -> None:
        self.timeline = Timeline(reach_of(config), scratch)
        self.with_widgets: set[str] = set()  # the ids of requests
        self.variables = Variables()
        self._replayed = Variables()
        self._config = config
        self._front = front
        self._kernels = kernels
        self._history = history
        self._execute = execute

    def recover(self) -> list[str]:
        """Puts back the files of a restore that a machine crash interrupted. Returns messages for the user."""
        lines: list[str] = []
        if self.timeline.access.roots:
            try:
                for journal in Journal.left_over(self.timeline.access, self._config.folder):
                    journal.recover(self._config.policy.limits.timeout + CEILING_SECONDS)
                    lines += variables.kept_aside(journal.kept, self._config.folder)
            except (OSError, ValueError):
                log.warning("The files of an earlier restore cannot be put back", exc_info=True)
        return lines

    def generators_after(self, request: Request) -> str | None:
        """Returns the random generator states. A stopped statement may have drawn values, but is not replayed."""
        return self._send(request, GetRandomState()).random_state

    def restore(self, request: Request) -> RestoreReport:
        self._kernels.close()
        self._replayed = Variables()
        report = RestoreReport()
        try:
            rewind = Rewind(self.timeline, self._config.folder) if self.timeline.access.roots else None
        except OSError as error:
            report.lines.append(variables.no_space(error))
            return report
        try:
            report.is_complete = self._history.replay(
                lambda entry: self._run(entry, rewind), self._shorten_if_fatal, report.notices
            )
        except OSError:
            log.warning("A restore has failed on a file", exc_info=True)
        finally:
            if not report.is_complete:
                self._kernels.close()  # so that nothing writes any more
            if rewind:
                rewind.finish()
        if report.is_complete and self.timeline.written:
            self._send(request, DropFileCaches())
        report.lines += self._summary() if report.is_complete else [variables.interrupted()]
        if report.is_complete:
            report.lines += variables.of_variables(self._replayed.differences_from(self.variables))
            self.variables = self._replayed.as_original()
        if rewind:
            report.lines += variables.of_files(rewind, self._config.folder)
        return report

    def _shorten_if_fatal(self, entry: HistoryEntry, result: RequestResult) -> bool:
        if self._kernels.are_running:
            return False
        self._history.shorten(entry, result)
        self._replayed = Variables()
        return True

    def _run(self, entry: HistoryEntry, rewind: Rewind | None) -> RequestResult | None:
        """Replays one cell. Returns None if the user interrupted it, or if the kernel was killed from outside."""
        step = entry.step or TimelineStep(0)
        has_files = rewind is not None and rewind.before_cell(step)
        if self._front.interrupts:
            return None
        self._kernels.start()
        if self._front.interrupts:
            return None
        if has_files and self._send(entry.request, DropFileCaches()).progress.was_interrupted:
            return None
        result = self._execute(replace(entry.request, seconds_left=float("inf")))
        changes = result.progress.variables
        if entry.generators and result.ending is not Ending.KILLED and not self._front.interrupts:
            changes |= self._send(entry.request, SetRandomState(entry.generators)).progress.variables
        self._replayed.note_replay(changes, entry.request, self.variables)
        if rewind:
            rewind.after_cell(step, result.progress)
        if result.progress.was_interrupted or (result.stop and result.stop.action == "killed"):
            return None
        return result

    def _send(self, request: Request, command: RestoreCommand) -> RequestResult:
        """Runs a command in the student's kernel, under the same limits as a cell."""
        return self._execute(Request("restore_command", {}, request.header, command=command))

    def _summary(self) -> list[str]:
        requests = [entry.request for entry in self._history.entries]
        lines = [variables.ran(sum(bool(request.code) for request in requests))]
        if cells := [request.count for request in requests if request.resumption.end_at]:
            lines.append(variables.in_part(cells))
        if cells := [request.count for request in requests if request.id in self.with_widgets]:
            lines.append(variables.widgets(cells))
        if not IS_SUPPORTED and any(rights.allow.files for rights in self._config.all_rights(trusted=False)):
            lines.append(variables.files_written_again())
        return lines
