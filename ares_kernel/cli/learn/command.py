"""`ares learn`: runs the instructor's solutions, and writes the minimal policies under which they pass.

Each folder of notebooks gets a policy of its own, so that no assignment has another's grants. The nearest policy wins
and policies are never merged, so a new one starts as a copy of the one that applied there before.
"""

import contextlib
import glob
import itertools
import math
import os
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.seal import read_modules
from ares_kernel.cli.console import counted, say, shown, warn
from ares_kernel.cli.init import policy_target
from ares_kernel.cli.learn.editing import Address, edited, entry_name
from ares_kernel.cli.learn.observation import Needs, Observation, Usage, observing_config
from ares_kernel.course import STUDENTS_STEPS, Course, course_of, is_course_source, share_if_in_course
from ares_kernel.policy.discovery import POLICY_NAMES, instructors_policy
from ares_kernel.policy.limits import LIMITS
from ares_kernel.policy.model import Allow, CellPolicy, Limits, Policy
from ares_kernel.policy.reading import PolicyFile, read_policy
from ares_kernel.policy.writing import flow
from ares_kernel.supervisor.process.launchers import Launcher, launcher
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save
from ares_kernel.util.models import KeyPath
from ares_kernel.violations.record import visible

_HEADROOM = 4  # a learned limit is at least this multiple of the measured peak
_MIN_HEADROOM = 2  # the instructor's limit is kept if it is at least this multiple of the peak
_STUDENTS_FOLDERS = {*STUDENTS_STEPS, "downloaded"}
_MAX_FILES_LISTED = 100_000
Notebooks = dict[Path, NotebookNode]


class PolicyUpdate:
    """The old policy with the minimal grants that were observed, the comments for its lines, and what has changed."""

    def __init__(
        self, old: Policy, old_keys: Collection[KeyPath], seen: Observation, configs: list[SandboxConfig]
    ) -> None:
        self._old_keys = old_keys
        self.limit_keys: list[KeyPath] = []  # these are written even if the learned value equals the default
        self._folders = [config.folder for config in configs]
        self._has_trusted_code = any(config.has_trusted_code for config in configs)
        self.comments: dict[Address, str] = {}
        self.changes: list[str] = []
        tree = self._part(old, seen.usage[None], ())
        named = {name: part.tree(with_defaults=False) for name, part in old.policies.items()}
        for name, usage in seen.usage.items():
            if name is not None and (usage.peaks or name not in named):
                named[name] = self._part(old.policies.get(name, CellPolicy()), usage, ("policies", name))
        if named:
            tree["policies"] = named
        self.policy = Policy.checked(tree)

    def _part(self, old: CellPolicy, usage: Usage, at: Address) -> dict[str, object]:
        usage.student.merge_files(*self._folders)
        usage.student.subtract(Needs())
        usage.trusted.merge_files(*self._folders)
        usage.trusted.subtract(usage.student)
        part = old.tree(with_defaults=False)
        part.pop("allow", None)
        if allow := self._allow(old.allow, usage.student, (*at, "allow")):
            part["allow"] = allow
        part["limits"] = self._limits(old.limits, usage.peaks, (*at, "limits"))
        if self._has_trusted_code:
            allow = self._allow(old.trusted.allow, usage.trusted, (*at, "trusted", "allow"))
            # The empty lists replace the default rights of trusted code.
            part.setdefault("trusted", {})["allow"] = {"files": [], "threads": [], **allow}
        return part

    def _allow(self, old: Allow, needs: Needs, at: Address) -> dict[str, list[object]]:
        allow: dict[str, list[object]] = {} if old.stdlib is None else {"stdlib": list(old.stdlib)}
        for domain, grant, cell in needs.grants():
            allow.setdefault(domain, []).append(grant)
            self.comments.setdefault((*at, domain, entry_name(grant)), cell)
        kept = Allow.checked(allow).tree()
        for domain, grants in old.tree().items():
            if gone := [flow(grant) for grant in grants or () if grant not in kept[domain]]:
                self.changes.append(f"Removed from {'.'.join(at)}.{domain}: {', '.join(gone)}")
        return allow

    def _limits(self, old: Limits, peaks: dict[str, float], at: Address) -> dict[str, float]:
        limits: dict[str, float] = old.tree(with_defaults=False, explicit=self._old_keys, at=at)
        for name, peak in peaks.items():
            self.limit_keys.append((*at, name))
            if name in limits and limits[name] >= peak * _MIN_HEADROOM:
                continue
            if name in limits:
                self.changes.append(f"Raised {'.'.join(at)}.{name}: your solution uses more than half of the old limit")
            limits[name] = _rounded_up(peak, LIMITS[name].least_learned)
        if "timeout" in peaks:
            self.comments[(*at, "timeout")] = f"the slowest cell took {peaks['timeout']:.1f} s"
            self.comments[(*at, "memory")] = f"{peaks['memory'] / 10**6:.0f} MB were used"
        return limits


