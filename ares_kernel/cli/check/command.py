"""`ares check`: finds an instructor's mistakes before students do. It runs no student code."""

import contextlib
import copy
import importlib.util
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig, seal_path
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.reading import seal_problems, unsealed_config
from ares_kernel.assignment.reserved_files import BOUNDARY_VERSION, RESERVED_VERSION, reserved_files
from ares_kernel.assignment.seal import SealedNotebook, is_pytest_file, read_seal
from ares_kernel.assignment.sealing import make_seal, seal_cells, seal_notebook
from ares_kernel.cli.check import Finding
from ares_kernel.cli.check.course import course_advice, unseen_course_advice
from ares_kernel.cli.check.grants import advice, import_advice
from ares_kernel.cli.check.static_check import rule_findings, static_findings, unlocked_findings
from ares_kernel.cli.console import counted, say, shown
from ares_kernel.cli.grade import read_tests
from ares_kernel.cli.init import name_in_seal
from ares_kernel.course import CONFIG_NAME, course_of, is_course_source, marked_root, starting_folder
from ares_kernel.grading.files import regular_files
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.run.pools import InProcessPool, Pool
from ares_kernel.grading.solution import SolutionCheck
from ares_kernel.policy.discovery import POLICY_NAMES, instructors_policy
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import read_policy
from ares_kernel.policy.writing import as_data, as_yaml
from ares_kernel.room import support
from ares_kernel.standalone.class_run import new_context
from ares_kernel.standalone.source import Inputs, add_solution
from ares_kernel.standalone.store import DownloadSubmissions
from ares_kernel.standalone.suite import IGNORED, NotebookSuite, Suite
from ares_kernel.util.errors import SetupError


@dataclass(kw_only=True)
class _Lesson(NotebookSuite):
    """Notebooks with trusted cells that are no assignment yet. They run as they are."""

    def combine(self, name: str, submitted: NotebookNode) -> NotebookNode:
        return copy.deepcopy(submitted)


def solution_findings(config: SandboxConfig, notebooks: Mapping[Path, NotebookNode]) -> Iterator[Finding]:
    """Runs the solution check of `ares grade` without any submission, for `--run`."""
    where = shown(config.folder)
    try:
        with contextlib.closing(InProcessPool()) as pool:
            for check in _checks(config, notebooks, pool):
                yield from (Finding("note", "isolation", note).at(where) for note in check.run(is_judged=False))
                for problem in check.problems:
                    is_problem = (problem.costs_points or problem.is_test) and not check.excuse
                    yield Finding("problem" if is_problem else "note", "run", problem.text).at(where)
                if not check.has_solution:
                    yield Finding("problem", "run", "there is no solution.ipynb or solution.py to run").at(where)
    except SetupError as error:
        yield Finding("problem", "run", str(error))


def _checks(config: SandboxConfig, notebooks: Mapping[Path, NotebookNode], pool: Pool) -> Iterator[SolutionCheck]:
    folder = Path(config.folder)
    options = GradingOptions(is_dry=True, policy=Path(config.policy_file) if config.policy_file else None)
    room = bool(support.probe().abi)
    if notebooks and is_course_source(folder) and importlib.util.find_spec("nbgrader"):
        from ares_kernel.nbgrader.class_run import course_solution_check

        with course_solution_check(folder, options, room, pool) as check:
            if check:
                yield check
                return
    output = folder / "ares-output"
    has_test_files = any(is_pytest_file(path.name) for path in folder.iterdir())
    found = [folder] if has_test_files else sorted(folder.glob("*autograder*.zip"))
    for tests in found or (None,):
        inputs = Inputs(tests or folder, output, output)
        if tests:
            suite = read_tests(inputs)
            add_solution(suite, inputs)
        elif not (suite := _lesson(config, notebooks)).templates:
            return
        context = new_context(suite, inputs, options, room)
        yield SolutionCheck(context, DownloadSubmissions(context), pool)


