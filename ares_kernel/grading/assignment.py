"""An assignment: its policy, templates, files and random seed, and what its solution has shown about each test."""

from __future__ import annotations

import ast
import copy
import json
import os
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nbformat import NotebookNode
from pydantic import BaseModel, ValidationError

from ares_kernel.assignment.cells import SAVED_OUTPUTS
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.assignment.seal import ABSENT_MODULE
from ares_kernel.assignment.sealing import imported_modules, parse_cell, seal_cells
from ares_kernel.grading.files import FileData, Files, SharedFiles
from ares_kernel.grading.run.jobs import ExaminerRole, GradingJob
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.policy.discovery import POLICY_NAMES, SEAL_NAME
from ares_kernel.policy.model import Policy, leaves_folder
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save

_FILE_NAME = "isolation"  # without .json, which is the ending of students' records
NEVER_COPIED = (*POLICY_NAMES, SEAL_NAME)


def why_examiner_judges(policy: Policy, has_hidden_tests: bool) -> str | None:
    """In one process, the student's code can read the tests and use their rights. Says how a secret could then leak."""
    if policy.grading.private:
        return "the assignment has private files"
    for part in (policy, *policy.policies.values()):
        own, trusted = part.allow, part.trusted.allow
        wider = [grant for grant in trusted.files if leaves_folder(grant.path) and grant not in own.files]
        if wider or any({*getattr(trusted, key)} - {*getattr(own, key)} for key in ("network", "env", "commands")):
            return "trusted.allow gives the tests rights that students do not have"
        if has_hidden_tests and own.network:
            return "there are hidden tests, and the policy grants network access"
        if has_hidden_tests and any(leaves_folder(g.path) and set(g.access) - {"read", "execute"} for g in own.files):
            return "there are hidden tests, and the policy grants writing outside the notebook's folder"
    return None


def examiner_role(policy: Policy, has_hidden_tests: bool) -> ExaminerRole:
    if not policy.trusted.isolated:
        return "none"
    return "judges" if why_examiner_judges(policy, has_hidden_tests) else "confirms"


class SolutionFacts(BaseModel):
    """What the solution has shown. It is stored beside the records, so every way of grading treats a test alike."""

    version: Literal[1] = 1
    digest: str = ""  # of everything that they depend on
    has_passed: bool = False
    notebooks: dict[str, list[str]] = {}  # for each notebook that has run, the tests that cannot be confirmed
    false_results: dict[str, list[str]] = {}  # likewise, the tests whose last line is false on the solution too

    def unconfirmable(self, policy: Policy) -> dict[str, list[str]]:
        """Only `isolated: auto` accepts points that the examiner cannot confirm."""
        return {name: tests for name, tests in self.notebooks.items() if tests and policy.trusted.isolated == "auto"}

    def store(self, folder: Path) -> None:
        save(folder / _FILE_NAME, self.model_dump_json())

    @classmethod
    def load(cls, folder: Path) -> SolutionFacts:
        with suppress_and_log((FileNotFoundError, ValidationError), "%s has no facts about the solution", folder):
            return cls.model_validate_json((folder / _FILE_NAME).read_bytes())
        return cls()


def notice(notebook: str, tests: list[str]) -> str:
    return (
        f"The examiner cannot confirm these tests of {notebook}.ipynb, because your solution passes them only in one"
        f" process: {', '.join(tests)}. Their points count, but a student who tries to could forge them."
    )


def preloads_of(trees: Iterable[ast.Module]) -> set[str]:
    """Returns the modules that this code imports at its top level, and the members that it uses, as `module:member`.

    The fork server imports them once, so that each submission's kernel does not have to.
    A member can be a submodule that is slow to load, as in `from scipy import integrate` or `np.testing`.
    """
    statements = [statement for tree in trees for statement in tree.body]
    names = imported_modules(statements)
    aliases = {}
    for statement in statements:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            names.update(f"{statement.module}:{alias.name}" for alias in statement.names)
        elif isinstance(statement, ast.Import):
            aliases.update({alias.asname or alias.name: alias.name for alias in statement.names})
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in aliases:
            names.add(f"{aliases[node.value.id]}:{node.attr}")
    return names


