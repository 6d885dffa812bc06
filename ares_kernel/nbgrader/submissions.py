"""The submissions of an nbgrader course: from a folder in submitted/ to a job that can run anywhere."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode

from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.grading.adapter import Submissions
from ares_kernel.grading.files import Files, loaded, merged, packed, regular_files, write_files
from ares_kernel.grading.records import Record
from ares_kernel.grading.run.jobs import GradingJob
from ares_kernel.grading.submission.reading import Submission, read_submission
from ares_kernel.grading.submission.rebuild import rebuild
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.context import CourseContext
from ares_kernel.nbgrader.hidden_tests import visible_texts
from ares_kernel.nbgrader.preprocessors import autograding
from ares_kernel.nbgrader.submitted_folders import check_student_id
from ares_kernel.util.errors import SetupError

_SOLUTION = "solution"  # the student id that the course's preprocessors see for the instructor's solution
_Processed = tuple[NotebookNode, ResourcesDict]


class CourseSubmissions(Submissions):
    """Reads submitted/, and runs the course's hook and preprocessors that come before the execution."""

    def __init__(self, context: CourseContext) -> None:
        self._context = context
        self._converter = context.converter
        self._assignment = context.assignment
        self._students_files: list[str] = context.converter.exclude_overwriting.get(context.name, [])

    def is_excluded(self, student: str) -> bool:
        return student in self._converter.coursedir.student_id_exclude.split(",")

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
        folder = self._context.submitted(student)
        self._context.timestamp_in(folder)
        check_student_id(student)
        ignore = self._converter.coursedir.ignore
        assignment = self._assignment
        return read_submission(folder, assignment.templates, self._context.notebooks, ignore, assignment.shared)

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
        try:
            changed = self.read(record.student)
        except (SetupError, PermissionError) as error:
            return Submission(unreadable={"": str(error)})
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

    def excuse_for_solution(self) -> str | None:
        if self._students_files:
            return f"perhaps only because students complete {', '.join(self._students_files)}"
        if self._converter.pre_convert_hook:
            return "perhaps only because the pre_convert_hook is not run for it"
        return None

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

    def _apply(self, steps: list[object], notebook: NotebookNode, resources: ResourcesDict) -> _Processed:
        self._context.use_steps(steps)
        for step in host.preprocessors_of(self._converter.exporter):
            notebook, resources = step(notebook, resources)
        return notebook, resources

    def _apply_in_copy(self, job: GradingJob, notebook: NotebookNode, resources: ResourcesDict) -> _Processed:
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
