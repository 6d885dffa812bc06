"""Decides whether and how a stopped cell continues. kernel/execution/statements.py explains the approach."""

from dataclasses import replace

from ares_kernel.protocol.state import Ending, Resumption
from ares_kernel.supervisor.frontend import Request, RequestResult

MAX_RESTARTS = 10  # per session; after that, a killed cell is not continued
MAX_TRIES = 100  # of one cell


def needs_restart(request: Request, result: RequestResult) -> bool:
    """A stopped test also needs a restart, or its imports could carry work over to the next attempt."""
    return result.ending is not Ending.STOPPED or request.sealed is not None


def next_try(request: Request, result: RequestResult, restarts: int) -> Request | None:
    """Returns the same request with the stopped statement skipped, or None if the cell cannot continue."""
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