def notebook_preloads(notebook: NotebookNode) -> set[str]:
    return preloads_of(parse_cell(cell.source) for cell in notebook.cells if cell.cell_type == "code")


def stored_seed(folder: Path, keep: bool = True) -> int:
    """Draws the seed once, and stores it with the records, which no student can read. A dry run does not `keep` it."""
    path = folder / "seed"
    if not path.exists():
        seed = secrets.randbits(128)
        if not keep:
            return seed
        save(path, f"{seed}\n")
    try:
        return int(path.read_bytes())
    except ValueError:
        raise SetupError.at(path, None, "it does not contain a number; delete it to draw a new seed") from None


@dataclass(frozen=True)
class Assignment:
    """What all submissions of one assignment are graded against. The grader's main process reads it once."""

    config: SandboxConfig
    templates: dict[str, NotebookNode]
    files: Files
    imports: list[str]  # the modules to load in advance
    seed: int
    shared: SharedFiles = field(default_factory=dict)  # read in place, and not part of `files`
    policy_files: Files = field(default_factory=dict)  # copied to the output folder, but not to a run
    solution_digest: str = ""
    has_hidden_tests: bool = False
    settings: str = ""  # any that the kind of tests has of its own
    withheld: Collection[str] = ()  # the instructor's files that students do not get
    hidden_modules: Collection[str] = ()  # the trusted modules that only hidden tests use
    hidden_files: Collection[str] = ()  # the same for data
    place: str = ""  # like a job's; by default the config's folder

    @property
    def public_files(self) -> Files:
        return {name: file for name, file in self.files.items() if not self.config.policy.grading.is_private(name)}

    def takes(self, name: str) -> bool:
        """Whether a student's file of this name is used."""
        return name not in NEVER_COPIED and name not in self.shared and not self.config.policy.grading.is_private(name)

    def new_job(self, place: Path, submission: Submission, files: Files, room: bool) -> GradingJob:
        """Starts a submission's job. `add_notebook` completes it."""
        names = {name for rights in self.config.all_rights(trusted=True) for name in rights.allow.env}
        return GradingJob(
            config=self.config,
            place=str(place),
            notebooks={},
            files={name: file for name, file in files.items() if self.takes(name)},
            imports=self.imports,
            room=room,
            notebook_files={name: file for name, file in submission.notebook_files.items() if self.takes(name)},
            seed=self.seed,
            examiner=examiner_role(self.config.policy, self.has_hidden_tests),
            shared=self.shared,
            hidden_modules=self.hidden_modules,
            hidden_files=self.hidden_files,
            environment={name: os.environ[name] for name in names if name in os.environ},
        )

    def add_notebook(self, job: GradingJob, name: str, notebook: NotebookNode, visible_texts: dict[int, str]) -> None:
        """`visible_texts` maps the index of each cell with hidden tests to the text that students may see."""
        saved = {index: cell.metadata.pop(SAVED_OUTPUTS, None) for index, cell in enumerate(notebook.cells)}
        if self.has_hidden_tests:
            job.saved_outputs[name] = {index: text for index, text in saved.items() if text}
        job.notebooks[name] = (notebook, seal_cells(notebook.cells, self.config.policy, name))
        job.visible_texts[name] = visible_texts
        if len(self.templates) > 1 or job.notebook_files:
            visible = copy.deepcopy(notebook)
            for index, text in visible_texts.items():
                visible.cells[index].source = text
            job.notebook_files[f"{name}.ipynb"] = FileData(json.dumps(visible).encode(), 0o644)


def grading_config(folder: Path, policy_file: Path | None, root: str, secret: Iterable[str]) -> SandboxConfig:
    """Reads the assignment's config. Nothing in `root` counts as a library, and the `secret` paths stay closed."""
    config = unsealed_config(folder, policy_file)
    for name, module in config.modules.items():
        if module.source == ABSENT_MODULE:
            raise SetupError(f"{config.policy_file}: trusted.modules names {name}, but {folder} lacks its file")
    originals = [str(folder / name) for name in config.policy.grading.private]
    originals += [module.path for module in config.modules.values() if module.is_private]
    config = config.changed(private=(os.path.realpath(root),), secret=tuple(dict.fromkeys([*config.secret, *secret])))
    return config.for_grading(originals=tuple(map(os.path.realpath, originals)))
