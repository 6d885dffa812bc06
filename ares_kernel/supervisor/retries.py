"""Whether a cell that was stopped goes on, and how. kernel/statements.py has the idea."""

from dataclasses import replace

from ares_kernel.protocol.state import Ending, Resumption
from ares_kernel.supervisor.frontend import Request, RequestResult

MAX_RESTARTS = 10  # in order to go on with a cell; after them, a cell that is killed ends there
MAX_TRIES = 100  # of one cell


def needs_restart(request: Request, result: RequestResult) -> bool:
    """A test starts afresh too, or what it imports could carry work over from one try to the next."""
    return result.ending is not Ending.STOPPED or request.sealed is not None


def next_try(request: Request, result: RequestResult, restarts: int) -> Request | None:
    """The same cell, without the statement that was stopped."""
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
