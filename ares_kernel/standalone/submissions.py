"""The submissions of a download: from a student's folder to a job that can run anywhere."""

from dataclasses import dataclass, field

from nbformat import NotebookNode

from ares_kernel.grading.adapter import GradingContext, Submissions
from ares_kernel.grading.inputs import submission_digest
from ares_kernel.grading.run.jobs import GradingJob
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.lms.downloads import Upload
from ares_kernel.standalone.data_files import code_of, files_used_by
from ares_kernel.standalone.suite import IGNORED, Suite
from ares_kernel.util.errors import SetupError

# A graded notebook names the sandboxed kernel, so that opening it does not run a student's code unconfined.
_KERNEL = {"name": "ares", "display_name": "Ares sandboxed", "language": "python"}


RECORDS = "records"  # an output folder has one set of files for each student, so it has one set of records


@dataclass(kw_only=True)
class DownloadContext(GradingContext):
    """Its `root` is the output folder."""

    suite: Suite
    uploads: dict[str, Upload] = field(default_factory=dict)


class DownloadSubmissions(Submissions):
    """Combines each upload with the suite's tests."""

    def __init__(self, context: DownloadContext) -> None:
        self._context = context
        self._suite = context.suite

    def digests(self, student: str) -> dict[str, str]:
        return {"submission": submission_digest(self._context.uploads[student].folder, IGNORED)}

    def read(self, student: str) -> Submission:
        upload = self._context.uploads[student]
        try:
            if upload.refusal:
                raise SetupError(upload.refusal)
            submission = self._suite.read(upload.folder, self._context.assignment.shared)
        except (SetupError, PermissionError) as error:
            submission = Submission(unreadable={"": str(error)})
        submission.remarks += upload.remarks
        code = [text for notebook in submission.notebooks.values() for text in code_of(notebook)]
        withheld = set(self._context.assignment.withheld) - submission.files.keys()
        for name in sorted(files_used_by(code, withheld) if withheld else ()):
            submission.notes.append(f"it uses your file {name}, which students do not get")
        return submission

    def make_job(self, student: str, submission: Submission) -> GradingJob:
        assignment = self._context.assignment
        job = assignment.new_job(self._suite.folder, submission, submission.files, self._context.room)
        job.visible_test_files = self._suite.visible_test_files
        for name, submitted in submission.notebooks.items():
            notebook = self._suite.combine(name, submitted)
            notebook.metadata["kernelspec"] = _KERNEL
            submission.notebooks[name] = NotebookNode()  # its old outputs can be large
            assignment.add_notebook(job, name, notebook, self._suite.visible_texts(name, notebook))
        return job

    def solution_file(self, notebook: str) -> str:
        path = self._suite.solution_file
        return path.name if path else super().solution_file(notebook)

    def solution_job(self) -> GradingJob | None:
        solutions = self._suite.solutions
        return self.make_job("", Submission(dict(solutions))) if solutions else None
