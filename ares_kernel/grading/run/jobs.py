"""Runs one submission. A job and its outcome are plain data, so they can go to any process or machine.

One process gives exactly the result of plain Python, but the student's code can forge it. The examiner's result cannot
be forged, but two processes never imitate one completely. So a submission has up to three runs, each in a fresh folder:

1. The verdict run gives the points.
2. The feedback run has no hidden tests, and has its own seed. A submission with full points usually needs none.
3. The confirmation run repeats the verdict run with the examiner, and can only dispute those points.
"""

import contextlib
import copy
import functools
import hashlib
import itertools
import json
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from nbformat import NotebookNode, ValidationError
from nbformat.v4 import new_output

from ares_kernel.assignment.cells import CHECK_NAME, names_used_by_case, spec_of
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.seal import SealedCell
from ares_kernel.examiner.codec.standard_types import LIBRARIES
from ares_kernel.grading.diagnosis.cell_names import name_of
from ares_kernel.grading.files import EXCHANGE_FILES, File, Files, SharedFiles, loaded, merged, packed, size_of
from ares_kernel.grading.run.run_folder import RunFolder
from ares_kernel.grading.sanitising import clean_outputs
from ares_kernel.language import N_, _, english, speaking
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.notebook_run import CellRun, NotebookRun, RunOptions, Timeouts
from ares_kernel.supervisor.process.launchers import Launcher, require_room
from ares_kernel.util.file_writing import CannotWrite, require_temp_folder, require_writable
from ares_kernel.violations.errors import error_content

# The one place that decides what a test has earned in a run. The rules are nbgrader's, without its loopholes.

_IS_FALSE = N_("The last line of the test is false.")


def stderr_of(cell: NotebookNode) -> str:
    """Returns the text that fails a test cell. A case of a test file may write to stderr."""
    if names_used_by_case(cell) is not None:
        return ""
    return "".join(output.text for output in cell.outputs if output.get("name") == "stderr")


def has_finished(cell: NotebookNode, run: CellRun) -> bool:
    """Whether the test ran to its end, with no error and nothing on stderr."""
    report = run.result.test
    shows_error = names_used_by_case(cell) is None and any(output.output_type == "error" for output in cell.outputs)
    return bool(report and report.finished and not (run.result.error or shows_error or stderr_of(cell)))


def refused_number(cell: NotebookNode, run: CellRun) -> str | None:
    """Returns the number that the test ended with, if it is not valid as partial credit."""
    number = run.result.test.number if run.result.test and has_finished(cell, run) else None
    try:
        return None if number is None or 0 <= float(number) <= spec_of(cell).max_points else number
    except ValueError:
        return number


def points_earned(cell: NotebookNode, run: CellRun) -> float:
    if run.result.test is None or not has_finished(cell, run) or refused_number(cell, run) is not None:
        return 0
    return spec_of(cell).max_points if run.result.test.number is None else float(run.result.test.number)


def has_full_points(cell: NotebookNode, run: CellRun) -> bool:
    return has_finished(cell, run) and points_earned(cell, run) == spec_of(cell).max_points


def ends_false(run: CellRun) -> bool:
    return bool(run.result.test and run.result.test.is_false and not run.result.error)


def false_result_error() -> NotebookNode:
    output: NotebookNode = new_output("error", **error_content("AssertionError", _(_IS_FALSE)))
    return output


MAX_KEPT_FILES = 1000  # of the files that a run writes
MAX_KEPT_BYTES = 50 * 10**6
_SETS_ENVIRONMENT = re.compile(r"\benviron\b(?!\.get\b)|\bputenv\b|%(set_)?env\b|\bload_dotenv\b")
Notebooks = dict[str, tuple[NotebookNode, dict[int, SealedCell]]]  # by name, each with its trusted cells
TestNames = Mapping[str, Collection[str]]  # by notebook
_Wanted = Counter[tuple[str, int]]  # by a notebook's name and a cell's index
ExaminerRole = Literal["none", "confirms", "judges"]


