"""`ares grade`."""

import contextlib
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ares_kernel.cli.console import progress, say, shown, warn
from ares_kernel.course import course_of
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.run.capacity import default_workers
from ares_kernel.grading.run.pools import Pool, ProcessPool
from ares_kernel.util.errors import SetupError, require_extra
from ares_kernel.util.file_writing import CannotWrite, require_temp_folder

if TYPE_CHECKING:
    from nbgrader.converters import Autograde

    from ares_kernel.standalone.source import Inputs
    from ares_kernel.standalone.suite import Suite


def _is_first_grading(assignments: list[str]) -> bool:
    """Guesses, before the config is loaded, whether there is work. It only decides how early the workers start."""
    course = course_of(Path.cwd())
    names = [Path(assignment).name for assignment in assignments] or [""]
    return course is None or not all(os.path.exists(course.root / ".ares" / name) for name in names)


def _pool(jobs: int | None, scheduler: str | None, room: bool, expects_work: bool) -> Pool:
    if scheduler is None:
        pool = ProcessPool(jobs or default_workers(), room)
        if expects_work:
            pool.start_early()  # the workers warm up while nbgrader is imported
        return pool
    require_extra("distributed", "cluster", "--scheduler")
    from ares_kernel.grading.run.dask_pool import DaskPool

    return DaskPool(scheduler, warn)


@contextlib.contextmanager
def _explaining_a_stop(options: GradingOptions) -> Iterator[None]:
    from ares_kernel.grading.run.scheduling import PoolLost

    kept = "Nothing was changed." if options.is_dry else "What was graded is kept, and the next run grades the rest."
    try:
        yield
    except PoolLost as loss:
        raise SetupError(f"{loss}. {kept} Start the cluster again, or leave out --scheduler.") from None
    except CannotWrite as error:
        raise SetupError(f"{error}. {kept}") from None
    except KeyboardInterrupt:
        say(f"Stopped. {kept}")
        raise


def _converter(force: bool, report: Path | None, room: bool) -> "Autograde":
    from ares_kernel.nbgrader.course import app_for, inactive_because, ready_converter
    from ares_kernel.nbgrader.plugin import plug_in

    app = app_for(Path.cwd())
    if cause := inactive_because(app):
        warn(f"{cause}. This run is sandboxed all the same.")
        plug_in(app.config)
    if not room:
        app.config.Ares.room = False
    if report:
        app.config.Ares.report = str(report.absolute())
    converter = ready_converter(app)
    converter.force |= force
    return converter


def _find(converter: "Autograde", assignments: list[str], students: list[str]) -> list[tuple[str, str]]:
    """Every assignment and student that is named must have a submission, so that a mistyped name is noticed."""
    from ares_kernel.hosts.nbgrader import input_folder
    from ares_kernel.nbgrader.submitted_folders import submissions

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
    force: bool,
    report: Path | None,
    scheduler: str | None,
    room: bool,
) -> int:
    require_extra("nbgrader", "grading", "ares grade without --tests")
    require_temp_folder()
    if students and len(assignments) == 1:
        jobs = min(jobs or default_workers(), len(students))
    expects_work = force or bool(options.only or options.policy) or _is_first_grading(assignments)
    with contextlib.closing(_pool(jobs, scheduler, room, expects_work)) as pool:
        converter = _converter(force, report, room)
        from ares_kernel.cli.grade_summary import summarise
        from ares_kernel.grading.pipeline import NO_ROOM
        from ares_kernel.nbgrader.class_run import grade_class
        from ares_kernel.nbgrader.settings import Ares

        settings = Ares(parent=converter)
        if not settings.room:
            warn(NO_ROOM)
        found = _find(converter, assignments, students)
        converter.coursedir.student_id = students[0] if len(students) == 1 else "*"  # for the course's hooks
        names = list(dict.fromkeys(name for name, _ in found))
        with _explaining_a_stop(options), progress() as bar, contextlib.chdir(converter.coursedir.root):
            task = bar.add_task(f"Grading {', '.join(names)}", total=len(found))
            graded = grade_class(converter, pool, found, options, lambda done: bar.advance(task, done))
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
    command = shlex.join(["ares", "grade", *words, *([] if room else ["--no-room"])])
    absolute = {name: Path(os.path.abspath(path)) for name, path in ({"output": Path("ares-output")} | given).items()}
    if students or absolute["submissions"].suffix == ".ipynb":
        jobs = min(jobs or default_workers(), len(students) or 1)
    with contextlib.closing(_pool(jobs, scheduler, room, expects_work=True)) as pool:
        from ares_kernel.cli.grade_summary import summarise
        from ares_kernel.grading.pipeline import NO_ROOM
        from ares_kernel.standalone.class_run import DownloadRun
        from ares_kernel.standalone.source import Inputs

        if not room:
            warn(NO_ROOM)
        inputs = Inputs(column=column, **absolute)
        run = DownloadRun(read_tests(inputs), inputs, options, room, command)
        with _explaining_a_stop(options), progress() as bar:

            def on_start(total: int) -> Callable[[int], None]:
                task = bar.add_task(f"Grading {run.suite.name}", total=total)
                return lambda done: bar.advance(task, done)

            graded = run.grade(pool, students, on_start)
    status = summarise([graded], options.is_dry)
    if not options.is_dry:
        written = ["grades.csv", *(["upload.csv"] if "roster" in given else [])]
        say(f"Grades: {' and '.join(shown(absolute['output'] / name) for name in written)}")
    return status
