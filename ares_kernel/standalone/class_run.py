"""Grades a download with the pipeline, and writes the class's files into the output folder."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ares_kernel.grading.assignment import SolutionFacts, stored_seed
from ares_kernel.grading.backups import remove, sole_grader
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.pipeline import GradedAssignment, Pipeline
from ares_kernel.grading.records import Record, Records
from ares_kernel.grading.run.pools import Pool
from ares_kernel.grading.run.run_folder import check_secrets_kept
from ares_kernel.grading.selection import require_known
from ares_kernel.lms.downloads import open_download
from ares_kernel.lms.rosters import Grade, read_roster
from ares_kernel.report.grades import judged_points, write_grades
from ares_kernel.report.output_folder import STUDENTS, OutputFolder
from ares_kernel.report.writing import write_report
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX
from ares_kernel.standalone.source import Inputs, add_solution, own_paths, read_assignment
from ares_kernel.standalone.store import RECORDS, DownloadContext, DownloadSubmissions, OutputStore
from ares_kernel.standalone.suite import Suite
from ares_kernel.supervisor.process import spawning
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import require_writable, save

UPLOAD = "upload.csv"
_MAX_NAMED = 10


def new_context(suite: Suite, inputs: Inputs, options: GradingOptions, room: bool) -> DownloadContext:
    seed = stored_seed(Records(str(inputs.output), RECORDS).folder, keep=not options.is_dry)
    assignment = read_assignment(suite, inputs, options.policy, seed)
    check_secrets_kept(assignment.config, str(suite.folder))
    return DownloadContext(
        name=suite.name,
        assignment=assignment,
        options=options,
        root=str(inputs.output),
        notebooks=list(suite.templates),
        hides_tests=bool(suite.hidden),
        records_name=RECORDS,
        room=room,
        suite=suite,
    )


class DownloadRun:
    """One run of `ares grade --tests`. Mistakes in the instructor's files are found before any submission runs."""

    def __init__(self, suite: Suite, inputs: Inputs, options: GradingOptions, room: bool, command: str) -> None:
        """`command` is the command line that the report offers for grading again."""
        self._inputs = inputs
        self._options = options
        self._room = room
        self._command = command
        self.suite = suite
        add_solution(suite, inputs)
        self._roster = read_roster(inputs.roster, inputs.column, self.suite.name) if inputs.roster else None
        self._output = OutputFolder(inputs.output)
        self._refuse_overwriting()
        self._output.claim(suite.name, suite.paths, is_dry=True)

    def _refuse_overwriting(self) -> None:
        inputs = self._inputs
        written = [inputs.output / name for name in (STUDENTS, ".ares", "grades.csv", UPLOAD, "report.csv")]
        for path in (inputs.tests, inputs.submissions, inputs.roster):
            if path and any(path.resolve().is_relative_to(each.resolve()) for each in written):
                raise SetupError.at(path, None, "grading would overwrite it; choose another --output folder")
        if inputs.output.resolve() in (self.suite.folder.resolve(), inputs.submissions.resolve()):
            raise SetupError.at(inputs.output, None, "--output needs a folder of its own")

    def grade(
        self, pool: Pool, students: Sequence[str], on_start: Callable[[int], Callable[[int], None]]
    ) -> GradedAssignment:
        """`on_start` receives the number of submissions, and returns the function that shows the progress."""
        inputs, options, suite = self._inputs, self._options, self.suite
        if self._room:
            pool.check_room()
        with self._scratch_folder() as scratch:
            spawning.remove_abandoned()
            context = new_context(suite, inputs, options, self._room)
            assignment = context.assignment
            own = [path for path in own_paths(suite, inputs) if path != inputs.submissions]
            download = open_download(inputs.submissions, scratch, own)
            for student in set(students) - download.uploads.keys():
                raise SetupError(f"{inputs.submissions} has no submission of {student!r}; use a name from grades.csv")
            chosen = list(dict.fromkeys(students)) or list(download.uploads)
            require_known(
                options.only, str(inputs.output), [(context.records.folder.name, student) for student in chosen]
            )
            context.uploads = download.uploads
            self._output.claim(suite.name, suite.paths, options.is_dry)
            store = OutputStore(context, self._output)
            pipeline = Pipeline(context, DownloadSubmissions(context), store, pool, on_start(len(chosen)))
            graded = pipeline.grade(chosen, download.uploads, [inputs.output])
            graded.warnings[:0] = [*suite.warnings, *download.warnings]
            if suite.solution_file:
                graded.remarks.append(f"Your solution: {os.path.relpath(suite.solution_file)}")
            if names := [*assignment.public_files, *assignment.shared]:
                graded.remarks.append(f"Each submission gets these files of yours: {_listed(names)}")
            if names := list(assignment.withheld):
                graded.remarks.append(f"These look like solutions, so students do not get them: {_listed(names)}")
            self._finish(context, store, graded)
        return graded

    @contextlib.contextmanager
    def _scratch_folder(self) -> Iterator[Path]:
        """Locks the output folder, and yields a place to unpack the download that no student's code can read."""
        output = self._inputs.output
        if self._options.is_dry:
            with sole_grader(str(output), is_dry=True), tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as name:
                yield Path(name)
            return
        require_writable(output)
        output.mkdir(parents=True, exist_ok=True)
        scratch = output / ".ares" / "download"
        with sole_grader(str(output)):
            remove(scratch)  # of a run that was killed
            try:
                yield scratch
            finally:
                remove(scratch)

    def _finish(self, context: DownloadContext, store: OutputStore, graded: GradedAssignment) -> None:
        """Writes the class's files. A dry run only finds their warnings."""
        output, config, is_dry = self._output, context.assignment.config, self._options.is_dry
        rows = [store.row(record) for record in map(context.records.read, context.uploads) if record]
        graded.take_flags({row.student for row in rows if row.review}, is_dry)
        if not is_dry:
            unconfirmable = SolutionFacts.load(context.records.folder).unconfirmable(config.policy)
            columns = self.suite.columns
            write_grades(output, rows, columns)
            graded.report = write_report(
                output, self.suite.name, config, rows, columns, unconfirmable, command=self._command
            )
        points = {row.student: judged_points(row) for row in rows}
        points |= {result.record.student: result.after for result in graded.results}
        graded.warnings += self._write_upload(context, graded, points, store.row(Record(student="")).max_points)
        graded.warnings += output.notes
        if stale := [path.name for path in (output.path / STUDENTS).glob("[!.]*") if path.name not in context.uploads]:
            graded.warnings.append(f"{output.path / STUDENTS} also has folders from another download: {_listed(stale)}")

    def _write_upload(
        self, context: DownloadContext, graded: GradedAssignment, points: dict[str, float | None], most: float
    ) -> list[str]:
        """Remembers every grade that Ares has given, because any other grade in the roster is somebody's correction."""
        target, history = self._output.path / UPLOAD, self._output.state / "given"
        given: dict[str, list[float]] = json.loads(history.read_bytes()) if history.exists() else {}
        for student, each in [*points.items(), *((result.record.student, result.before) for result in graded.results)]:
            if each is not None and each not in given.setdefault(student, []):
                given[student].append(each)
        if not self._options.is_dry:
            save(history, json.dumps(given))
        if not self._roster:
            return [f"{target} is from an earlier run; add --roster to update it"] if target.exists() else []
        grades = [Grade(each, context.uploads[each].lms_id, points[each], most, given.get(each, [])) for each in points]
        text, warnings = self._roster.filled(grades)
        if not self._options.is_dry:
            self._output.save(target, text)
        return [f"{UPLOAD}: {warning}" for warning in warnings]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(sorted(names)[:_MAX_NAMED]) + more
