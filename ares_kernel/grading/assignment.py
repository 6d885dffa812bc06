"""An assignment: its policy, its templates, its files and its random seed."""

import copy
import json
import os
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.assignment.sealing import seal_cells
from ares_kernel.assignment.trusted_modules import ABSENT_MODULE
from ares_kernel.grading.files import FileData, Files
from ares_kernel.grading.isolation import examiner_role
from ares_kernel.grading.run.jobs import GradingJob
from ares_kernel.grading.shared_files import SharedFiles
from ares_kernel.grading.submission.reading import Submission
from ares_kernel.policy.discovery import POLICY_NAMES, SEAL_NAME
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save

# The seed is drawn once, and stored where no student can read it.


def stored_seed(folder: Path, keep: bool = True) -> int:
    """`folder` contains the assignment's records. A dry run passes `keep=False`, so a new seed is not stored."""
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


NEVER_COPIED = (*POLICY_NAMES, SEAL_NAME)


@dataclass(frozen=True)
class Assignment:
    """What all submissions of one assignment are graded against. The grader's main process reads it once."""

    config: SandboxConfig
    templates: dict[str, NotebookNode]
    files: Files
    imports: list[str]  # see `preloading.py`
    seed: int
    shared: SharedFiles = field(default_factory=dict)  # read in place, and not part of `files`
    policy_files: Files = field(default_factory=dict)  # copied to the output folder, but not to a run
    solution_digest: str = ""
    has_hidden_tests: bool = False
    settings: str = ""  # any that the kind of tests has of its own
    withheld: Collection[str] = ()  # the instructor's files that students do not get
    hidden_modules: Collection[str] = ()  # the trusted modules that only hidden tests use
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
            environment={name: os.environ[name] for name in names if name in os.environ},
        )

    def add_notebook(self, job: GradingJob, name: str, notebook: NotebookNode, visible_texts: dict[int, str]) -> None:
        """`visible_texts` maps the index of each cell with hidden tests to the text that students may see."""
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
