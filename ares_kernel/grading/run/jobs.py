"""Runs one submission. A job and its outcome are plain data, so they can go to any process or machine."""

import contextlib
import copy
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.seal import SealedCell
from ares_kernel.examiner.codec.standard_types import LIBRARIES
from ares_kernel.grading.files import EXCHANGE_FILES, File, Files, loaded, merged, packed, size_of
from ares_kernel.grading.run.points import points_earned
from ares_kernel.grading.run.run_folder import RunFolder
from ares_kernel.grading.run.second_opinion import doubtful_tests, why_unsafe
from ares_kernel.grading.shared_files import SharedFiles
from ares_kernel.language import english
from ares_kernel.room.lifecycle import scratch_folders
from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.notebook_run import CellRun, NotebookRun, RunOptions
from ares_kernel.supervisor.process.launchers import Launcher, require_room
from ares_kernel.util.file_writing import FULL, require_temp_folder

MAX_KEPT_FILES = 1000  # of the files that a run writes
MAX_KEPT_BYTES = 50 * 10**6
_SETS_ENVIRONMENT = re.compile(r"\benviron\b(?!\.get\b)|\bputenv\b|%(set_)?env\b|\bload_dotenv\b")
Notebooks = dict[str, tuple[NotebookNode, dict[int, SealedCell]]]  # by name, each with its trusted cells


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
    isolated: frozenset[str] = frozenset()  # the notebooks whose tests run in the examiner
    visible_texts: dict[str, dict[int, str]] = field(default_factory=dict)  # of cells with hidden tests, by notebook
    visible_test_files: dict[str, str] = field(default_factory=dict)  # `config.test_files` without hidden tests
    runs_without_hidden_tests: bool = False  # in an additional run, whose output the student sees
    wants_second_opinion: bool = True
    notebook_files: Files = field(default_factory=dict)  # for `%run other.ipynb`
    shared: SharedFiles = field(default_factory=dict)
    options: RunOptions = field(default_factory=RunOptions)

    def may_preload(self) -> bool:
        """Packages read the environment on import, so they are not preloaded for code that changes it."""
        modules = [loaded(file) for name, file in self.files.items() if name.endswith(".py")]
        texts = [cell.source for notebook, _ in self.notebooks.values() for cell in notebook.cells]
        texts += [module.data.decode(errors="replace") for module in modules]
        texts += self.config.trusted_sources
        return not self.environment and not any(map(_SETS_ENVIRONMENT.search, texts))


@dataclass
class ExecutedNotebook:
    """A notebook with its outputs, and how each of its cells ended."""

    notebook: NotebookNode
    cells: list[CellRun]
    replays: int
    doubtful: list[int] = field(default_factory=list)  # the indexes of the tests that need a second opinion
    points_in_one_process: dict[int, float] = field(default_factory=dict)  # by index
    no_second_opinion: str | None = None  # the reason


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
    def is_in_doubt(self) -> bool:
        """Whether a run with the machine to itself might earn more."""
        tests = [run for executed in self.notebooks.values() for run in executed.cells if run.is_test]
        return bool(self.machine_fault) or (self.was_crowded and any(run.result.error for run in tests))


def _examiners_modules(imports: Collection[str]) -> list[str]:
    packages = {name.partition(".")[0] for name in imports}
    return ["ares_kernel.examiner.serving", *(LIBRARIES[name] for name in LIBRARIES if name in packages)]


def modules_to_preload(job: GradingJob) -> tuple[str, ...]:
    if not job.may_preload():
        return ()
    if job.isolated:
        return (*job.imports, *_examiners_modules(job.imports))
    return tuple(job.imports)


def run_job(job: GradingJob, launcher: Launcher) -> JobOutcome:
    if job.room:
        require_room(launcher.room)
    mode = RunMode(unattended=True, grading=True, seed=job.seed, environment=job.environment)
    for_student = None
    if job.runs_without_hidden_tests:
        # It comes first, and has another seed, or a cell could print what a hidden test has left or drawn.
        seed = int.from_bytes(hashlib.sha256(f"feedback {job.seed}".encode()).digest())
        for_student = _run(_without_hidden_tests(job), replace(mode, seed=seed), launcher)
    outcome = replace(_run(job, mode, launcher), for_student=for_student)
    if job.wants_second_opinion and not outcome.machine_fault:
        _get_second_opinion(job, mode, launcher, outcome)
    return outcome