def _rounded_up(value: float, least: int) -> int:
    wanted = max(least, math.ceil(value * _HEADROOM))
    step: int = 10 ** (len(str(wanted)) - 1)
    return math.ceil(wanted / step) * step


def find_solutions(paths: list[Path]) -> dict[Path, list[Path]]:
    """Returns the notebooks, grouped by folder. They run without restrictions, so students' notebooks are refused."""
    found: dict[Path, dict[str, Path]] = {}
    for path in paths:
        _refuse_students_work(path)
        notebooks = list(_walk(path)) if path.is_dir() else [path]
        if not notebooks:
            cause = "no solution notebook was found; in a course, put it in source/ASSIGNMENT or pass its path"
            raise SetupError.at(path, None, cause)
        for notebook in notebooks:
            _refuse_students_work(notebook)  # it may be a link
            found.setdefault(notebook.parent.resolve(), {}).setdefault(notebook.name, notebook)
    return {folder: list(named.values()) for folder, named in found.items()}


def notebooks_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.ipynb") if not path.is_dir())


def _course_at(folder: Path) -> Course | None:
    """Returns the course rooted at this folder. Its config may be elsewhere, so the folder layout counts too."""
    course = course_of(folder)
    if course and course.root == folder:
        return course
    has_steps = os.path.isdir(folder / "source") and any(os.path.isdir(folder / name) for name in _STUDENTS_FOLDERS)
    return Course(folder, {}) if has_steps or os.path.isfile(folder / "gradebook.db") else None


def _courses_around(real: Path) -> list[Course]:
    """Returns all enclosing courses, nearest first, because a submission can itself look like a course."""
    return list(filter(None, map(_course_at, (real, *real.parents))))


def _refuse_students_work(path: Path) -> None:
    real = path.resolve()
    for course in _courses_around(real):
        for folder in (course.root / "downloaded", *course.students_folders()):
            if real.is_relative_to(folder):
                cause = f"this is in a course's {folder.name}/, and would run unconfined"
                raise SetupError.at(path, None, f"{cause}; pass your own solution from source/ instead")


def _walk(folder: Path) -> Iterator[Path]:
    real = folder.resolve()
    courses = _courses_around(real)
    if not courses:
        yield from notebooks_in(folder)
        for inner in filter(os.path.isdir, sorted(folder.glob("[!.]*"))):  # skips checkpoints, which are hidden
            if inner.name not in _STUDENTS_FOLDERS and not inner.is_symlink() and not _is_environment(inner):
                yield from _walk(inner)
        return
    # A config can give the students' folders any name, so only the source folder is searched.
    below = [each for each in courses[0].assignments() if each.is_relative_to(real) and not _is_environment(each)]
    if not below and courses[0].step_of(real) == "source" and real not in courses[0].folders("source"):
        below = [real]
    for assignment in below:
        yield from notebooks_in(folder / assignment.relative_to(real))


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


@dataclass(frozen=True)
class Draft:
    """A policy file to write, with all the inputs that are read before any notebook runs."""

    target: Path
    base: Path | None  # the file whose comments and settings are kept
    old: Policy
    old_keys: frozenset[KeyPath]  # the keys that `base` sets
    folders: list[tuple[SandboxConfig, Notebooks]]

    @property
    def paths(self) -> list[Path]:
        return [path for _, notebooks in self.folders for path in notebooks]


def learn(paths: list[Path], output: Path | None, modules: list[str], timeout: float, force: bool) -> int:
    folders = _read(find_solutions(paths))
    targets = {output: folders} if output else {policy_target(folder): {folder: folders[folder]} for folder in folders}
    if not force and (there := [shown(target) for target in targets if target.exists()]):
        cause = "already exists; use --force to replace the grants and keep the comments and settings"
        raise SetupError(f"{', '.join(there)}: {cause}")
    drafts = [_draft(target, served, modules, timeout) for target, served in targets.items()]
    all_paths = [path for draft in drafts for path in draft.paths]
    what = all_paths[0] if len(all_paths) == 1 else counted(len(all_paths), "notebook")
    warn(f"this runs {what} unconfined, with all your rights. Use it on your own solution, never on a student's.")
    with contextlib.closing(launcher(room=False)) as starter:
        problems = [problem for draft in drafts for problem in _learn(draft, starter)]
    for problem in problems:
        warn(problem)
    return int(bool(problems))