@dataclass
class GradingJob:
    """All that a worker needs to run one submission. The main process makes it."""

    config: SandboxConfig
    place: str  # the output folder, from which relative grants such as ../data are resolved
    notebooks: Notebooks
    files: Files
    imports: list[str]
    room: bool
    seed: int
    environment: dict[str, str]  # the grader's values for `allow.env`
    examiner: ExaminerRole = "none"
    is_solution: bool = False  # the solution's job determines the next two fields for all other jobs
    unconfirmable: TestNames = field(default_factory=dict)
    may_end_false: TestNames = field(default_factory=dict)
    visible_texts: dict[str, dict[int, str]] = field(default_factory=dict)  # of cells with hidden tests, by notebook
    visible_test_files: dict[str, str] = field(default_factory=dict)  # `config.grading.test_files` without hidden tests
    hidden_modules: Collection[str] = ()  # the trusted modules that only hidden tests use
    hidden_files: Collection[str] = ()  # the same for data
    runs_without_hidden_tests: bool = False  # in an additional run, whose output the student sees
    may_show_saved_outputs: bool = True
    saved_outputs: dict[str, dict[int, str]] = field(default_factory=dict)  # by notebook and cell
    notebook_files: Files = field(default_factory=dict)  # for `%run other.ipynb`
    shared: SharedFiles = field(default_factory=dict)
    options: RunOptions = field(default_factory=RunOptions)

    def modules_to_preload(self) -> tuple[str, ...]:
        """Packages read the environment on import, so they are not preloaded for code that changes it."""
        modules = [loaded(file) for name, file in self.files.items() if name.endswith(".py")]
        texts = [cell.source for notebook, _ in self.notebooks.values() for cell in notebook.cells]
        texts += [module.data.decode(errors="replace") for module in modules]
        texts += self.config.trusted_sources
        if self.environment or any(map(_SETS_ENVIRONMENT.search, texts)):
            return ()
        if self.examiner == "none":
            return tuple(self.imports)
        packages = {name.partition(".")[0] for name in self.imports}
        converters = [LIBRARIES[name] for name in LIBRARIES if name in packages]
        return (*self.imports, "ares_kernel.examiner.serving", *converters)

    def with_files(self, files: Files) -> "GradingJob":
        """Returns a copy, because the job may have to run again. These files replace its own of the same name."""
        return replace(self, files=merged(self.files, files))


@dataclass(frozen=True)
class Dispute:
    """How a test ended in the confirmation run, if that was worse than in the verdict run."""

    points: float
    error: str
    message: str


@dataclass
class ExecutedNotebook:
    """A notebook with its outputs, and how each of its cells ended."""

    notebook: NotebookNode
    cells: list[CellRun]
    replays: int
    disputes: dict[str, Dispute] = field(default_factory=dict)  # by the test's name

    def last_runs(self) -> dict[int, CellRun]:
        """Maps each cell's index to its last run, in the order of those runs."""
        last: dict[int, CellRun] = {}
        for run in self.cells:
            last.pop(run.index, None)
            last[run.index] = run
        return last

    def sort_cells(self) -> None:
        """Moves each test that a cell asked for to the place of its last run, and forgets its earlier runs."""
        self.cells = list(self.last_runs().values())
        cells = self.notebook.cells
        places = {index: (index, 0) for index in range(len(cells))}
        for number, (before, run) in enumerate(itertools.pairwise(self.cells), 1):
            if CHECK_NAME in cells[run.index].metadata:
                places[run.index] = (places[before.index][0], number)
        order = sorted(places, key=places.__getitem__)
        self.notebook.cells = [cells[index] for index in order]
        positions = {index: position for position, index in enumerate(order)}
        for run in self.cells:
            run.index = positions[run.index]


@dataclass
class JobOutcome:
    """What a worker sends back for a job."""

    notebooks: dict[str, ExecutedNotebook] = field(default_factory=dict)
    written: Files = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    layers: dict[str, str] = field(default_factory=dict)
    machine_fault: str | None = None  # why the run was cut short, if the machine was at fault
    was_crowded: bool = False  # a cell has failed while other programs took much of its time
    for_student: "JobOutcome | None" = None

    @property
    def is_inconclusive(self) -> bool:
        """Whether a run with the machine to itself might earn more."""
        has_failed = (
            executed.disputes or any(run.is_test and run.result.error for run in executed.cells)
            for executed in self.notebooks.values()
        )
        return bool(self.machine_fault) or (self.was_crowded and any(has_failed))


def run_job(job: GradingJob, launcher: Launcher) -> JobOutcome:
    if job.room:
        require_room(launcher.room)
    mode = RunMode(unattended=True, grading=True, seed=job.seed, environment=job.environment)
    runs = _Runs(launcher)
    verdict = runs.run(job, mode, job.examiner == "judges")
    if job.runs_without_hidden_tests:
        # Having read the hidden tests, a cell could signal to the next run by timing out, at no cost.
        for name, timeouts in runs.timeouts.items():
            tests = {run.index for run in verdict.notebooks[name].cells if run.is_test}
            runs.timeouts[name] = {key: keys for key, keys in timeouts.items() if key[0] in tests}
        verdict.for_student = _feedback(job, mode, runs, verdict)
    if job.examiner == "confirms":
        verdict.layers["examiner"] = "active"
        if not verdict.machine_fault:
            _confirm(job, mode, runs, verdict)
    for outcome in filter(None, [verdict, verdict.for_student]):
        for executed in outcome.notebooks.values():
            executed.sort_cells()
            with speaking(job.config.language):
                clean_outputs(executed.notebook)
    return verdict


