"""From a submitted folder to a job that can run anywhere."""

import json
import os
import tempfile
from datetime import datetime
from pathlib import Path

from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode

from ares_kernel.assignment.sealing import seal_cells
from ares_kernel.grading.backups import remove
from ares_kernel.grading.files import FileData, Files, loaded, merged, packed, regular_files, write_files
from ares_kernel.grading.records import Record
from ares_kernel.grading.submission.reading import Submission, read_submission
from ares_kernel.grading.submission.rebuild import rebuild
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.hidden_tests import without_hidden_tests
from ares_kernel.nbgrader.hooks import run_pre_convert_hook
from ares_kernel.nbgrader.preprocessors import autograding
from ares_kernel.nbgrader.submitted_folders import check_student_id
from ares_kernel.nbgrader.tasks import Grading, Task
from ares_kernel.util.errors import SetupError


def timestamp_in(grading: Grading, folder: Path) -> datetime | None:
    stamp = folder / "timestamp.txt"
    try:
        if os.path.lexists(stamp) and (stamp.is_symlink() or not stamp.is_file() or stamp.stat().st_size > 1000):
            raise ValueError
        time: datetime | None = grading.converter.coursedir.get_existing_timestamp(str(folder))
    except (ValueError, AttributeError, OverflowError):
        raise SetupError("timestamp.txt holds no time") from None
    return time


def prepare(grading: Grading, record: Record, earlier: Record | None) -> Task | None:
    """None if no notebook can be read. What cannot be read goes into the record."""
    submission = _read(grading, record.student)
    if not grading.order.is_dry:
        submission = _begin(grading, record, earlier, submission)
    record.notes += [*submission.unreadable.values(), *submission.notes]
    record.remarks += submission.remarks
    if submission.unreadable:
        record.status = "unreadable"
        record.review = True
    if not submission.notebooks:
        return None
    with grading.gradebook.transaction(keep=not grading.order.is_dry):
        task = new_task(grading, record, submission, merged(_left(grading, record.student), submission.files))
    task.job.runs_without_hidden_tests = bool(grading.settings.hide_hidden_tests) and not grading.order.is_dry
    return task


def _read(grading: Grading, student: str) -> Submission:
    folder = grading.submitted(student)
    try:
        timestamp_in(grading, folder)
        check_student_id(student)
        ignore = grading.converter.coursedir.ignore
        return read_submission(folder, grading.source.templates, grading.notebooks, ignore, grading.source.shared)
    except (SetupError, PermissionError) as error:
        return Submission(unreadable={"": str(error)})


def _begin(grading: Grading, record: Record, previous: Record | None, submission: Submission) -> Submission:
    """Makes way for the new results. Returns the submission as the course's hook leaves it."""
    student = record.student
    if submission.notebooks:
        _make_way(grading, student, previous, submission)
    if not grading.converter.pre_convert_hook or grading.submitted(student).is_symlink():
        return submission
    dest = grading.autograded(student)
    earlier = {name: path.stat().st_ctime_ns for name, path in _files_in(dest).items()}
    run_pre_convert_hook(grading, record)
    changed = _read(grading, student)
    if changed.notebooks.keys() - submission.notebooks.keys():
        # The hook has mended a notebook. Only now may its earlier result go, and what the hook has left stays.
        hooks = packed(
            {name: path for name, path in _files_in(dest).items() if earlier.get(name) != path.stat().st_ctime_ns}
        )
        _make_way(grading, student, previous, changed)
        write_files(hooks, dest)
    return changed


def _make_way(grading: Grading, student: str, previous: Record | None, submission: Submission) -> None:
    unfinished = Record(student=student, status="grader fault", in_progress=True, notes=["grading was cut short"])
    unfinished.previous = previous
    grading.backups.keep(*grading.results_of(student))
    grading.records.write(unfinished)
    clear_results(grading, student, submission)
    grading.converter.log.info("Autograding %s", grading.submitted(student))


def _left(grading: Grading, student: str) -> Files:
    """The files that a hook, or other notebooks, have left for this run."""
    if grading.order.is_dry:
        return {}
    if grading.settings.hide_hidden_tests and not grading.has_all_notebooks:
        return {}  # another notebook's hidden tests may have written them
    return dict(_files_in(grading.autograded(student)))


