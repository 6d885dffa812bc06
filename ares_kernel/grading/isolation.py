"""The examiner's role in an assignment, and what the instructor's solution has shown about each test."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from ares_kernel.grading.run.jobs import ExaminerRole
from ares_kernel.policy.model import Policy, leaves_folder
from ares_kernel.util.file_writing import save

log = logging.getLogger(__name__)

_FILE_NAME = "isolation"  # without .json, which is the ending of students' records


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
    """They are stored beside the records, so that every way of grading treats each test in the same way."""

    version: Literal[1] = 1
    digest: str = ""  # of everything that they depend on
    has_passed: bool = False
    notebooks: dict[str, list[str]] = {}  # for each notebook that has run, the tests that cannot be confirmed
    false_results: dict[str, list[str]] = {}  # likewise, the tests whose last line is false on the solution too

    def unconfirmable(self, policy: Policy) -> dict[str, list[str]]:
        """Only `isolated: auto` accepts points that the examiner cannot confirm."""
        return {name: tests for name, tests in self.notebooks.items() if tests and policy.trusted.isolated == "auto"}

    def notices(self, policy: Policy) -> Iterator[str]:
        return (notice(name, tests) for name, tests in self.unconfirmable(policy).items())

    def store(self, folder: Path) -> None:
        save(folder / _FILE_NAME, self.model_dump_json())

    @classmethod
    def load(cls, folder: Path) -> SolutionFacts:
        try:
            return cls.model_validate_json((folder / _FILE_NAME).read_bytes())
        except (FileNotFoundError, ValidationError):
            log.debug("%s has no usable facts about the solution", folder, exc_info=True)
            return cls()


def notice(notebook: str, tests: list[str]) -> str:
    return (
        f"The examiner cannot confirm these tests of {notebook}.ipynb, because your solution passes them only in one"
        f" process: {', '.join(tests)}. Their points count, but a student who tries to could forge them."
    )
