"""Stores the files of a graded submission."""

from pathlib import Path

from nbgrader import utils
from nbgrader.converters import Autograde

from ares_kernel.grading.assignment import NEVER_COPIED
from ares_kernel.grading.files import merged, write_files
from ares_kernel.grading.run.jobs import JobOutcome
from ares_kernel.grading.student_view import StudentView
from ares_kernel.nbgrader.source import remove_private
from ares_kernel.nbgrader.tasks import Task
from ares_kernel.util.file_writing import writing_to


def store_files(task: Task, outcome: JobOutcome) -> None:
    """All but the notebooks. The course's preprocessors find these in the folder."""
    dest = Path(task.job.place)
    write_files(merged(task.job.files, task.source.public_files, task.source.policy_files), dest)
    _finish_folder(task, outcome)


def run_own_init_assignment(converter: Autograde, task: Task, outcome: JobOutcome) -> None:
    not_copied = [*converter.exclude_overwriting.get(task.assignment, []), *task.source.shared]
    with utils.temp_attrs(converter, exclude_overwriting={task.assignment: not_copied}):
        converter.init_assignment(task.assignment, task.record.student)
    _finish_folder(task, outcome)  # again, since nbgrader copies all of source/


def _finish_folder(task: Task, outcome: JobOutcome) -> None:
    dest = Path(task.job.place)
    remove_private(dest, task.source.config.policy)
    write_files({name: file for name, file in outcome.written.items() if not _clashes(dest, name)}, dest)


def store_student_view(converter: Autograde, task: Task, outcome: JobOutcome) -> None:
    course = converter.coursedir
    view = StudentView(course.root, task.assignment, task.record.student)
    with writing_to(view.folder):
        view.clear(only=None if course.notebook_id == "*" else list(outcome.notebooks))
        if run := outcome.for_student:
            written = {name: file for name, file in run.written.items() if name not in NEVER_COPIED}
            view.write(run, merged(task.job.files, task.source.public_files, written))


def _clashes(folder: Path, name: str) -> bool:
    return name in NEVER_COPIED or (folder / name).is_dir() or any((folder / p).is_file() for p in Path(name).parents)
