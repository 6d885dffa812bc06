"""The submissions of an nbgrader course: from a folder in submitted/ to a job that can run anywhere."""

import functools
import glob
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode
from nbgrader.converters import Autograde

from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.grading.adapter import Submissions
from ares_kernel.grading.files import Files, loaded, merged, packed, regular_files, write_files
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.jobs import GradingJob
from ares_kernel.grading.submission.archives import is_junk
from ares_kernel.grading.submission.reading import Submission, read_submission
from ares_kernel.grading.submission.rebuild import rebuild
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.context import CourseContext
from ares_kernel.nbgrader.preprocessors import autograding
from ares_kernel.nbgrader.settings import source_folder
from ares_kernel.nbgrader.source import visible_texts
from ares_kernel.util.errors import SetupError

# A path cannot contain a null, so these placeholders survive the escaping.
_ASSIGNMENT = "\0assignment\0"
_STUDENT = "\0student\0"
_NO_STUDENTS = (".git", ".ipynb_checkpoints")
_SOLUTION = "solution"  # the student id that the course's preprocessors see for the instructor's solution


def submissions(converter: Autograde, assignment: str = "", student: str = "") -> list[tuple[str, str]]:
    """Lists the assignment and the student of each folder, even one without a notebook, which nbgrader ignores."""
    course = converter.coursedir
    place = functools.partial(host.input_folder, converter)
    return submitted_folders(place, assignment or course.assignment_id, student or course.student_id)


def submitted_folders(place: Callable[[str, str], Path | str], assignment: str, student: str) -> list[tuple[str, str]]:
    """Lists the assignment and the student of each folder. An id is a glob pattern unless a folder has that name."""
    shape = str(Path(place(_ASSIGNMENT, _STUDENT)))
    ids = re.escape(shape).replace(_ASSIGNMENT, "(?P<assignment>[^/]*)").replace(_STUDENT, "(?P<student>[^/]*)")
    readings = ([name] if name == "*" else dict.fromkeys([glob.escape(name), name]) for name in (assignment, student))
    for assignments, students in itertools.product(*readings):
        pattern = glob.escape(shape).replace(_ASSIGNMENT, assignments).replace(_STUDENT, students)
        folders = sorted(filter(os.path.isdir, glob.glob(pattern, include_hidden=True)))
        matches = filter(None, (re.fullmatch(ids, folder) for folder in folders))
        found = [
            (match["assignment"], match["student"])
            for match in matches
            if match["student"] not in _NO_STUDENTS
            and (assignment.startswith(".") or not match["assignment"].startswith("."))
        ]
        if found:
            return found
    return []


def overlooked_work(converter: Autograde, assignment: str, assignments: Collection[str]) -> list[str]:
    """Returns warnings about the entries that no assignment would grade. `assignments` are all of the course's."""
    course = converter.coursedir
    if course.student_id != "*":
        return []
    sources = source_folder(course, assignment).parent
    known = {*assignments, *(path.name for path in _visible(sources))}
    strays = stray_entries(functools.partial(host.input_folder, converter), assignment, known)
    expected = os.path.relpath(host.input_folder(converter, assignment, "STUDENT"), course.root)
    return [f"{os.path.relpath(path, course.root)} was not graded, because it is not in {expected}/" for path in strays]


def stray_entries(place: Callable[[str, str], Path | str], assignment: str, assignments: Collection[str]) -> list[Path]:
    """Lists the files that are in no assignment's folder, and the unknown folders of students without a submission."""
    shape = Path(place(assignment, _STUDENT))
    level = next((path for path in (shape, shape.parent) if path.name == _STUDENT), None)
    if level is None:  # with another directory_structure, the neighbouring entries need not be submissions
        return []
    # A folder that some student has beside this assignment's is another assignment.
    submitted = filter(os.path.isdir, (Path(place(assignment, entry.name)) for entry in _visible(level.parent)))
    others = {path.name for own in submitted for path in _visible(own.parent)} if level != shape else set()
    strays = []
    for entry in _visible(level.parent):
        if not os.path.isdir(entry):
            strays.append(entry)
            continue
        own = Path(place(assignment, entry.name))
        if own == entry:  # the students' folders are inside the assignment's
            continue
        known = {Path(place(name, entry.name)) for name in {*assignments, *others}}
        for path in _visible(own.parent):
            is_misnamed = not os.path.isdir(own) and path not in known and _visible(path)
            if is_misnamed or not os.path.isdir(path):
                strays.append(path)
    return strays


def _visible(folder: Path) -> list[Path]:
    paths = (Path(folder, name) for name in sorted(glob.glob("*", root_dir=folder)))
    return [path for path in paths if not is_junk(path.name, ["Thumbs.db"])]


def check_student_id(student: str) -> None:
    """Refuses an id that is not text, or that has a line break, at which nbgrader's pattern for paths stops."""
    try:
        student.encode()
    except UnicodeError:
        raise SetupError(
            "the folder's name is not UTF-8, so the gradebook cannot store it; rename the folder"
        ) from None
    if "\n" in student:
        raise SetupError("the folder's name has a line break, which nbgrader cannot read; rename the folder")


