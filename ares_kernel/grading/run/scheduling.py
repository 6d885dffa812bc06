"""Decides the order in which jobs run, and which of them are repeated."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

from ares_kernel.grading.run.jobs import JobOutcome

log = logging.getLogger(__name__)

T = TypeVar("T")
TRIES_ALONE = 2
LARGEST_GROUP = 10  # between groups, the workers get new jobs and the gradebook is unlocked


class PoolLost(Exception):
    """No more jobs can run. This ends the run, and no submission is blamed for it."""


def run_in_groups(
    tasks: Iterator[T], submit: Callable[[T], "Future[JobOutcome]"], at_once: Callable[[], int]
) -> Iterator[list[tuple[T, "Future[JobOutcome]"]]]:
    """Yields groups of finished tasks, oldest first, each with its last run. It never waits for a group to fill.

    A run that broke or is inconclusive is repeated on its own at the end, because another job may have used up the
    cores or the memory, or killed the worker.
    """
    running: dict[Future[JobOutcome], T] = {}
    to_repeat: list[T] = []
    while True:
        while len(running) < at_once() and (task := next(tasks, None)):
            running[submit(task)] = task
        if not running:
            break
        done = wait(running, return_when=FIRST_COMPLETED).done
        ended = []
        for future in [each for each in running if each in done][:LARGEST_GROUP]:
            task = running.pop(future)
            if _has_broken(future) or future.result().is_inconclusive:
                log.debug("A run broke or is inconclusive, and will be repeated alone", exc_info=future.exception())
                to_repeat.append(task)
            else:
                ended.append((task, future))
        yield ended
    for task in to_repeat:
        for _ in range(TRIES_ALONE):
            future = submit(task)
            if not _has_broken(future) and not future.result().machine_fault:
                break
        yield [(task, future)]


def _has_broken(future: "Future[JobOutcome]") -> bool:
    error = future.exception()
    if isinstance(error, PoolLost):
        raise error
    return error is not None