def _files_in(folder: Path) -> dict[str, Path]:
    return regular_files(folder, ["*.ipynb"])[0] if folder.exists() else {}


def clear_results(grading: Grading, student: str, submission: Submission) -> None:
    """From autograded/. A notebook that cannot be read now keeps its earlier result."""
    dest = grading.autograded(student)
    if not dest.exists():
        return
    kept = [dest / f"{name}.ipynb" for name in submission.unreadable]
    if not grading.has_all_notebooks:
        paths = [dest / f"{name}.ipynb" for name in submission.notebooks]
    elif any(path.exists() for path in kept):
        paths = [path for path in dest.iterdir() if path not in kept]
    else:
        paths = [dest]
    for path in paths:
        remove(path)


def new_task(grading: Grading, record: Record, submission: Submission, files: Files) -> Task:
    """Call it in a transaction, which the course's preprocessors join."""
    job = grading.source.job(grading.autograded(record.student), files, grading.settings.room, grading.in_process)
    job.notebook_files = {name: file for name, file in submission.notebook_files.items() if grading.source.takes(name)}
    job.options = grading.steps.options
    task = Task(grading.assignment, record, grading.source, submission, job)
    for name in list(submission.notebooks):
        _add_notebook(grading, task, name)
    return task


def use_steps(grading: Grading, steps: list[object]) -> None:
    host.forget_notebooks(grading.converter.exporter)
    host.set_preprocessors(grading.converter.exporter, map(grading.stock_steps.ready, steps))


def _add_notebook(grading: Grading, task: Task, name: str) -> None:
    converter = grading.converter
    folder = grading.submitted(task.record.student)
    names = converter.init_single_notebook_resources(str(folder / f"{name}.ipynb"))
    resources = host.complete_resources(converter.exporter, names)
    resources["metadata"].update(name=name, path=str(folder))
    notebook = rebuild(
        task.source.templates[name], task.submission.notebooks[name], task.job.options.skip_cells_with_tag
    )
    task.submission.notebooks[name] = NotebookNode()  # its old outputs can be large
    notebook, resources = _apply(grading, grading.steps.sanitizing, notebook, resources)
    if grading.steps.before:
        notebook, resources = _apply_in_copy(grading, task, notebook, resources)
    resources["metadata"]["path"] = task.job.place
    task.resources[name] = resources
    task.job.notebooks[name] = (notebook, seal_cells(notebook.cells, task.source.config.policy, name))
    visible, task.job.visible_texts[name] = without_hidden_tests(notebook, converter)
    if len(task.source.templates) > 1 or task.job.notebook_files:
        task.job.notebook_files[f"{name}.ipynb"] = FileData(json.dumps(visible).encode(), 0o644)


def _apply(
    grading: Grading, steps: list[object], notebook: NotebookNode, resources: ResourcesDict
) -> tuple[NotebookNode, ResourcesDict]:
    use_steps(grading, steps)
    for step in host.preprocessors_of(grading.converter.exporter):
        notebook, resources = step(notebook, resources)
    return notebook, resources


def _apply_in_copy(
    grading: Grading, task: Task, notebook: NotebookNode, resources: ResourcesDict
) -> tuple[NotebookNode, ResourcesDict]:
    """In nbgrader the steps before the executor get the run's folder, so the files that they leave there count."""
    with tempfile.TemporaryDirectory() as name, autograding():
        folder = Path(name)
        write_files(merged(task.job.files, task.source.files), folder)
        resources["metadata"]["path"] = name
        notebook, resources = _apply(grading, grading.steps.before, notebook, resources)
        files = _files_in(folder)
        for path, file in task.source.files.items():
            if not path.endswith(".ipynb") and (path not in files or loaded(files[path]).data != loaded(file).data):
                raise SetupError(
                    f"a preprocessor changes {path}, but all runs take that file from source/;"
                    " give the step's file another name"
                )
        own = {path: file for path, file in files.items() if path not in task.source.files and task.source.takes(path)}
        task.job.files = packed(own)
    return notebook, resources
