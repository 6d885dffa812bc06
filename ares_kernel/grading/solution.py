"""Runs the instructor's own solution as a submission would run. `ares grade` and `ares check --run` both use it."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nbformat import NotebookNode

from ares_kernel.assignment.cells import names_used_by_case, spec_of, tags_of
from ares_kernel.grading.adapter import GradingContext, Submissions
from ares_kernel.grading.assignment import SolutionFacts, notice, why_examiner_judges
from ares_kernel.grading.diagnosis.cell_names import name_of
from ares_kernel.grading.run.jobs import (
    ExecutedNotebook,
    JobOutcome,
    ends_false,
    points_earned,
    refused_number,
    stderr_of,
)
from ares_kernel.grading.run.pools import Pool
from ares_kernel.grading.run.scheduling import PoolLost, run_in_groups
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite
from ares_kernel.violations.record import headline

log = logging.getLogger(__name__)

_MAX_SHOWN = 8


@dataclass(frozen=True)
class SolutionProblem:
    """A cell of the solution that went wrong."""

    text: str  # the place, and what happened there
    costs_points: bool
    is_test: bool = False


class SolutionCheck:
    """Nothing from the solution's runs is stored, except for its `SolutionFacts`."""

    def __init__(self, context: GradingContext, submissions: Submissions, pool: Pool) -> None:
        self._context = context
        self._submissions = submissions
        self._pool = pool
        self._policy = policy = context.assignment.config.policy
        self._why_examiner_judges = policy.trusted.isolated and why_examiner_judges(
            policy, context.assignment.has_hidden_tests
        )
        self.problems: list[SolutionProblem] = []
        self.has_solution = True
        self.excuse = submissions.excuse_for_solution

    def run(self, is_checked: bool = True, is_judged: bool = True) -> list[str]:
        """Fills in the context's facts, and returns warnings. If `is_judged`, a failing solution raises SetupError."""
        context = self._context
        digest = " ".join([*context.digests.values(), str(context.assignment.config.policy_digest)])
        stored = SolutionFacts.load(context.records.folder)
        context.facts = stored if stored.digest == digest else SolutionFacts(digest=digest)
        is_known = context.facts.notebooks.keys() >= set(context.notebooks)
        # A solution that has to pass in the examiner is checked for a single submission too, until it does.
        if self._why_examiner_judges or self._policy.trusted.isolated is True:
            is_checked |= context.options.checks_solution and not (is_known and context.facts.has_passed)
        if is_known and context.facts.has_passed and context.digests and not context.options.force:
            is_checked = False  # nothing has changed since it passed
        if is_checked or not is_known:
            self._find_problems(is_checked)
        warnings = [f"{context.name}: {notice(*item)}" for item in context.facts.unconfirmable(self._policy).items()]
        return warnings + (self._judge() if is_checked and is_judged else [])

    def _find_problems(self, is_checked: bool) -> None:
        try:
            outcome = self._run_solution()
        except (CannotWrite, PoolLost):
            raise
        except Exception as error:
            log.debug("The solution could not be run", exc_info=True)
            self.problems = [SolutionProblem(f"it could not be run: {type(error).__name__}: {error}", True)]
            return
        if outcome is None:
            self.has_solution = False
            if is_checked and self._why_examiner_judges:
                raise SetupError(
                    f"{self._context.name}: {self._why_examiner_judges}, so the tests run only in the examiner."
                    " That needs a solution which passes there; give yours with --solution"
                )
        elif outcome.machine_fault:
            self.problems = [SolutionProblem(f"the machine: {outcome.machine_fault}", costs_points=True)]
        else:
            self.problems = [each for item in outcome.notebooks.items() for each in self._problems_in(*item)]
            self._store_facts(outcome)

    def _run_solution(self) -> JobOutcome | None:
        job = self._submissions.solution_job()
        if job is None:
            return None
        files = self._context.assignment.files
        jobs = iter([replace(job, is_solution=True)])
        groups = list(run_in_groups(jobs, lambda each: self._pool.submit(each, files), self._pool.capacity))
        ((_job, future),) = groups[-1]  # earlier groups are empty, because their runs were repeated
        return future.result()

    def _store_facts(self, outcome: JobOutcome) -> None:
        facts = self._context.facts
        facts.has_passed = not any(problem.costs_points for problem in self.problems)
        for name, executed in outcome.notebooks.items():
            facts.notebooks[name] = list(executed.disputes)
            tests = (run for run in executed.cells if run.is_test and ends_false(run))
            facts.false_results[name] = [name_of(executed.notebook, run.index) for run in tests]
        if not self._context.options.is_dry:
            facts.store(self._context.records.folder)

    def _problems_in(self, name: str, executed: ExecutedNotebook) -> Iterator[SolutionProblem]:
        """Yields them in the order of the cells, so that a cause comes before its effects."""
        for run in executed.cells:
            cell = executed.notebook.cells[run.index]
            if "raises-exception" in tags_of(cell):
                continue
            cell_name = name_of(executed.notebook, run.index)
            place = f"{self._submissions.solution_file(name)}, cell {cell_name.removeprefix('cell ')}"
            if run.is_test and names_used_by_case(cell) is not None:
                # A test file gives partial credit only if one of its cases has failed.
                costs_points = bool(run.result.error or (run.result.test and run.result.test.number))
                place = f"{self._submissions.solution_file(name)}, test {cell_name}"
            else:
                costs_points = run.is_test and spec_of(cell).max_points > 0 and not points_earned(cell, run)
            if costs_points or run.result.error:
                yield SolutionProblem(f"{place}: {_what_happened(cell, run):.300}", costs_points, run.is_test)
            elif self._policy.trusted.isolated is True and (dispute := executed.disputes.get(cell_name)):
                what = f"it passes in one process, but not in the examiner ({dispute.error or 'it earns less'})"
                yield SolutionProblem(f"{place}: {what}; change the test, or set trusted.isolated to auto", True, True)

    def _judge(self) -> list[str]:
        problems = self.problems
        if not problems:
            return []
        lines = "".join(f"\n  {problem.text}" for problem in problems[:_MAX_SHOWN])
        if len(problems) > _MAX_SHOWN:
            lines += f"\n  and {len(problems) - _MAX_SHOWN} more"
        subject = f"{self._context.name}: your own solution"
        if not any(problem.costs_points for problem in problems):
            return [f"{subject} passes its tests, but has errors:{lines}"]
        if self.excuse:
            return [f"{subject} fails, {self.excuse}:{lines}"]
        lacks_confirmation = self._policy.trusted.isolated is True and any(self._context.facts.notebooks.values())
        if self._context.options.is_embedded and not (self._why_examiner_judges or lacks_confirmation):
            return [f"{subject} fails, so these grades may be too low:{lines}"]
        advice = "Fix the notebook, the policy or the installed packages."
        if withheld := sorted(self._context.assignment.withheld)[:_MAX_SHOWN]:
            advice += (
                f" If it needs a withheld file, rename it, import it or remove its markers: {', '.join(withheld)}."
            )
        if self._why_examiner_judges:
            advice += f" The tests run only in the examiner, because {self._why_examiner_judges}."
        raise SetupError(
            f"{subject} fails, so no submission was graded:{lines}\n{advice}"
            " If a test cell is meant to fail, tag it raises-exception. To grade anyway, add --no-solution-check."
        )


def _what_happened(cell: NotebookNode, run: CellRun) -> str:
    for card in run.cards.values():
        if card.kind != "Notice":
            return headline(card)
    for output in cell.outputs:
        if output.output_type == "error":
            return " ".join(f"{output.ename}: {output.evalue}".split()).removesuffix(":")
    if stderr_of(cell):
        return "it writes to stderr, which nbgrader counts as a failure"
    if (number := refused_number(cell, run)) is not None:
        return f"it ends with {number}, which is not between 0 and its points"
    if names_used_by_case(cell) is not None:
        printed = "".join(output.get("text", "") for output in cell.outputs)
        if failed := re.findall(r"(\S.*) result:\s+❌", printed):
            return f"it fails the case {', '.join(failed)}"
    return run.result.error or "it earns 0 points"