def _without_hidden_tests(job: GradingJob) -> GradingJob:
    notebooks = copy.deepcopy(job.notebooks)
    for name, (notebook, _) in notebooks.items():
        for index, text in job.visible_texts.get(name, {}).items():
            notebook.cells[index].source = text
    config = job.config.changed(test_files=job.visible_test_files)
    return replace(job, config=config, notebooks=notebooks, visible_texts={})


def _get_second_opinion(job: GradingJob, mode: RunMode, launcher: Launcher, outcome: JobOutcome) -> None:
    """Runs the notebooks again in one process. Only the tests' points are kept from that run."""
    for name in job.isolated & outcome.notebooks.keys():
        executed = outcome.notebooks[name]
        solution_names = job.config.only_notebook(name).seal.solution("names")
        executed.doubtful = doubtful_tests(executed.notebook, executed.cells, solution_names)
    doubtful = {name: executed for name, executed in outcome.notebooks.items() if executed.doubtful}
    if not doubtful:
        return
    if reason := why_unsafe(job.config):
        for executed in doubtful.values():
            executed.no_second_opinion = reason
        return
    last = list(doubtful)[-1]
    needed = list(job.notebooks)[: list(job.notebooks).index(last) + 1]  # earlier ones may leave files for it
    notebooks = copy.deepcopy({name: job.notebooks[name] for name in needed})
    del notebooks[last][0].cells[doubtful[last].doubtful[-1] + 1 :]
    again = replace(job, notebooks=notebooks, isolated=frozenset())
    second = _run(again, replace(mode, draws_like_examiner=True), launcher)
    outcome.machine_fault = second.machine_fault
    outcome.was_crowded |= second.was_crowded
    for name, executed in doubtful.items():
        rerun = second.notebooks[name]
        runs = (run for run in rerun.cells if run.is_test)
        executed.points_in_one_process = {r.index: points_earned(rerun.notebook.cells[r.index], r) for r in runs}


def _run(job: GradingJob, mode: RunMode, launcher: Launcher) -> JobOutcome:
    outcome = JobOutcome()
    written: set[str] = set()
    with scratch_folder(launcher) as base:
        files = merged(job.notebook_files, job.files)
        folder = RunFolder(job.config.with_isolation(bool(job.isolated)), job.place, files, base, job.shared)
        folder.require_secrets_kept()
        for number, (name, (notebook, trust)) in enumerate(job.notebooks.items()):
            fill = functools.partial(folder.fill, running=f"{name}.ipynb")
            fill()
            config = folder.config.only_notebook(name).with_isolation(name in job.isolated)
            run = NotebookRun(notebook, config, launcher, mode, fill, job.options)
            cells = list(run.cells(trust, job.visible_texts.get(name)))
            outcome.notebooks[name] = ExecutedNotebook(notebook, cells, run.session.replays)
            outcome.layers = dict.fromkeys(("static check", "guard", "watched thread"), "active") | run.session.layers
            if job.isolated and (others := job.notebooks.keys() - job.isolated):
                outcome.layers["examiner"] = f"active, except for {', '.join(sorted(others))}"
            if run.session.machine_fault and not outcome.machine_fault:
                outcome.machine_fault = english(run.session.machine_fault)
            if not outcome.machine_fault:
                outcome.machine_fault = _lack_of_space(outcome.notebooks[name])
            outcome.was_crowded |= run.session.was_crowded
            written.update(folder.set_aside(base / str(number)))
        kept = sorted(name for name in written & folder.files.keys() if _may_be_kept(name, job.config))
        outcome.written = _bounded({name: folder.files[name] for name in kept}, folder.notes)
        outcome.notes = list(folder.notes)
    return outcome


def _lack_of_space(executed: ExecutedNotebook) -> str | None:
    """Detects a cell that failed because the disk was full. If it is still full, grading stops."""
    errors = [str(run.result.reply.get("evalue")) for run in executed.cells if run.result.error]
    if errors:
        require_temp_folder()
    if any(os.strerror(number) in error for error in errors for number in FULL):
        return "the temp folder was full"
    return None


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