class CourseSubmissions(Submissions):
    """Reads submitted/, and runs the course's hook and preprocessors that come before the execution."""

    def __init__(self, context: CourseContext) -> None:
        self._context = context
        self._converter = context.converter
        self._assignment = context.assignment
        self._students_files: list[str] = context.converter.exclude_overwriting.get(context.name, [])
        self.excluded = self._converter.coursedir.student_id_exclude.split(",")
        if self._students_files:
            self.excuse_for_solution = f"perhaps only because students complete {', '.join(self._students_files)}"
        elif self._converter.pre_convert_hook:
            self.excuse_for_solution = "perhaps only because the pre_convert_hook is not run for it"

    def digests(self, student: str) -> dict[str, str]:
        context = self._context
        try:
            timestamp = context.timestamp_in(context.submitted(student))
        except (SetupError, PermissionError):  # reading the submission reports it
            timestamp = None
        lateness = 0.0
        if timestamp and student.isprintable():
            with context.gradebook.transaction(keep=False):
                lateness = context.queries.seconds_late(student, timestamp)
        return {"submission": context.digest(student), "due date": f"{lateness:.0f}"}

    def read(self, student: str) -> Submission:
        context, assignment = self._context, self._assignment
        folder = context.submitted(student)
        ignore = self._converter.coursedir.ignore
        choices = context.choices.get(student)
        try:
            context.timestamp_in(folder)
            check_student_id(student)
            return read_submission(folder, assignment.templates, context.notebooks, ignore, assignment.shared, choices)
        except (SetupError, PermissionError) as error:
            return Submission(unreadable={"": str(error)})

    def run_hook(self, record: Record, submission: Submission, clear: Callable[[Submission], None]) -> Submission:
        folder = self._context.submitted(record.student)
        if submission.notebooks:
            self._converter.log.info("Autograding %s", folder)
        if not self._converter.pre_convert_hook or folder.is_symlink():
            return submission

        dest = self._context.autograded(record.student)
        earlier = {name: path.stat().st_ctime_ns for name, path in _files_in(dest).items()}
        paths = folder.glob(f"{self._converter.coursedir.notebook_id}.ipynb")
        self._converter.notebooks = sorted(str(path) for path in paths if path.is_file() and not path.is_symlink())
        self._context.run_hook("pre_convert_hook", record, record.notes)
        changed = self.read(record.student)
        if changed.notebooks.keys() - submission.notebooks.keys():
            # The hook has repaired a notebook. Its earlier result is removed now, but the hook's own files stay.
            files = _files_in(dest).items()
            from_hook = packed({name: path for name, path in files if earlier.get(name) != path.stat().st_ctime_ns})
            clear(changed)
            write_files(from_hook, dest)
        return changed

    def make_job(self, student: str, submission: Submission) -> GradingJob:
        with self._context.gradebook.transaction(keep=not self._context.options.is_dry):
            return self._new_job(student, submission, merged(self._leftover_files(student), submission.files))

    def solution_job(self) -> GradingJob:
        folder = Path(self._assignment.config.folder)
        notebooks = {name: read_notebook(folder / f"{name}.ipynb") for name in self._context.notebooks}
        not_graded = self._assignment.templates.keys() - notebooks.keys()
        others: Files = {f"{name}.ipynb": folder / f"{name}.ipynb" for name in not_graded}
        stubs: Files = {
            Path(name).as_posix(): folder / name for name in self._students_files if (folder / name).is_file()
        }
        with self._context.gradebook.transaction(keep=False):
            return self._new_job(_SOLUTION, Submission(notebooks, notebook_files=others), stubs)

    def _leftover_files(self, student: str) -> Files:
        """The files that a hook or the assignment's other notebooks have left in autograded/."""
        context = self._context
        may_reveal_tests = context.hides_tests and not context.has_all_notebooks
        return {} if context.options.is_dry or may_reveal_tests else dict(_files_in(context.autograded(student)))

    def _new_job(self, student: str, submission: Submission, files: Files) -> GradingJob:
        """Must be called in a transaction, which the course's preprocessors join."""
        context = self._context
        job = self._assignment.new_job(context.autograded(student), submission, files, context.room)
        job.options = context.steps.options
        context.resources[student] = {}
        folder = context.submitted(student)
        for name, submitted in submission.notebooks.items():
            names = self._converter.init_single_notebook_resources(str(folder / f"{name}.ipynb"))
            resources = host.complete_resources(self._converter.exporter, names)
            resources["metadata"].update(name=name, path=str(folder))
            notebook = rebuild(self._assignment.templates[name], submitted, job.options.skip_cells_with_tag)
            submission.notebooks[name] = NotebookNode()  # its old outputs can be large
            notebook, resources = self._apply(context.steps.sanitizing, notebook, resources)
            if context.steps.before:
                notebook, resources = self._apply_in_copy(job, notebook, resources)
            resources["metadata"]["path"] = job.place
            context.resources[student][name] = resources
            self._assignment.add_notebook(job, name, notebook, visible_texts(notebook, self._converter))
        return job

    def _apply(self, steps: list[object], notebook: NotebookNode, resources: ResourcesDict) -> host.Processed:
        self._context.use_steps(steps)
        for step in host.preprocessors_of(self._converter.exporter):
            notebook, resources = step(notebook, resources)
        return notebook, resources

    def _apply_in_copy(self, job: GradingJob, notebook: NotebookNode, resources: ResourcesDict) -> host.Processed:
        """In nbgrader, the steps before the executor get the run's folder, so the files that they write there count."""
        given = self._assignment.files
        with tempfile.TemporaryDirectory() as name, autograding():
            folder = Path(name)
            write_files(merged(job.files, given), folder)
            resources["metadata"]["path"] = name
            notebook, resources = self._apply(self._context.steps.before, notebook, resources)
            files = _files_in(folder)
            for path, file in given.items():
                if not path.endswith(".ipynb") and (path not in files or loaded(files[path]).data != loaded(file).data):
                    raise SetupError(
                        f"a preprocessor changes {path}, but all runs take that file from source/;"
                        " give the step's file another name"
                    )
            job.files = packed({p: file for p, file in files.items() if p not in given and self._assignment.takes(p)})
        return notebook, resources


def _files_in(folder: Path) -> dict[str, Path]:
    return regular_files(folder, ["*.ipynb"])[0] if folder.exists() else {}
