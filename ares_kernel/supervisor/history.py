"""Decides how a stopped cell continues, and records a session's cells to replay them and to locate a crash."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ares_kernel.protocol.state import Ending, Resumption
from ares_kernel.supervisor.frontend import Request, RequestResult
from ares_kernel.supervisor.restore.timeline import TimelineStep
from ares_kernel.violations import wording
from ares_kernel.violations.record import Place, Violation

MAX_RESTARTS = 10  # per session; after that, a killed cell is not continued
MAX_TRIES = 100  # of one cell
_MAX_FILENAME_LENGTH = 1000
_FIRST = "0"  # the key of a cell's first statement


def needs_restart(request: Request, result: RequestResult) -> bool:
    """A stopped test also needs a restart, or its imports could carry work over to the next attempt."""
    return result.ending is not Ending.STOPPED or request.sealed is not None


def next_try(request: Request, result: RequestResult, restarts: int) -> Request | None:
    """Returns the same request with the stopped statement skipped, or None if the cell cannot continue.

    kernel/execution/statement_runner.py explains the approach.
    """
    seconds_left = request.seconds_left - result.seconds
    is_stopped = result.ending in (Ending.STOPPED, Ending.RETIRED, Ending.KILLED)
    if not is_stopped or result.error == "GraderFault" or seconds_left <= 0:
        return None
    culprit = result.progress.stopped_in[-1:]
    earlier = request.resumption
    is_afresh = needs_restart(request, result)
    if is_afresh:
        if not culprit or restarts >= MAX_RESTARTS:
            return None
        # A statement that was only stopped runs again, because what it did before the stop is part of the work.
        resumption = Resumption.without((*earlier.killed, *culprit))
    elif culprit or result.progress.finished:
        finished = (*earlier.finished, *result.progress.finished)
        resumption = replace(earlier, stopped=(*earlier.stopped, *culprit), finished=finished)
    else:
        return None
    content = request.content | {"store_history": is_afresh}
    return replace(request, content=content, seconds_left=seconds_left, resumption=resumption)


@dataclass(frozen=True, eq=False)
class HistoryEntry:
    """A cell that a replay runs again."""

    request: Request
    error: str | None  # the name of the error that it ended with
    step: TimelineStep | None = None  # this field and the next are set only in interactive sessions
    generators: str | None = None  # random generator states, saved after a cell was cut short
    is_shortened: bool = False  # it killed the kernel during a restore, and was truncated


def _up_to(request: Request, end_at: str | None) -> Request:
    """Returns a request for the statements before `end_at`, or for none of them."""
    if end_at:
        return replace(request, resumption=Resumption(end_at=end_at))
    return Request(
        request.kind, {"code": ""}, request.header, count=request.count, resumption=Resumption(end_at=_FIRST)
    )


class History:
    """The cells that a session has run. The history outlives the kernels."""

    def __init__(self) -> None:
        self.entries: list[HistoryEntry] = []
        self._files: dict[str, Request] = {}  # by the cell's file name in stack traces
        self._last_named: Request | None = None

    def remember(self, request: Request, result: RequestResult) -> None:
        """Records a cell that the kernel survived. For other student cells, records the finished statements."""
        if not result.ending.is_cut_short or (result.ending is Ending.STOPPED and result.seconds):
            self.entries.append(HistoryEntry(request, result.error))
        elif request.sealed is None and result.progress.stopped_in:
            resumption = replace(request.resumption, end_at=result.progress.stopped_in[0])
            self.entries.append(HistoryEntry(replace(request, resumption=resumption), None))

    def remember_for_restore(
        self, request: Request, result: RequestResult, step: TimelineStep, generators: str | None, is_lost: bool
    ) -> None:
        """Records a cell for `%ares restore`. `is_lost` says that the kernel lacked the earlier cells' variables."""
        progress = result.progress
        error = result.error
        if result.ending.is_cut_short:
            request = _up_to(request, progress.first_unfinished if request.sealed is None else None)
            error = None
        elif is_lost and result.ending is Ending.FAILED:
            # The error may be due to a lost variable. The replay must not go on to statements that never ran.
            if not progress.variables and (progress.failed_in or _FIRST) == _FIRST:
                return
            if request.sealed is None:  # a trusted cell only runs as a whole
                request = _up_to(request, progress.failed_in)
                error = None
        self.entries.append(HistoryEntry(request, error, step, generators))

    def replay(
        self,
        run: Callable[[HistoryEntry], RequestResult | None],
        handle_crash: Callable[[HistoryEntry, RequestResult], bool],
        notices: dict[int, Violation],
    ) -> bool:
        """Runs all entries in order. Returns False if `run` aborts the replay by returning None.

        If an entry has cost the kernel, `handle_crash` must shorten or remove it and return True. The replay then
        starts over. `notices` receives a card, by cell number, for each cell that ends differently than it first did.
        """
        position = 0
        while position < len(self.entries):
            entry = self.entries[position]
            result = run(entry)
            if result is None:
                return False
            if result.error != entry.error:
                count = entry.request.count
                notices[count] = wording.replay_differs(count, entry.error, result.error)
            position = 0 if handle_crash(entry, result) else position + 1
        return True

    def shorten(self, entry: HistoryEntry, result: RequestResult) -> None:
        """Truncates an entry to the statements that finished in `result`. The second time, removes the entry."""
        position = self.entries.index(entry)
        end_at = result.progress.first_unfinished
        if end_at and result.progress.stopped_in and entry.request.sealed is None and not entry.is_shortened:
            self.entries[position] = replace(
                entry, request=_up_to(entry.request, end_at), error=None, is_shortened=True
            )
        else:
            del self.entries[position]

    def note_file(self, filename: str, request: Request) -> None:
        if request is not self._last_named:  # a cell has one name
            self._last_named = request
            self._files[filename[:_MAX_FILENAME_LENGTH]] = request

    def place_of(self, frames: list[tuple[str, int, str]]) -> Place | None:
        """Returns the student's innermost line among (file, line, function) frames, or else the instructor's."""
        places = []
        for file, line, function in frames:
            if cell := self._files.get(file):
                source = "".join(cell.code.lstrip("\n").splitlines()[line - 1 : line]).strip()
                name = "" if function.startswith("<") else function
                places.append(Place(f"Cell {cell.count}", line, source, name, cell.sealed is not None))
        return min(places, key=lambda place: place.trusted, default=None)
