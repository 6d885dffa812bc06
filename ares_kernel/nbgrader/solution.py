"""Runs the instructor's own solution as a submission would run. Nothing of it is stored."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from nbgrader import utils

from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.grading.files import Files
from ares_kernel.grading.inputs import source_digest
from ares_kernel.grading.isolation import IsolationDecision, has_lost_points, tests_that_need_one_process
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.grading.run.pools import Pool
from ares_kernel.grading.run.scheduling import PoolLost, run_all
from ares_kernel.grading.solution import SolutionProblem, flaws_of
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.nbgrader.submissions import new_task
from ares_kernel.nbgrader.tasks import Grading, Task
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite

log = logging.getLogger(__name__)

_STUDENT = "solution"  # what the course's own preprocessors get to see
_MAX_SHOWN = 8


def run_solution(grading: Grading, pool: Pool, is_checked: bool) -> list[str]:
    """Decides on isolation if that is due, and returns warnings. Raises SetupError if a test gives it no points."""
    try:
        outcome = _decide_isolation(grading, pool, is_checked)
        if is_checked:
            outcome = outcome or _run(grading, pool, grading.in_process)
        flaws = flaws_of(outcome, utils.determine_grade) if outcome and is_checked else []
    except (CannotWrite, PoolLost):
        raise
    except Exception as error:
        log.debug("The solution could not be run", exc_info=True)
        flaws = [
            SolutionProblem("it could not be run", f"{type(error).__name__}: {error}", costs_points=True)
        ] * is_checked
    notices = [*grading.isolation.notices(), *(str(flaw) for flaw in flaws if not flaw.is_error)]
    warnings = [f"{grading.assignment}: {notice}" for notice in notices]
    return warnings + _judge(grading, [flaw for flaw in flaws if flaw.is_error])


def _decide_isolation(grading: Grading, pool: Pool, is_checked: bool) -> JobOutcome | None:
    """Returns a run of the solution under the decision, if it has made one."""
    if not grading.source.config.policy.solution_decides_isolation:
        return None
    decision = grading.isolation
    stored = IsolationDecision.load(grading.records.folder)
    decision.digest = f"{source_digest(grading.source)} {grading.source.config.policy_digest}"
    if stored.digest == decision.digest:
        decision.notebooks = stored.notebooks
    if decision.notebooks.keys() >= set(grading.notebooks) and not (is_checked and grading.converter.force):
        outcome = _run(grading, pool, grading.in_process) if is_checked else None
        if outcome is None or not has_lost_points(outcome):
            return outcome
    isolated = _run(grading, pool, in_process=())
    reference = _run(grading, pool, grading.notebooks) if has_lost_points(isolated) else isolated
    if faulty := next((run for run in (isolated, reference) if run.machine_fault), None):
        return faulty
    decision.notebooks = decision.notebooks | tests_that_need_one_process(isolated, reference)
    if not grading.order.is_dry:
        decision.store(grading.records.folder)
    if decision.in_process.keys() >= set(grading.notebooks):
        return reference
    return None if decision.in_process else isolated


def _judge(grading: Grading, flaws: list[SolutionProblem]) -> list[str]:
    if not flaws:
        return []
    lines = "".join(f"\n  {flaw}" for flaw in flaws[:_MAX_SHOWN])
    if len(flaws) > _MAX_SHOWN:
        lines += f"\n  and {len(flaws) - _MAX_SHOWN} more"
    subject = f"{grading.assignment}: your own solution"
    if not any(flaw.costs_points for flaw in flaws):
        return [f"{subject} passes its tests, but has errors:{lines}"]
    if stubs := grading.converter.exclude_overwriting.get(grading.assignment):
        return [f"{subject} fails, perhaps only because students complete {', '.join(stubs)}:{lines}"]
    if grading.order.is_nbgraders:
        return [f"{subject} fails, so these grades may be too low:{lines}"]
    if grading.converter.pre_convert_hook:
        return [f"{subject} fails, perhaps only because the pre_convert_hook is not run for it:{lines}"]
    advice = "Fix the notebook, the policy or the installed packages."
    if grading.source.config.policy.trusted.isolated is True and not grading.source.config.policy.grading.private:
        advice += " If the tests pass in the student's process (see `ares check --run`), set trusted.isolated to auto."
    raise SetupError(
        f"{subject} fails, so no submission was graded:{lines}\n{advice}"
        " If a test is meant to fail, tag it raises-exception. To grade anyway, add --no-solution-check."
    )


def _run(grading: Grading, pool: Pool, in_process: Collection[str]) -> JobOutcome:
    task = _task(grading)
    isolated = (
        frozenset(grading.notebooks).difference(in_process) if grading.source.config.policy.trusted.isolated else ()
    )
    job = replace(task.job, isolated=frozenset(isolated), wants_second_opinion=False)
    ((_, future),) = run_all(iter([job]), lambda job: pool.submit(job, task.source.files), pool.capacity)
    return future.result()


def _task(grading: Grading) -> Task:
    folder = Path(grading.source.config.folder)
    notebooks = {name: read_notebook(folder / f"{name}.ipynb") for name in grading.notebooks}
    others = grading.source.templates.keys() - notebooks.keys()
    notebook_files: Files = {f"{name}.ipynb": folder / f"{name}.ipynb" for name in others}
    students_own = grading.converter.exclude_overwriting.get(grading.assignment, [])
    files: Files = {Path(name).as_posix(): folder / name for name in students_own if (folder / name).is_file()}
    with grading.gradebook.transaction(keep=False):
        return new_task(grading, Record(student=_STUDENT), Submission(notebooks, notebook_files=notebook_files), files)
