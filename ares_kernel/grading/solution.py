"""Runs the instructor's own solution as a submission would run, and decides on `isolated: auto`."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from nbformat import NotebookNode

from ares_kernel.assignment.cells import spec_of, tags_of
from ares_kernel.grading import scores
from ares_kernel.grading.adapter import GradeStore, GradingContext, Submissions
from ares_kernel.grading.inputs import source_digest
from ares_kernel.grading.isolation import IsolationDecision, has_lost_points, tests_that_need_one_process
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.jobs import ExecutedNotebook, JobOutcome
from ares_kernel.grading.run.points import OTHER_RESULT, has_other_result
from ares_kernel.grading.run.pools import Pool
from ares_kernel.grading.run.scheduling import PoolLost, run_all
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite
from ares_kernel.violations.render import headline

log = logging.getLogger(__name__)

DetermineGrade = Callable[[NotebookNode], tuple[float | None, float]]  # returns the points and their maximum
_MAX_SHOWN = 8


@dataclass(frozen=True)
class SolutionProblem:
    """A cell of the solution that went wrong."""

    place: str
    what: str
    costs_points: bool
    is_error: bool = True

    def __str__(self) -> str:
        return f"{self.place}: {self.what}"


class SolutionCheck:
    """Nothing from the solution's runs is stored, except for the decision on isolation."""

    def __init__(self, context: GradingContext, submissions: Submissions, store: GradeStore, pool: Pool) -> None:
        self._context = context
        self._submissions = submissions
        self._store = store
        self._pool = pool
        self._policy = context.assignment.config.policy

    def run(self, is_checked: bool) -> list[str]:
        """Returns warnings. If `is_checked`, it raises SetupError when a test gives the solution no points."""
        context = self._context
        try:
            outcome = self._decide_isolation(is_checked)
            if is_checked:
                outcome = outcome or self._run(context.isolation.in_process)
            problems = _problems_of(outcome, self._store.determine_grade) if outcome and is_checked else []
        except (CannotWrite, PoolLost):
            raise
        except Exception as error:
            log.debug("The solution could not be run", exc_info=True)
            failure = SolutionProblem("it could not be run", f"{type(error).__name__}: {error}", costs_points=True)
            problems = [failure] if is_checked else []
        notices = [*context.isolation.notices(), *(str(each) for each in problems if not each.is_error)]
        warnings = [f"{context.name}: {notice}" for notice in notices]
        return warnings + self._judge([each for each in problems if each.is_error])

    def _decide_isolation(self, is_checked: bool) -> JobOutcome | None:
        """Returns a run of the solution under the decision, if one was needed to make it."""
        context = self._context
        if not self._policy.solution_decides_isolation:
            return None
        decision = context.isolation
        stored = IsolationDecision.load(context.records.folder)
        decision.digest = f"{source_digest(context.assignment)} {context.assignment.config.policy_digest}"
        if stored.digest == decision.digest:
            decision.notebooks = stored.notebooks
        if decision.notebooks.keys() >= set(context.notebooks) and not (is_checked and context.options.force):
            outcome = self._run(decision.in_process) if is_checked else None
            if outcome is None or not has_lost_points(outcome):
                return outcome

        isolated = self._run(in_process=())
        if isolated is None:
            return None
        reference = (has_lost_points(isolated) and self._run(context.notebooks)) or isolated
        if faulty := next((run for run in (isolated, reference) if run.machine_fault), None):
            return faulty
        decision.notebooks = decision.notebooks | tests_that_need_one_process(isolated, reference)
        if not context.options.is_dry:
            decision.store(context.records.folder)
        if decision.in_process.keys() >= set(context.notebooks):
            return reference
        return None if decision.in_process else isolated

    def _run(self, in_process: Collection[str]) -> JobOutcome | None:
        assignment = self._context.assignment
        job = self._submissions.solution_job()
        if job is None:
            return None
        job = replace(job, isolated=assignment.isolated_notebooks(in_process), wants_second_opinion=False)
        runs = run_all(iter([job]), lambda each: self._pool.submit(each, assignment.files), self._pool.capacity)
        ((_, future),) = runs
        return future.result()

    def _judge(self, problems: list[SolutionProblem]) -> list[str]:
        if not problems:
            return []
        lines = "".join(f"\n  {problem}" for problem in problems[:_MAX_SHOWN])
        if len(problems) > _MAX_SHOWN:
            lines += f"\n  and {len(problems) - _MAX_SHOWN} more"
        subject = f"{self._context.name}: your own solution"
        if not any(problem.costs_points for problem in problems):
            return [f"{subject} passes its tests, but has errors:{lines}"]
        if excuse := self._submissions.excuse_for_solution():
            return [f"{subject} fails, {excuse}:{lines}"]

        advice = "Fix the notebook, the policy or the installed packages."
        if self._policy.trusted.isolated is True and not self._policy.grading.private:
            advice += " If the tests pass in the student's process (see `ares check --run`),"
            advice += " set trusted.isolated to auto."
        raise SetupError(
            f"{subject} fails, so no submission was graded:{lines}\n{advice}"
            " If a test is meant to fail, tag it raises-exception. To grade anyway, add --no-solution-check."
        )


def _problems_of(outcome: JobOutcome, determine_grade: DetermineGrade) -> list[SolutionProblem]:
    """Lists them in the order of the cells, so that a cause comes before its effects."""
    problems = (
        [SolutionProblem("the machine", outcome.machine_fault, costs_points=True)] if outcome.machine_fault else []
    )
    for name, executed in outcome.notebooks.items():
        scores.before_scoring(executed, name, Record(student=""), determine_grade)
        problems += _problems_in(name, executed, determine_grade)
    return problems


def _problems_in(name: str, executed: ExecutedNotebook, determine_grade: DetermineGrade) -> Iterator[SolutionProblem]:
    for run in executed.cells:
        cell = executed.notebook.cells[run.index]
        if "raises-exception" in tags_of(cell):
            continue
        spec = spec_of(cell)
        costs_points = False
        if spec.role == "test":
            points, most = determine_grade(cell)
            costs_points = most > 0 and not points
        place = f"{name}.ipynb, cell {spec.id}" if spec.id else f"{name}.ipynb, a cell with no id"
        if costs_points or run.result.error:
            yield SolutionProblem(place, _what_happened(cell, run)[:300], costs_points)
        elif has_other_result(cell, run):
            yield SolutionProblem(place, OTHER_RESULT, costs_points=False, is_error=False)


def _what_happened(cell: NotebookNode, run: CellRun) -> str:
    for card in run.cards.values():
        if card.kind != "Notice":
            return headline(card)
    for output in cell.outputs:
        if output.output_type == "error":
            return f"{output.ename}: {output.evalue}".partition("\n")[0].removesuffix(": ")
    if any(output.get("name") == "stderr" for output in cell.outputs):
        return "it writes to stderr, which nbgrader counts as a failure"
    return run.result.error or "it earns 0 points"