def _feedback(job: GradingJob, mode: RunMode, runs: "_Runs", verdict: JobOutcome) -> JobOutcome:
    """Makes the feedback run. Full points need no explanation, so the student's saved outputs can replace it."""
    visible = _without_hidden_tests(job)
    tests = [
        (each.notebook.cells[run.index], run)
        for each in verdict.notebooks.values()
        for run in each.last_runs().values()
        if run.is_test
    ]
    # The feedback includes the files that the notebook writes, and the verdict run's files may hold hidden tests.
    if job.may_show_saved_outputs and all(has_full_points(cell, run) for cell, run in tests) and not verdict.written:
        for name, (notebook, _cells) in visible.notebooks.items():
            for index, cell in enumerate(notebook.cells):
                if cell.cell_type == "code":
                    cell.outputs = _valid_outputs(job.saved_outputs.get(name, {}).get(index, "[]"))
        return JobOutcome({name: ExecutedNotebook(each[0], [], 0) for name, each in visible.notebooks.items()})
    of_verdict = copy.deepcopy(runs.timeouts)
    seed = int.from_bytes(hashlib.sha256(f"feedback {job.seed}".encode()).digest())
    outcome = runs.run(visible, replace(mode, seed=seed), job.examiner == "judges")
    for name, timeouts in of_verdict.items():  # the verdict run has the last word on the tests
        runs.timeouts[name] |= timeouts
    return outcome


def _valid_outputs(text: str) -> list[NotebookNode]:
    outputs = []
    # The outputs come from the student's file, so they can have any shape.
    with contextlib.suppress(ValidationError, AttributeError, LookupError, TypeError, ValueError):
        for each in json.loads(text):
            outputs.append(new_output(**each))
    return outputs


def _without_hidden_tests(job: GradingJob) -> GradingJob:
    notebooks = copy.deepcopy(job.notebooks)
    may_end_false = {name: {*job.may_end_false.get(name, ())} for name in notebooks}
    for name, (notebook, _cells) in notebooks.items():
        for index, text in job.visible_texts.get(name, {}).items():
            if text.strip().splitlines()[-1:] != notebook.cells[index].source.strip().splitlines()[-1:]:
                may_end_false[name].add(name_of(notebook, index))  # this is not the test's real last line
            notebook.cells[index].source = text
    modules = {name: module for name, module in job.config.modules.items() if name not in job.hidden_modules}
    config = job.config.changed(modules=modules).for_grading(test_files=job.visible_test_files)
    files = {name: file for name, file in job.files.items() if name not in job.hidden_files}
    return replace(job, config=config, notebooks=notebooks, files=files, visible_texts={}, may_end_false=may_end_false)


def _confirm(job: GradingJob, mode: RunMode, runs: "_Runs", verdict: JobOutcome) -> None:
    """Repeats the verdict run up to the last test that has something to confirm, and notes the disputes."""
    claims = [
        (name, run)
        for name, executed in verdict.notebooks.items()
        for index, run in executed.last_runs().items()
        if run.is_test and name_of(executed.notebook, index) not in job.unconfirmable.get(name, ())
        if (has_finished if job.is_solution else points_earned)(executed.notebook.cells[index], run)
    ]
    if not claims:
        return
    claimed = {(name, run.index) for name, run in claims}
    cells = ((name, run.index) for name, executed in verdict.notebooks.items() for run in executed.cells)
    wanted = Counter(key for key in cells if key in claimed)
    confirmation = runs.run(job, replace(mode, is_confirmation=True), is_isolated=True, wanted=wanted)
    verdict.machine_fault = confirmation.machine_fault
    verdict.was_crowded |= confirmation.was_crowded
    reruns = {name: executed.last_runs() for name, executed in confirmation.notebooks.items()}
    for name, run in claims:
        executed, rerun = verdict.notebooks[name], reruns[name].get(run.index, CellRun(run.index))
        cell = confirmation.notebooks[name].notebook.cells[run.index]
        points = points_earned(cell, rerun)
        if points < points_earned(executed.notebook.cells[run.index], run) or not has_finished(cell, rerun):
            dispute = Dispute(points, rerun.result.error or "", str(rerun.result.reply.get("evalue", "")))
            executed.disputes[name_of(executed.notebook, run.index)] = dispute


