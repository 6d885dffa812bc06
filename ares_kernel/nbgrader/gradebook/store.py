"""Stores the submissions whose runs have ended, several to a transaction.

A kill at any moment leaves nothing that the next run does not mend, because of the order:

1. The record says that grading is in progress, from before the earlier results are touched (`preparing.py`).
2. The files other than notebooks go to autograded/.
3. The grades of a batch are committed together.
4. The notebooks follow, so that none is ever there without its grades.
5. The record says that the submission is done (`grader.py`).

No submission waits for a batch to fill. The gradebook is locked in step 3 only, so a Formgrader gets its turn.
"""

import functools
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.grading.selection import PendingSubmission
from ares_kernel.nbgrader.gradebook.scoring import Scored, score
from ares_kernel.nbgrader.preprocessors import autograding
from ares_kernel.nbgrader.storing import store_files, store_student_view
from ares_kernel.nbgrader.submissions import clear_results
from ares_kernel.nbgrader.tasks import Grading, Task
from ares_kernel.util.file_writing import CannotWrite, writing_to

LOCK_SECONDS = 0.1  # after which a batch takes no further submission


@dataclass(frozen=True, eq=False)
class Run:
    """A submission that is back from its worker."""

    due: PendingSubmission
    task: Task
    outcome: JobOutcome


def score_in_batches(grading: Grading, runs: list[Run]) -> Iterator[tuple[Run, Scored | Exception]]:
    """Steps 2 and 3. Yields each run once its grades are committed, or with the error that has left it with none."""
    waiting: deque[Run] = deque()
    for run in runs:
        try:
            _store_files(grading, run)
        except Exception as error:
            _clear(grading, run)
            yield run, error
        else:
            waiting.append(run)
    while waiting:
        batch = _score_batch(grading, waiting)
        for run, scored in batch.items():
            if isinstance(scored, Exception):
                _clear(grading, run)
            else:  # the earlier record does not tell of these grades
                grading.backups.drop(grading.records.file_for(run.due.record.student))
        yield from batch.items()


def _score_batch(grading: Grading, waiting: deque[Run]) -> dict[Run, Scored | Exception]:
    """Takes at least one. A course's own code gets a transaction for each, since it may be slow, or roll back."""
    seconds = LOCK_SECONDS if grading.steps.is_stock_scoring else 0
    taken = [waiting.popleft()]
    batch = {}
    try:
        with grading.gradebook.batch(keep=not grading.order.is_dry), autograding():
            end = time.monotonic() + seconds
            while True:
                run = taken[-1]
                work = functools.partial(score, grading, run.task, run.outcome, run.due.is_same_work)
                batch[run] = grading.gradebook.attempt(work)
                if not waiting or time.monotonic() >= end:
                    break
                taken.append(waiting.popleft())
    except CannotWrite:
        raise
    except Exception as error:
        return dict.fromkeys(taken, error)
    return batch


def _store_files(grading: Grading, run: Run) -> None:
    if not grading.order.is_dry:
        with writing_to(run.task.job.place):
            store_files(run.task, run.outcome)


def _clear(grading: Grading, run: Run) -> None:
    if not grading.order.is_dry:
        clear_results(grading, run.due.record.student, run.task.submission)


def store_notebooks(grading: Grading, run: Run, scored: Scored) -> None:
    """Step 4."""
    converter = grading.converter
    store_student_view(converter, run.task, run.outcome)
    for output, resources in scored.notebooks:
        converter.write_single_notebook(output, resources)
    converter.set_permissions(grading.assignment, run.due.record.student)