def _lesson(config: SandboxConfig, notebooks: Mapping[Path, NotebookNode]) -> Suite:
    folder = Path(config.folder)
    tested = {
        path.stem: notebook
        for path, notebook in notebooks.items()
        if any(cell.role == "test" for cell in seal_cells(notebook.cells, config.policy, str(path)).values())
    }
    data = regular_files(folder, [".*", *IGNORED])[0] if tested else {}
    return _Lesson(name=folder.name, folder=folder, paths=[], templates=tested, solutions=tested, data=dict(data))


@dataclass
class Group:
    """The files in one folder that have the same policy."""

    folder: Path
    policy: Path | None
    modules: list[Path] | None  # None means all modules under `sources`
    paths: list[Path] = field(default_factory=list)  # of the notebooks
    # These two contain whatever `findings` was able to read.
    config: SandboxConfig | None = None
    notebooks: dict[Path, NotebookNode] = field(default_factory=dict)

    def findings(self) -> Iterator[Finding]:
        try:
            policy_file = instructors_policy(self.folder, self.policy)
            config = unsealed_config(self.folder, policy_file)
        except SetupError as error:
            yield from (Finding("problem", "policy", line) for line in str(error).splitlines())
            return
        sealed = {}
        for path in self.paths:
            try:
                self.notebooks[path] = read_notebook(path)
                sealed[path] = seal_notebook(self.notebooks[path].cells, config.policy, str(path))
            except SetupError as error:
                yield Finding("problem", "notebook", str(error))
        course = course_of(self.folder)
        is_empty_root = course is not None and self.folder == course.root and not self.paths
        try:
            seal = make_seal({str(path): entry for path, entry in sealed.items()}, {})
            config = config.changed(seal=seal, private=(str(course.root),) if course else ())
            if not (is_course_source(self.folder) or is_empty_root):  # nbgrader seals these
                yield from _seal_findings(config, seal_path(policy_file, self.folder), sealed)
        except SetupError as error:
            yield Finding("problem", "seal", str(error))
        self.config = config
        where = shown(policy_file or config.folder)
        notes = read_policy(policy_file).notes if policy_file else ["there is no policy, so nothing is allowed"]
        yield from (Finding("note", "policy", f"{where}: {note}") for note in notes)
        for finding in (*advice(config), *import_advice(config, self.notebooks.values())):
            yield finding.at(where)
        yield from (Finding("problem", "reserved", message) for _, message in reserved_files(config))
        yield from static_findings(config, self.notebooks, self.modules)
        for path, notebook in self.notebooks.items():
            yield from rule_findings(path, notebook)
            yield from unlocked_findings(path, notebook)


def _seal_findings(config: SandboxConfig, path: Path, sealed: dict[Path, SealedNotebook]) -> Iterator[Finding]:
    seal = read_seal(path)
    yield from (Finding("problem", "seal", message) for message in seal_problems(config, seal, path))
    for notebook, entry in sealed.items():
        stored = seal.notebooks.get(name_in_seal(notebook, path))
        is_known = all(seal.cells().get(key) == cell for key, cell in entry.cells.items())
        if not is_known or (stored and stored.cells.keys() - entry.cells.keys()):
            state = "stale" if path.exists() else "missing"
            yield Finding("problem", "seal", f"{notebook}: the seal is {state}; run `ares seal {notebook}`")


def _groups(paths: list[Path], policy: Path | None) -> list[Group]:
    groups: dict[tuple[Path, Path | None], Group] = {}
    given = [path for path in paths if path.suffix in (".yaml", ".yml") and path.is_file()]
    for path in paths:
        if not path.exists():
            raise SetupError.at(path, None, "there is no such file or folder")
        for found in _walk(path) if path.is_dir() else [path]:
            folder = (found if found.is_dir() else found.parent).resolve()
            is_policy = found.is_file() and found.suffix not in (".ipynb", ".py")
            named = found.absolute() if is_policy else policy or (given[0].absolute() if len(given) == 1 else None)
            group = groups.setdefault((folder, named), Group(folder, named, modules=None if path.is_dir() else []))
            if found.suffix == ".ipynb":
                group.paths.append(found)
            elif found.suffix == ".py" and group.modules is not None:
                group.modules.append(found.resolve())
    return list(groups.values())


