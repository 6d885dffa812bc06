"""`ares grade`: the run for a course or a download, and the summary at its end."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ares_kernel.cli.console import complain, counted, progress, say, shown, table, warn
from ares_kernel.course import course_of
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.run.capacity import default_workers
from ares_kernel.grading.run.pools import Pool, ProcessPool
from ares_kernel.util.errors import SetupError, require_extra
from ares_kernel.util.file_writing import CannotWrite, require_temp_folder

if TYPE_CHECKING:
    from nbgrader.converters import Autograde

    from ares_kernel.grading.pipeline import GradedAssignment, SubmissionResult
    from ares_kernel.standalone.source import Inputs
    from ares_kernel.standalone.suite import Suite


def summarise(graded: list["GradedAssignment"], is_dry: bool) -> int:
    """Returns the exit status."""
    status = 0
    for assignment in graded:
        if len(graded) > 1:
            say(f"\n{assignment.name}", "bold underline")
        status = max(status, _summarise_one(assignment))
    if is_dry:
        say("This was a dry run: nothing was changed.", "bold")
    return status


def _summarise_one(assignment: "GradedAssignment") -> int:
    if assignment.refusal:
        complain(assignment.refusal)
        return 2
    for warning in assignment.warnings:
        warn(warning)
    for remark in assignment.remarks:
        say(remark)
    results = sorted(assignment.results, key=lambda result: result.record.student)
    has_findings = _show_findings(results)
    _show_changes(results)
    if lines := assignment.manual_grade_warnings:
        warn("\n".join(["some manual grades are lower than the new automatic ones:", *lines]))
    counts = Counter[str](result.record.status for result in results) + assignment.skipped
    parts = ", ".join(f"{count} {what}" for what, count in counts.items())
    say(f"{counted(counts.total(), 'submission')}: {parts}.", "bold")
    if assignment.still_flagged:
        say(f"Still flagged for review from earlier runs: {counted(assignment.still_flagged, 'submission')}.")
    if assignment.pending:
        say(f"Waiting to be graded by hand: {counted(assignment.pending, 'submission')}.")
    if assignment.pending or assignment.still_flagged or any(result.record.review for result in results):
        say("To finish grading, run `ares review`.")
    if assignment.report:
        say(f"Report: {shown(assignment.report)}")
    return int(has_findings or assignment.still_flagged > 0)


def _show_findings(results: list["SubmissionResult"]) -> bool:
    rows = []
    for record in (result.record for result in results):
        if record.status != "graded" or record.review:
            notes = [*(incident.cause for incident in record.violations), *record.notes, *record.doubts]
            rows.append((record.student, record.status, "yes" if record.review else "", "; ".join(notes)))
    if rows:
        table(["Student", "Status", "Needs review", "Notes"], rows)
    if any(result.record.status in ("unreadable", "grader fault") for result in results):
        warn("tests that Ares could not judge have no grade until you grade them")
    return bool(rows)


def _show_changes(results: list["SubmissionResult"]) -> None:
    """Shows the changes of students who had points before, with the greatest loss first."""
    changes = [
        (round(result.after - result.before, 6), result)
        for result in results
        if result.before is not None and result.after is not None
    ]
    if not changes:
        return
    rows = [
        (result.record.student, f"{result.before:g}", f"{result.after:g}", f"{change:+g}", result.reason)
        for change, result in sorted(changes, key=lambda pair: pair[0])
        if change
    ]
    if rows:
        table(["Student", "Before", "After", "Change", "Graded again"], rows)
    gained = sum(change > 0 for change, _ in changes)
    lost = len(rows) - gained
    say(f"{len(changes)} graded again: {gained} gained, {lost} lost, {len(changes) - len(rows)} unchanged.", "bold")


# Starts the workers, and grades.


def _is_first_grading(assignments: list[str]) -> bool:
    """Guesses, before the config is loaded, whether there is work. It only decides how early the workers start."""
    course = course_of(Path.cwd())
    names = [Path(assignment).name for assignment in assignments] or [""]
    return course is None or not all(os.path.exists(course.root / ".ares" / name) for name in names)


def _pool(jobs: int | None, scheduler: str | None, room: bool, expects_work: bool) -> Pool:
    if scheduler is None:
        pool = ProcessPool(jobs or default_workers(), room)
        if expects_work:
            pool.start()  # the workers warm up while nbgrader is imported
        return pool
    require_extra("distributed", "cluster", "--scheduler")
    from ares_kernel.grading.run.dask_pool import DaskPool

    return DaskPool(scheduler, warn)


@contextlib.contextmanager
def _running(name: str, options: GradingOptions) -> Iterator[Callable[[int], Callable[[int], None]]]:
    """Explains a run that stops. Yields a function that starts a progress bar, and returns how to advance it."""
    from ares_kernel.grading.run.scheduling import PoolLost

    kept = "Nothing was changed." if options.is_dry else "What was graded is kept, and the next run grades the rest."
    try:
        with progress() as bar:
            yield lambda total: functools.partial(bar.advance, bar.add_task(f"Grading {name}", total=total))
    except PoolLost as loss:
        raise SetupError(f"{loss}. {kept} Start the cluster again, or leave out --scheduler.") from None
    except CannotWrite as error:
        raise SetupError(f"{error}. {kept}") from None
    except KeyboardInterrupt:
        say(f"Stopped. {kept}")
        raise


def _converter(report: Path | None, room: bool) -> "Autograde":
    from ares_kernel.nbgrader.plugin import app_for, inactive_because, plug_in, ready_converter

    app = app_for(Path.cwd())
    if cause := inactive_because(app):
        warn(f"{cause}. This run is sandboxed all the same.")
        plug_in(app.config)
    if not room:
        app.config.Ares.room = False
    if report:
        app.config.Ares.report = str(report.absolute())
    return ready_converter(app)


def _find(converter: "Autograde", assignments: list[str], students: list[str]) -> list[tuple[str, str]]:
    """Every assignment and student that is named must have a submission, so that a mistyped name is noticed."""
    from ares_kernel.hosts.nbgrader import input_folder
    from ares_kernel.nbgrader.submissions import submissions

    names = [Path(assignment).name or assignment for assignment in assignments] or ["*"]
    students = students or ["*"]
    found = {(name, student): submissions(converter, name, student) for name in names for student in students}
    for name, student in found:
        if not any(found[name, other] for other in students) or not any(found[other, student] for other in names):
            raise SetupError(f"there is no submission in {shown(input_folder(converter, name, student))}")
    return list(dict.fromkeys(pair for pairs in found.values() for pair in pairs))


def grade(
    assignments: list[str],
    students: list[str],
    options: GradingOptions,
    jobs: int | None,
    report: Path | None,
    scheduler: str | None,
    room: bool,
) -> int:
    require_extra("nbgrader", "grading", "ares grade without --tests")
    require_temp_folder()
    if students and len(assignments) == 1:
        jobs = min(jobs or default_workers(), len(students))
    expects_work = bool(options.force or options.only or options.policy) or _is_first_grading(assignments)
    with contextlib.closing(_pool(jobs, scheduler, room, expects_work)) as pool:
        converter = _converter(report, room)
        from ares_kernel.grading.pipeline import NO_ROOM
        from ares_kernel.nbgrader.class_run import grade_class
        from ares_kernel.nbgrader.settings import Ares

        if not Ares(parent=converter).room:
            warn(NO_ROOM)
        found = _find(converter, assignments, students)
        converter.coursedir.student_id = students[0] if len(students) == 1 else "*"  # for the course's hooks
        names = ", ".join(dict.fromkeys(name for name, _ in found))
        with _running(names, options) as on_start, contextlib.chdir(converter.coursedir.root):
            graded = grade_class(converter, pool, found, options, on_start(len(found)))
    return summarise(graded, options.is_dry)


def read_tests(inputs: "Inputs") -> "Suite":
    from ares_kernel.otter import is_autograder
    from ares_kernel.standalone.source import read_suite

    if not (inputs.tests.exists() and is_autograder(inputs.tests)):
        return read_suite(inputs)
    require_extra("otter", "otter", "an autograder zip")
    from ares_kernel.otter.autograder import read_autograder

    return read_autograder(inputs.tests)


def grade_download(
    paths: dict[str, Path | None],
    column: str | None,
    scales: bool | None,
    is_single: bool,
    students: list[str],
    options: GradingOptions,
    jobs: int | None,
    scheduler: str | None,
    room: bool,
) -> int:
    """`paths` has the options that name the inputs and the output folder, without their dashes."""
    require_temp_folder()
    given = {name: path for name, path in paths.items() if path}
    flags = {**given, "column": column, "policy": options.policy and shown(options.policy), "scheduler": scheduler}
    words = [word for name, value in flags.items() if value for word in (f"--{name}", str(value))]
    switches = {"--no-room": not room, "--scale": scales, "--no-scale": scales is False, "--single": is_single}
    arguments = ["grade", *words, *(name for name, is_on in switches.items() if is_on)]
    absolute = {name: Path(os.path.abspath(path)) for name, path in ({"output": Path("ares-output")} | given).items()}
    if students or is_single or absolute["submissions"].suffix == ".ipynb":
        jobs = min(jobs or default_workers(), len(students) or 1)
    with contextlib.closing(_pool(jobs, scheduler, room, expects_work=True)) as pool:
        from ares_kernel.grading.pipeline import NO_ROOM
        from ares_kernel.standalone.class_run import DownloadRun
        from ares_kernel.standalone.source import Inputs

        if not room:
            warn(NO_ROOM)
        inputs = Inputs(column=column, scales=scales, is_single=is_single, **absolute)
        run = DownloadRun(read_tests(inputs), inputs, options, room, arguments)
        with _running(run.suite.name, options) as on_start:
            graded = run.grade(pool, students, on_start)
    status = summarise([graded], options.is_dry)
    if not options.is_dry:
        written = [absolute["output"] / name for name in ("grades.csv", "upload.csv", "feedback.zip")]
        say(f"Grades and feedback: {', '.join(map(shown, filter(Path.exists, written)))}")
        status = max(status, int("roster" in given and not written[1].exists()))
    return status
