"""`ares learn`: runs the instructor's solutions, and writes the minimal policies under which they pass.

Each folder of notebooks gets a policy of its own, so that no assignment has another's grants. The nearest policy wins
and policies are never merged, so a new one starts as a copy of the one that applied there before.
"""

import contextlib
import glob
import itertools
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.trusted_modules import read_modules
from ares_kernel.cli.console import counted, say, shown, warn
from ares_kernel.cli.init import policy_target
from ares_kernel.cli.learn.editing import edited
from ares_kernel.cli.learn.observation import Observation, observing_config
from ares_kernel.cli.learn.policy_update import OWN_COMMENT, PolicyUpdate
from ares_kernel.cli.learn.solutions import find_solutions, notebooks_in
from ares_kernel.course import is_course_source, share_if_in_course
from ares_kernel.policy.discovery import POLICY_NAMES, find_policy, nearest_policy
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import PolicyFile, read_policy
from ares_kernel.supervisor.process.launchers import Launcher, launcher
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save
from ares_kernel.util.models import KeyPath
from ares_kernel.violations.render import visible

_MAX_FILES_LISTED = 100_000
Notebooks = dict[Path, NotebookNode]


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


def _policy_of(folder: Path) -> Path | None:
    return find_policy(folder, nearest_policy(folder) if is_course_source(folder) else None)


def _base(target: Path, folders: list[Path]) -> Path | None:
    if target.is_file() and target.stat().st_size:
        return target
    present = {_policy_of(folder) for folder in folders}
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
    configs = {folder: observing_config(folder, folders[folder], old, base or target, timeout) for folder in folders}
    if base and target.parent in folders:
        try:
            read_modules(old, target.parent, target)
        except SetupError as error:
            advice = f"to keep one policy for all, add `-o {shown(base)} --force`"
            raise SetupError(f"{error}. The new file would override {shown(base)} there; {advice}") from None
    return Draft(
        target, base, old, old_file.keys, [(configs[folder], notebooks) for folder, notebooks in folders.items()]
    )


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
            warnings.append(
                f"your solution left {left:.300} in {shown(config.folder)}; remove any file that students must not get"
            )
    update = PolicyUpdate(draft.old, draft.old_keys, seen, [config for config, _ in draft.folders])
    text = edited(draft.base, update.policy, update.comments, OWN_COMMENT, update.limit_keys)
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


def _scope_warnings(target: Path, folder: Path, learned: Notebooks) -> list[str]:
    """Warns if the policy applies to fewer or more notebooks than it was learned from."""
    applying = _policy_of(folder)
    if applying is None or applying.resolve() != target.resolve():
        if target.name not in POLICY_NAMES or not folder.is_relative_to(target.resolve().parent):
            return []  # the file is a copy, for review or for pinning
        instead = f"{shown(applying)} does" if applying else "they are not inside a project or course"
        return [f"{shown(target)} does not apply to the notebooks in {shown(folder)}: {instead}"]
    names = {path.name for path in learned}
    if others := ", ".join(path.name for path in notebooks_in(folder) if path.name not in names):
        return [
            f"this policy also applies to {others}, which may need more grants; pass {shown(folder)} to include them"
        ]
    return []


def _files_in(folder: str) -> set[str]:
    return set(itertools.islice(glob.iglob("**", root_dir=folder, recursive=True), _MAX_FILES_LISTED))