def _walk(top: Path) -> list[Path]:
    found = []
    for place, folders, files in os.walk(top):
        real = Path(place).resolve()
        course = course_of(real)
        skipped = course.students_folders() if course else []
        folders[:] = [name for name in sorted(folders) if name[0] != "." and Path(place, name).resolve() not in skipped]
        folders[:] = [name for name in folders if not Path(place, name, "pyvenv.cfg").exists()]
        if any(name in files for name in POLICY_NAMES):
            found.append(Path(place))
            if any(map(is_pytest_file, files)) and not marked_root(real):
                # The other subfolders contain the data, the downloads and the output of `ares grade --tests`.
                folders[:] = [name for name in folders if any(Path(place, name, p).exists() for p in POLICY_NAMES)]
        # Notebooks directly in source/, such as nbgrader's header, never run on their own.
        if not (course and real in course.folders("source") and real not in course.assignments()):
            found += [Path(place, name) for name in sorted(files) if name.endswith(".ipynb") and name[0] != "."]
    return found or [top]


def _nbgrader_start_folder(folder: Path) -> Path | None:
    """Returns the folder in which nbgrader is started for the course that contains `folder`."""
    course = course_of(folder)
    if course is None:
        return None
    start = starting_folder(folder)
    return start if (start / CONFIG_NAME).is_file() else course.root


def check(paths: list[Path], policy: Path | None, as_json: bool, pins: dict[str, int | None], run: bool) -> int:
    versions = {"reserved": RESERVED_VERSION, "boundary": BOUNDARY_VERSION}
    findings = [
        Finding("problem", "version", f"the {name} version is {versions[name]}, but version {pinned} is pinned")
        for name, pinned in pins.items()
        if pinned not in (None, versions[name])
    ]
    groups = _groups(paths, policy)
    policies: dict[str | None, Policy] = {}  # by file
    sources = defaultdict[str | None, list[str]](list)  # of all the notebooks that a policy file applies to
    assignments = defaultdict[Path | None, list[SandboxConfig]](list)  # by the folder in which nbgrader starts
    for group in groups:
        findings += group.findings()
        if config := group.config:
            policies.setdefault(config.policy_file, config.policy)
            sources[config.policy_file] += config.sources
            if group.paths and is_course_source(group.folder):
                assignments[_nbgrader_start_folder(group.folder)].append(config)
            if run:
                findings += solution_findings(config, group.notebooks)
    for course in dict.fromkeys(filter(None, (_nbgrader_start_folder(group.folder) for group in groups))):
        findings += course_advice(course, assignments[course])
    findings += unseen_course_advice([group.folder for group in groups if not course_of(group.folder)])
    findings = sorted(dict.fromkeys(findings), key=lambda finding: finding.level)
    problems = sum(finding.level == "problem" for finding in findings)
    if as_json:
        head = {"version": 1, "ok": not problems, **{f"{name}_version": number for name, number in versions.items()}}
        described = [
            {"file": file, "sources": sources[file], "policy": as_data(each, all_limits=True)}
            for file, each in policies.items()
        ]
        print(json.dumps(head | {"policies": described, "findings": list(map(asdict, findings))}, indent=1))
    else:
        for file, each in policies.items():
            say(f"Policy: {file or 'none'}", "bold")
            say(f"Sources: {', '.join(sources[file]) or 'none'}")
            say(as_yaml(each, all_limits=True), "dim")
        for finding in findings:
            say(f"{finding.level.capitalize()}: {finding.message}", "red" if finding.level == "problem" else "")
        if any(pins.values()):
            say(f"Reserved names version {versions['reserved']}, boundary version {versions['boundary']}.")
        if run and not problems:
            say("No test failed unexpectedly on your solution.")
        say(f"{counted(problems, 'problem')}, {counted(len(findings) - problems, 'note')}.", "bold")
    return int(problems > 0)
