"""An assignment as the instructor has it in source/."""

import os
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.grading.files import Files
from ares_kernel.grading.run.jobs import GradingJob
from ares_kernel.grading.shared_files import SharedFiles
from ares_kernel.policy.discovery import POLICY_NAMES, SEAL_NAME
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save

# An assignment's seed: drawn once, and kept where no student can read it.


def stored_seed(folder: Path, keep: bool = True) -> int:
    """`folder` holds the assignment's records. A dry run does not `keep` the seed that it draws."""
    path = folder / "seed"
    if not path.exists():
        seed = secrets.randbits(128)
        if not keep:
            return seed
        save(path, f"{seed}\n")
    try:
        return int(path.read_bytes())
    except ValueError:
        raise SetupError.at(path, None, "it holds no number; delete it to draw a new seed") from None


NEVER_COPIED = (*POLICY_NAMES, SEAL_NAME)


@dataclass(frozen=True)
class Assignment:
    """What all submissions of one assignment are graded against. The grader's main process reads it once."""

    config: SandboxConfig
    templates: dict[str, NotebookNode]
    files: Files
    imports: list[str]
    seed: int
    shared: SharedFiles = field(default_factory=dict)  # which are not among `files`
    policy_files: Files = field(default_factory=dict)  # nor these: no run gets them, but autograded/ does

    @property
    def public_files(self) -> Files:
        return {name: file for name, file in self.files.items() if not self.config.policy.grading.is_private(name)}

    def takes(self, name: str) -> bool:
        """Whether a student's file of this name is used."""
        return name not in NEVER_COPIED and name not in self.shared and not self.config.policy.grading.is_private(name)

    def job(self, place: Path, files: Files, room: bool, in_process: Collection[str]) -> GradingJob:
        """A submission's job, still without its notebooks. `auto` does not isolate those that `in_process` names."""
        isolated = self.templates.keys() - in_process if self.config.policy.trusted.isolated else ()
        names = {name for rights in self.config.all_rights(trusted=True) for name in rights.allow.env}
        return GradingJob(
            config=self.config,
            place=str(place),
            notebooks={},
            files={name: file for name, file in files.items() if self.takes(name)},
            imports=self.imports,
            room=room,
            isolated=frozenset(isolated),
            seed=self.seed,
            shared=self.shared,
            environment={name: os.environ[name] for name in names if name in os.environ},
        )