class _Runs:
    """The runs of one job. They share only which statements have timed out, so that each is waited out once."""

    def __init__(self, launcher: Launcher) -> None:
        self.timeouts: dict[str, Timeouts] = {}
        self._launcher = launcher

    def run(self, job: GradingJob, mode: RunMode, is_isolated: bool, wanted: _Wanted | None = None) -> JobOutcome:
        """If `wanted` is given, it ends as soon as each of those cells has run that many times, and keeps no files."""
        outcome = JobOutcome()
        written: set[str] = set()
        with scratch_folder(self._launcher) as base:
            files = merged(job.notebook_files, job.files)
            folder = RunFolder(job.config.with_isolation(is_isolated), job.place, files, base, job.shared)
            folder.require_secrets_kept()
            for number, name in enumerate(job.notebooks):
                self._run_notebook(job, name, mode, folder, wanted, outcome)
                if wanted is not None and not +wanted:
                    return outcome
                written.update(folder.set_aside(base / str(number)))
            kept = sorted(name for name in written & folder.files.keys() if _may_be_kept(name, job.config))
            outcome.written = _bounded({name: folder.files[name] for name in kept}, folder.notes)
            outcome.notes = list(folder.notes)
        return outcome

    def _run_notebook(
        self, job: GradingJob, name: str, mode: RunMode, folder: RunFolder, wanted: _Wanted | None, outcome: JobOutcome
    ) -> None:
        notebook, trust = copy.deepcopy(job.notebooks[name])
        fill = functools.partial(folder.fill, running=f"{name}.ipynb")
        fill()
        config = folder.config.only_notebook(name)
        timeouts = self.timeouts.setdefault(name, {})
        running = NotebookRun(notebook, config, self._launcher, mode, fill, job.options, timeouts)
        executed = outcome.notebooks[name] = ExecutedNotebook(notebook, [], 0)
        with contextlib.closing(running.cells(trust, job.visible_texts.get(name))) as runs:
            for run in runs:
                executed.cells.append(run)
                if run.result.error and _is_full(Path(self._launcher.root)):
                    outcome.machine_fault = "the temp folder was full"
                may_end_false = job.is_solution or name_of(notebook, run.index) in job.may_end_false.get(name, ())
                if run.is_test and ends_false(run) and not may_end_false:
                    # The test ends as if its last line began with `assert`.
                    run.result.reply |= {"status": "error", **error_content("AssertionError", _IS_FALSE)}
                    with speaking(config.language):
                        notebook.cells[run.index].outputs.append(false_result_error())
                if wanted is not None and run.is_test:
                    wanted[name, run.index] -= 1
                    if not +wanted:
                        break
        session = running.session
        executed.replays = session.replays
        outcome.layers = dict.fromkeys(("static check", "guard", "watched thread"), "active") | session.kernels.layers
        outcome.was_crowded |= session.was_crowded
        if session.machine_fault:
            outcome.machine_fault = english(session.machine_fault)
        elif outcome.machine_fault:
            require_temp_folder()  # if it is still full, grading stops


def _is_full(folder: Path) -> bool:
    """Asks the disk itself, because the student's code can raise any error."""
    try:
        require_writable(folder)
    except CannotWrite:
        return True
    return False


@contextlib.contextmanager
def scratch_folder(launcher: Launcher) -> Iterator[Path]:
    base = tempfile.mkdtemp(prefix="", dir=launcher.root)
    try:
        yield Path(base)
    finally:
        scratch_folders.remove(base)


def _may_be_kept(name: str, config: SandboxConfig) -> bool:
    return not (name.endswith(".ipynb") or name in EXCHANGE_FILES or config.policy.grading.is_private(name))


def _bounded(files: Mapping[str, File], notes: dict[str, None]) -> Files:
    kept: Files = {}
    folders: set[Path] = set()
    left = MAX_KEPT_BYTES
    for name, file in files.items():
        size = size_of(file)
        new_folders = set(Path(name).parents[:-1]) - folders
        if size > left or len(kept) + len(folders) + len(new_folders) >= MAX_KEPT_FILES:
            limits = f"{MAX_KEPT_FILES:,} files and folders, and {MAX_KEPT_BYTES:,} bytes"
            notes[f"the notebook wrote too much, so only {limits} are kept"] = None
        else:
            kept[name] = file
            folders |= new_folders
            left -= size
    return packed(kept)