def _read(solutions: dict[Path, list[Path]]) -> dict[Path, Notebooks]:
    folders: dict[Path, Notebooks] = {}
    for folder, paths in solutions.items():
        for path in paths:
            notebook = read_notebook(path)
            language = str(notebook.metadata.get("kernelspec", {}).get("language", "python"))
            if "python" in language.lower():
                folders.setdefault(folder, {})[path] = notebook
            else:
                warn(f"{shown(path)} was skipped: it is written in {language}, and Ares runs only Python")
    if not folders:
        raise SetupError("there is no Python notebook to learn from")
    return folders


def _base(target: Path, folders: list[Path]) -> Path | None:
    if target.is_file() and target.stat().st_size:
        return target
    present = {instructors_policy(folder) for folder in folders}
    if len(present) > 1:
        cause = "the notebooks have different policies, which cannot be merged; omit -o, or write this file first"
        raise SetupError.at(target, None, cause)
    return present.pop()


def _draft(target: Path, folders: dict[Path, Notebooks], modules: list[str], timeout: float) -> Draft:
    base = _base(target, list(folders))
    old_file = read_policy(base) if base else PolicyFile(Policy(version=1), digest="")
    old = old_file.policy
    if modules:
        tree = old.tree(with_defaults=False)
        tree.setdefault("trusted", {})["modules"] = list(dict.fromkeys([*old.trusted.modules, *modules]))
        old = Policy.checked(tree)
    runs = [(observing_config(folder, each, old, base or target, timeout), each) for folder, each in folders.items()]
    if base and target.parent in folders:
        try:
            read_modules(old, target.parent, target)
        except SetupError as error:
            advice = f"to keep one policy for all, add `-o {shown(base)} --force`"
            raise SetupError(f"{error}. The new file would override {shown(base)} there; {advice}") from None
    return Draft(target, base, old, old_file.keys, runs)


def _learn(draft: Draft, starter: Launcher) -> list[str]:
    """Writes one policy, and returns the problems that may have left it incomplete."""
    seen = Observation(bool(draft.old.trusted.isolated))
    top = os.path.commonpath([config.folder for config, _ in draft.folders])
    warnings = []
    for config, notebooks in draft.folders:
        there_before = _files_in(config.folder)
        for path, notebook in notebooks.items():
            name = visible(Path(config.folder, path.name).relative_to(top).as_posix(), 200)
            seen.run(path, notebook, config, starter, title=f"{name}, " if len(draft.paths) > 1 else "")
        if left := ", ".join(sorted(_files_in(config.folder) - there_before)):
            advice = "remove any file that students must not get"
            warnings.append(f"your solution left {left:.300} in {shown(config.folder)}; {advice}")
    update = PolicyUpdate(draft.old, draft.old_keys, seen, [config for config, _ in draft.folders])
    text = edited(draft.base, update.policy, update.comments, update.limit_keys)
    save(draft.target, text)
    share_if_in_course(draft.target)
    say(f"Wrote {shown(draft.target)}, from {', '.join(map(shown, draft.paths))}:", "bold")
    say("\n".join(text.splitlines()), "dim")
    if draft.base and draft.base != draft.target:
        say(f"It has the comments and settings of {shown(draft.base)}.")
    for change in update.changes:
        say(change)
    for config, notebooks in draft.folders:
        if config.has_trusted_code and not is_course_source(Path(config.folder)):
            say(f"Run `ares seal {shlex.join(map(str, notebooks))}` next.")
        warnings += _scope_warnings(draft.target, Path(config.folder), notebooks)
    for warning in warnings:
        warn(warning)
    say()
    return seen.problems


def _scope_warnings(target: Path, folder: Path, learned: Notebooks) -> Iterator[str]:
    """Warns if the policy applies to fewer or more notebooks than it was learned from."""
    applying = instructors_policy(folder)
    if applying and applying.resolve() == target.resolve():
        names = {path.name for path in learned}
        if others := ", ".join(path.name for path in notebooks_in(folder) if path.name not in names):
            advice = f"pass {shown(folder)} to include them"
            yield f"this policy also applies to {others}, which may need more grants; {advice}"
    elif target.name in POLICY_NAMES and folder.is_relative_to(target.resolve().parent):  # not a copy to review or pin
        instead = f"{shown(applying)} does" if applying else "they are not inside a project or course"
        yield f"{shown(target)} does not apply to the notebooks in {shown(folder)}: {instead}"


def _files_in(folder: str) -> set[str]:
    return set(itertools.islice(glob.iglob("**", root_dir=folder, recursive=True), _MAX_FILES_LISTED))
