"""One run of the grader: for each assignment the solution, then the submissions that are due, then the report."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from nbgrader import utils
from nbgrader.converters import Autograde

from ares_kernel.grading.adapter import GradingOptions
from ares_kernel.grading.course_lock import sole_grader
from ares_kernel.grading.pipeline import Grader, SubmissionResult
from ares_kernel.grading.run.pools import Pool
from ares_kernel.grading.run.run_folder import check_secrets_kept
from ares_kernel.grading.selection import choose, require_known
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.executor import no_effect
from ares_kernel.nbgrader.gradebook.connection import GradebookWriter, open_gradebook
from ares_kernel.nbgrader.gradebook.report import report
from ares_kernel.nbgrader.places import course_from
from ares_kernel.nbgrader.preprocessors import Steps, no_other_kernels, steps_of
from ares_kernel.nbgrader.settings import Ares, course_timeout
from ares_kernel.nbgrader.solution import run_solution
from ares_kernel.nbgrader.source import read_source
from ares_kernel.nbgrader.tasks import Grading
from ares_kernel.policy.group_sharing import writing_for_group
from ares_kernel.supervisor.process import leftovers
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite, require_temp_folder, require_writable

NO_ROOM = "GRADING WITHOUT THE ROOM. Students' code is held by the guard alone, which is no security boundary."


@dataclass(frozen=True)
class GradedAssignment:
    """What a run has done to one assignment."""

    name: str
    results: list[SubmissionResult] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by the reason
    warnings: list[str] = field(default_factory=list)
    report: Path | None = None
    refusal: str | None = None  # why it was not graded


def grade_class(
    converter: Autograde,
    pool: Pool,
    found: list[tuple[str, str]],
    order: GradingOptions,
    on_progress: Callable[[int], None] = lambda _: None,
) -> list[GradedAssignment]:
    """`found` has the assignment and the student of each submission. `on_progress` gets how many more are done."""
    course = converter.coursedir
    steps = steps_of(converter)
    require_temp_folder()
    if Ares(parent=converter).room:
        pool.check_room()
    else:
        converter.log.warning(NO_ROOM)
    converter.exporter.optimistic_validation = True
    graded = []
    written = [] if order.is_dry else [Path(course.root, ".ares")]
    with (
        writing_for_group(course_from(course), *written),
        sole_grader(course.root, order.is_dry),
        open_gradebook(course.db_url, course.course_id) as gradebook,
        no_other_kernels(),
    ):
        gradebook.require_unlocked()
        require_known(order.only, course.root, found)
        leftovers.remove_abandoned()
        names = dict.fromkeys(assignment for assignment, _ in found)
        for name in names:
            students = [student for assignment, student in found if assignment == name]
            try:
                with utils.temp_attrs(course, assignment_id=name):  # which the course's hooks are told
                    grading = _grading(converter, steps, gradebook, order, name)
                    graded.append(_grade_assignment(grading, students, pool, on_progress, len(names) > 1))
            except CannotWrite:
                raise
            except SetupError as error:  # the other assignments go on
                graded.append(GradedAssignment(name, refusal=str(error)))
    return graded


def _grading(
    converter: Autograde, steps: Steps, gradebook: GradebookWriter, order: GradingOptions, name: str
) -> Grading:
    with gradebook.transaction(keep=False) as book:
        source = read_source(converter, book, name, order)
    check_secrets_kept(source.config, host.output_folder(converter, name, "student"))
    return Grading(converter, Ares(parent=converter), steps, gradebook, order, name, source)


def _grade_assignment(
    grading: Grading, students: list[str], pool: Pool, on_progress: Callable[[int], None], one_of_several: bool
) -> GradedAssignment:
    converter = grading.converter
    choice = choose(grading, students)
    on_progress(choice.skipped.total())
    warnings = _replaced_settings(grading) if choice.due else []
    if choice.due and not grading.order.is_dry:
        for folder in course_from(converter.coursedir).folders("autograded"):
            require_writable(folder)
    if not all(due.is_unreadable_as_before for due in choice.due):
        # The Formgrader's button grades a single submission, and has to stay quick.
        is_checked = grading.order.checks_solution and (len(choice.due) > 1 or not grading.order.is_nbgraders)
        warnings += run_solution(grading, pool, is_checked)
    if grading.order.is_dry and choice.due and converter.pre_convert_hook:
        warnings.append("a dry run leaves out the course's pre_convert_hook, so the real points may differ")
    with grading.backups.restoring():
        results = Grader(grading, pool, lambda: on_progress(1)).grade(choice.due)
    page = None
    if not grading.order.is_dry:
        page = report(converter, grading.gradebook, grading.assignment, grading.source.config, one_of_several)
    return GradedAssignment(grading.assignment, results, choice.skipped, warnings, page)


def _replaced_settings(grading: Grading) -> list[str]:
    warnings = list(grading.steps.warnings)
    limit = grading.source.config.policy.limits.timeout
    if course_timeout(grading.converter.config) not in (None, limit):
        reason = f"{grading.assignment} has the policy's limits.timeout, which is {limit:g} s"
        warnings.append(no_effect("Execute.timeout", reason))
    return warnings
