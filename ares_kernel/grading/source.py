"""An assignment as the instructor has it in source/."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.grading.files import Files
from ares_kernel.grading.jobs import Job
from ares_kernel.grading.shared import SharedFiles
from ares_kernel.policy.discovery import POLICY_NAMES, SEAL_NAME

NEVER_COPIED = (*POLICY_NAMES, SEAL_NAME)


@dataclass(frozen=True)
class SourceAssignment:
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

    def job(self, place: Path, files: Files, room: bool, in_process: Collection[str]) -> Job:
        """A submission's job, still without its notebooks. `auto` does not isolate those that `in_process` names."""
        isolated = self.templates.keys() - in_process if self.config.policy.trusted.isolated else ()
        names = {name for rights in self.config.all_rights(trusted=True) for name in rights.allow.env}
        return Job(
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
