"""Grades a download with the pipeline, and writes the class's files into the output folder."""

import contextlib
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ares_kernel.grading.assignment import SolutionFacts, stored_seed
from ares_kernel.grading.backups import remove, sole_grader
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.pipeline import GradedAssignment, Pipeline
from ares_kernel.grading.records import Records
from ares_kernel.grading.run.pools import Pool
from ares_kernel.grading.run.run_folder import check_secrets_kept
from ares_kernel.grading.selection import require_known
from ares_kernel.grading.submission.reading import listed
from ares_kernel.lms.downloads import open_download
from ares_kernel.lms.rosters import read_roster
from ares_kernel.report.output_folder import STUDENTS, OutputFolder
from ares_kernel.report.results import count_open_work
from ares_kernel.report.writing import Heading
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX
from ares_kernel.standalone.results import ARCHIVE, GRADED, RECORDS, UPLOAD, Manifest, OutputResults
from ares_kernel.standalone.source import Inputs, add_solution, own_paths, read_assignment
from ares_kernel.standalone.store import DownloadContext, DownloadSubmissions, DryOutputStore, OutputStore
from ares_kernel.standalone.suite import Suite
from ares_kernel.supervisor.process import spawning
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import require_writable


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

    def __init__(self, suite: Suite, inputs: Inputs, options: GradingOptions, room: bool, arguments: list[str]) -> None:
        """`arguments` make `ares` grade the class again."""
        self._inputs = inputs
        self._options = options
        self._room = room
        self._arguments = arguments
        self.suite = suite
        add_solution(suite, inputs)
        self._roster = read_roster(inputs.roster, inputs.column, self.suite.name) if inputs.roster else None
        self._output = OutputFolder(inputs.output)
        self._refuse_overwriting()
        self._output.claim(suite.name, suite.paths, is_dry=True)

    def _refuse_overwriting(self) -> None:
        inputs = self._inputs
        names = (STUDENTS, GRADED, ".ares", "grades.csv", UPLOAD, ARCHIVE, "report.csv")
        written = [(inputs.output / name).resolve() for name in names]
        for path in (inputs.tests, inputs.submissions, inputs.roster):
            if path and any(map(path.resolve().is_relative_to, written)):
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
            download = open_download(inputs.submissions, scratch, own, inputs.is_single)
            for student in set(students) - download.uploads.keys():
                raise SetupError(f"{inputs.submissions} has no submission of {student!r}; use a name from grades.csv")
            chosen = list(dict.fromkeys(students)) or list(download.uploads)
            require_known(options.only, context.root, [(RECORDS, student) for student in chosen])
            context.uploads = download.uploads
            self._output.claim(suite.name, suite.paths, options.is_dry)
            results = self._results(context)
            store = (DryOutputStore if options.is_dry else OutputStore)(context, results)
            pipeline = Pipeline(context, DownloadSubmissions(context), store, pool, on_start(len(chosen)))
            graded = pipeline.grade(chosen, download.uploads, [inputs.output])
            graded.warnings[:0] = [*suite.warnings, *download.warnings]
            if suite.solution_file:
                graded.remarks.append(f"Your solution: {os.path.relpath(suite.solution_file)}")
            if names := [*assignment.public_files, *assignment.shared]:
                graded.remarks.append(f"Each submission gets these files of yours: {listed(names)}")
            if names := list(assignment.withheld):
                graded.remarks.append(f"These look like solutions, so students do not get them: {listed(names)}")
            self._finish(context, results, graded)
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

    def _results(self, context: DownloadContext) -> OutputResults:
        inputs, suite, config = self._inputs, self.suite, context.assignment.config
        people = {student: upload.person for student, upload in context.uploads.items()}
        earlier = None
        with contextlib.suppress(SetupError, ValueError):  # this run replaces missing or damaged results
            earlier = OutputResults(inputs.output)
        roster = self._roster or (earlier.roster if earlier else None)
        scales = inputs.scales
        if scales is None and earlier and earlier.roster and roster and earlier.roster.maximum == roster.maximum:
            scales = earlier.manifest.scales
        command = shlex.join(["ares", *self._arguments])
        manifest = Manifest(
            heading=Heading(suite.name, config.policy_file, config.policy_digest, command=command),
            columns=suite.columns,
            hidden=list(suite.hidden),
            total=suite.total,
            language=config.language,
            people=roster.with_states(people) if roster else people,
            arguments=self._arguments,
            started_in=os.path.relpath(Path.cwd(), inputs.output.resolve()),
            column=roster.column if roster else None,
            scales=scales,
        )
        return OutputResults(inputs.output, manifest, roster)

    def _finish(self, context: DownloadContext, results: OutputResults, graded: GradedAssignment) -> None:
        """Writes the class's files. A dry run only finds their warnings."""
        output, manifest = self._inputs.output, results.manifest
        results.earlier_points = {result.record.student: result.before for result in graded.results}
        if self._options.is_dry:
            rows = results.rows()
            count_open_work(graded, rows, is_dry=True)
            new = results.rows({each.record.student: each.full_record for each in graded.results if each.full_record})
            graded.warnings += results.upload(list({row.student: row for row in [*rows, *new]}.values()))[1]
            return
        unconfirmable = SolutionFacts.load(context.records.folder).unconfirmable(context.assignment.config.policy)
        manifest.heading = replace(manifest.heading, unconfirmable=unconfirmable)
        results.store(self._inputs.roster, self.suite.solutions)
        graded.report, warnings = results.update_files([record.student for record in graded.marked])
        graded.warnings += warnings
        count_open_work(graded, results.written_rows, is_dry=False)
        if results.roster and (output / UPLOAD).exists():
            graded.remarks += results.roster.advice
        if stale := [path.name for path in (output / STUDENTS).glob("[!.]*") if path.name not in context.uploads]:
            graded.warnings.append(f"{output / STUDENTS} also has folders from another download: {listed(stale)}")
