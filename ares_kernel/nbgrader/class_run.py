"""Grades the assignments of an nbgrader course with the pipeline, and writes their reports."""

import contextlib
import fnmatch
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from nbgrader import utils
from nbgrader.converters import Autograde

from ares_kernel.course import writing_for_group
from ares_kernel.grading.backups import sole_grader
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.pipeline import NO_ROOM, GradedAssignment, Pipeline
from ares_kernel.grading.run.pools import Pool
from ares_kernel.grading.run.run_folder import check_secrets_kept
from ares_kernel.grading.selection import require_known
from ares_kernel.grading.solution import SolutionCheck
from ares_kernel.nbgrader.context import CourseContext
from ares_kernel.nbgrader.gradebook.connection import GradebookWriter, open_gradebook
from ares_kernel.nbgrader.gradebook.report import CourseResults, export
from ares_kernel.nbgrader.gradebook.store import DryGradebookStore, GradebookStore
from ares_kernel.nbgrader.preprocessors import Steps, no_effect, no_other_kernels, steps_of
from ares_kernel.nbgrader.release import outdated_release
from ares_kernel.nbgrader.settings import Ares, course_from, course_timeout
from ares_kernel.nbgrader.source import read_source
from ares_kernel.nbgrader.submissions import CourseSubmissions, overlooked_work, submissions
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.results import count_open_work
from ares_kernel.supervisor.process import spawning
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import CannotWrite, require_temp_folder


def grade_class(
    converter: Autograde,
    pool: Pool,
    found: list[tuple[str, str]],
    options: GradingOptions,
    on_progress: Callable[[int], None] = lambda _: None,
) -> list[GradedAssignment]:
    """`found` lists the assignment and the student of each submission."""
    course = converter.coursedir
    options = replace(options, force=options.force or converter.force)
    steps = steps_of(converter)
    require_temp_folder()
    if Ares(parent=converter).room:
        pool.check_room()
    else:
        converter.log.warning(NO_ROOM)
    converter.exporter.optimistic_validation = bool(steps.after)  # with no step, this option breaks nbconvert

    graded = []
    written = [] if options.is_dry else [Path(course.root, ".ares")]
    with (
        writing_for_group(course_from(course), *written),
        sole_grader(course.root, options.is_dry),
        open_gradebook(course.db_url, course.course_id) as gradebook,
        no_other_kernels(),
    ):
        gradebook.require_unlocked()
        require_known(options.only, course.root, found)
        spawning.remove_abandoned()
        names = dict.fromkeys(assignment for assignment, _ in found)
        for name in names:
            students = [student for assignment, student in found if assignment == name]
            try:
                with utils.temp_attrs(course, assignment_id=name):  # the course's hooks read it
                    context = _context(converter, steps, gradebook, options, name)
                    graded.append(_grade_assignment(context, students, pool, on_progress, len(names) > 1))
            except CannotWrite:
                raise
            except SetupError as error:  # the other assignments are still graded
                graded.append(GradedAssignment(name, refusal=str(error)))
    return graded


@contextlib.contextmanager
def course_solution_check(
    source: Path, options: GradingOptions, room: bool, pool: Pool
) -> Iterator[SolutionCheck | None]:
    """Yields the check that grading would make, or None if the gradebook does not have the assignment yet."""
    from ares_kernel.nbgrader.plugin import app_for, ready_converter  # it imports the plug-in, which imports this

    app = app_for(source)
    app.config.Ares.room = room
    converter = ready_converter(app)
    course = converter.coursedir
    name = source.name
    if (file := course_from(course).gradebook) and not file.exists():  # opening it would create it
        yield None
        return
    with contextlib.chdir(course.root), open_gradebook(course.db_url, course.course_id) as gradebook:
        with gradebook.transaction(keep=False) as book:
            is_known = any(each.name == name and each.notebooks for each in book.assignments)
        with utils.temp_attrs(course, assignment_id=name), no_other_kernels():
            context = _context(converter, steps_of(converter), gradebook, options, name) if is_known else None
            yield SolutionCheck(context, CourseSubmissions(context), pool) if context else None


def _context(
    converter: Autograde, steps: Steps, gradebook: GradebookWriter, options: GradingOptions, name: str
) -> CourseContext:
    with gradebook.transaction(keep=False) as book:
        assignment = read_source(converter, book, name, options)
    check_secrets_kept(assignment.config, assignment.place)
    settings = Ares(parent=converter)
    pattern = converter.coursedir.notebook_id  # from `nbgrader autograde --notebook`
    return CourseContext(
        name=name,
        assignment=assignment,
        options=options,
        root=converter.coursedir.root,
        notebooks=fnmatch.filter(assignment.templates, pattern),
        has_all_notebooks=pattern == "*",
        hides_tests=bool(settings.hide_hidden_tests) and assignment.has_hidden_tests,
        room=settings.room,
        log=converter.log,
        converter=converter,
        steps=steps,
        gradebook=gradebook,
    )


def _grade_assignment(
    context: CourseContext, students: list[str], pool: Pool, on_progress: Callable[[int], None], one_of_several: bool
) -> GradedAssignment:
    converter = context.converter
    output = None
    if folder := context.options.output:
        output = OutputFolder(folder / context.name if one_of_several else folder)
        output.claim(context.name, [Path(context.assignment.config.folder)], context.options.is_dry)
    store = (DryGradebookStore if context.options.is_dry else GradebookStore)(context)
    pipeline = Pipeline(context, CourseSubmissions(context), store, pool, on_progress)
    everybody = [student for _, student in submissions(converter, context.name, "*")]
    graded = pipeline.grade(students, everybody, course_from(converter.coursedir).folders("autograded"))
    if graded.results:
        graded.warnings[:0] = _setting_warnings(context)
    with context.gradebook.transaction(keep=False) as book:
        assignments = [assignment.name for assignment in book.assignments]
    graded.warnings += overlooked_work(converter, context.name, assignments)
    if warning := outdated_release(converter, context.name):
        graded.warnings.append(warning)
    results = CourseResults(converter, context.gradebook, context.name, one_of_several)
    if not context.options.is_dry:
        graded.report, notes = results.update_files()
        graded.warnings += notes + (export(context, output, results) if output else [])
    count_open_work(graded, results.rows() if context.options.is_dry else results.written_rows, context.options.is_dry)
    return graded


def _setting_warnings(context: CourseContext) -> list[str]:
    warnings = list(context.steps.warnings)
    limit = context.assignment.config.policy.limits.timeout
    if course_timeout(context.converter.config) not in (None, limit):
        reason = f"{context.name} has the policy's limits.timeout, which is {limit:g} s"
        warnings.append(no_effect("Execute.timeout", reason))
    if context.options.is_dry and context.converter.pre_convert_hook:
        warnings.append("a dry run does not run the course's pre_convert_hook, so the real points may differ")
    return warnings
