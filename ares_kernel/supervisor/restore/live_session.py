"""The session of a person, who decides when lost work is restored."""

import logging
import re
import secrets
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.language import _
from ares_kernel.protocol.messages import DropFileCaches, GetRandomState, RestoreCommand, SetRandomState
from ares_kernel.protocol.state import Ending
from ares_kernel.supervisor.deadlines import CEILING_SECONDS
from ares_kernel.supervisor.frontend import Frontend, Request, RequestResult, RunMode
from ares_kernel.supervisor.history import HistoryEntry
from ares_kernel.supervisor.process.launchers import Launcher
from ares_kernel.supervisor.restore import variables
from ares_kernel.supervisor.restore.journal import Journal
from ares_kernel.supervisor.restore.timeline import IS_SUPPORTED, Rewind, Timeline, TimelineStep, reach_of
from ares_kernel.supervisor.session import RestoreReport, Session

log = logging.getLogger(__name__)

# Otter's export changes no variable, and a replay would write a second zip file.
_ONLY_EXPORTS = re.compile(r"(\s*#.*\n)*\s*grader\.export\([^()]*\)\s*")


class LiveSession(Session):
    """Follows the variables and files of each cell, and performs `%ares restore`."""

    def __init__(self, config: SandboxConfig, launcher: Launcher, front: Frontend, mode: RunMode) -> None:
        super().__init__(config, launcher, front, mode)
        self._timeline = Timeline(reach_of(config), Path(launcher.root, f"versions-{secrets.token_hex(8)}"))
        self._variables = variables.Variables()
        self._replayed = variables.Variables()
        self._pending_lines = self._recover()

    def _recover(self) -> list[str]:
        """Puts back the files of a restore that a machine crash interrupted. Returns messages for the user."""
        lines: list[str] = []
        if self._timeline.access.roots:
            try:
                for journal in Journal.left_over(self._timeline.access, self.config.folder):
                    journal.recover(self.config.policy.limits.timeout + CEILING_SECONDS)
                    lines += variables.kept_aside(journal.kept, self.config.folder)
            except (OSError, ValueError):
                log.warning("The files of an earlier restore cannot be put back", exc_info=True)
        return lines

    def ask(self, request: Request) -> RequestResult:
        result = super().ask(request)
        if not request.is_cell:  # a replay does not repeat it, but it can change variables, as a widget's callback does
            self._variables.note(result.progress.variables, None)
        return result

    def _run_cell(self, request: Request) -> RequestResult:
        if not request.is_cell:
            return super()._run_cell(request)
        if self._pending_lines:
            self._print(request, self._pending_lines)
            self._pending_lines = []
        step = self._timeline.before_cell()
        result = self._try(request)
        self._timeline.after_cell(step, result.progress)
        self._variables.note(result.progress.variables, request)
        if result.ending is Ending.KILLED and result.progress.finished:
            self._variables.note_kill(request)
        generators = None
        if (result.ending.is_cut_short or result.progress.was_interrupted) and not self._is_lost:
            with self.outputs.silence():  # a stopped statement may have drawn values, but is not replayed
                generators = self._send(request, GetRandomState()).random_state
        if not _ONLY_EXPORTS.fullmatch(request.code):
            self._history.remember_for_restore(request, result, step, generators, self._is_lost)
        return result

    def _restore(self, request: Request) -> RestoreReport:
        self._front.interrupts = 0
        with self.outputs.silence():
            report = self._replay_with_files(request)
        self._is_lost = not report.is_complete or (bool(self._history.entries) and not self.kernels.are_running)
        self.replays += 1
        return report

    def _replay_with_files(self, request: Request) -> RestoreReport:
        self.kernels.close()
        self._replayed = variables.Variables()
        try:
            rewind = Rewind(self._timeline, self.config.folder) if self._timeline.access.roots else None
        except OSError as error:
            text = _("Nothing was run, because no safe copy of your files can be made: {error}")
            return RestoreReport(lines=[text.format(error=error)])
        report = RestoreReport()
        try:
            report.is_complete = self._history.replay(
                lambda entry: self._replay_entry(entry, rewind), self._shorten_if_fatal, report.notices
            )
        except OSError:
            log.warning("A restore has failed on a file", exc_info=True)
        finally:
            if not report.is_complete:
                self.kernels.close()  # so that nothing writes any more
            if rewind:
                rewind.finish()
        if report.is_complete:
            if self._timeline.written:
                self._send(request, DropFileCaches())
            report.lines = [*self._summary(), *self._replayed.differences_from(self._variables)]
            self._variables = self._replayed  # the next restore is compared with these
        else:
            text = _("The restore did not finish. Your earlier cells are still recorded. Run %ares restore again.")
            report.lines = [text]
        if rewind:
            report.lines += variables.of_files(rewind, self.config.folder)
        return report

    def _shorten_if_fatal(self, entry: HistoryEntry, result: RequestResult) -> bool:
        if self.kernels.are_running:
            return False
        self._history.shorten(entry, result)
        self._replayed = variables.Variables()
        return True

    def _replay_entry(self, entry: HistoryEntry, rewind: Rewind | None) -> RequestResult | None:
        """Replays one cell. Returns None if the user interrupted it, or if the kernel was killed from outside."""
        step = entry.step or TimelineStep(0)
        has_files = rewind is not None and rewind.before_cell(step)
        if self._front.interrupts:
            return None
        self.kernels.start()
        if self._front.interrupts:
            return None
        if has_files and self._send(entry.request, DropFileCaches()).progress.was_interrupted:
            return None
        result = self._execute(replace(entry.request, seconds_left=float("inf")))
        changes = result.progress.variables
        if entry.generators and result.ending is not Ending.KILLED and not self._front.interrupts:
            changes |= self._send(entry.request, SetRandomState(entry.generators)).progress.variables
        self._replayed.note_replay(changes, entry.request, self._variables)
        if rewind:
            rewind.after_cell(step, result.progress)
        if result.progress.was_interrupted or (result.stop and result.stop.action == "killed"):
            return None
        return result

    def _send(self, request: Request, command: RestoreCommand) -> RequestResult:
        """Runs a command in the student's kernel, under the same limits as a cell."""
        return self._execute(Request("restore_command", {}, request.header, command=command))

    def _summary(self) -> Iterator[str]:
        requests = [entry.request for entry in self._history.entries]
        yield variables.ran(sum(bool(request.code) for request in requests))
        if cells := ", ".join(str(request.count) for request in requests if request.resumption.end_at):
            yield _(
                "These cells ran only up to the statement that was stopped or failed, so the rest is missing: {cells}"
            ).format(cells=cells)
        if cells := ", ".join(str(request.count) for request in requests if request.id in self.outputs.with_widgets):
            yield _("Widgets do not answer until you run these cells again: {cells}").format(cells=cells)
        if not IS_SUPPORTED and any(rights.allow.files for rights in self.config.all_rights(trusted=False)):
            yield _("On this system, the cells have also written their files again.")
