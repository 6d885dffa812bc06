"""Decides when an isolated run is repeated in one process, to check that the examiner did not change a result.

The second run never gives points, because the student's code can manipulate it. It only flags tests for review.
"""

import re
from collections.abc import Iterable

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.scopes import bound_names
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.grading.run.points import max_points, points_earned
from ares_kernel.policy.model import leaves_folder
from ares_kernel.protocol.state import Doubt
from ares_kernel.supervisor.notebook_run import CellRun

_UNDEFINED = re.compile(r"name '(\w+)' is not defined")


def undefined_name(run: CellRun) -> str | None:
    match = _UNDEFINED.match(str(run.result.reply.get("evalue", ""))) if run.result.error == "NameError" else None
    return match[1] if match else None


def names_bound_by_tests(notebook: NotebookNode, runs: Iterable[CellRun]) -> set[str]:
    return {
        name for run in runs if run.is_test for name in bound_names(parse_cell(notebook.cells[run.index].source).body)
    }


def doubtful_tests(notebook: NotebookNode, runs: list[CellRun], solution_names: frozenset[str]) -> list[int]:
    """The indexes of the tests whose result in the examiner might differ from plain Python's."""
    undefined = {run.index: name for run in runs if (name := undefined_name(run))}
    of_tests = names_bound_by_tests(notebook, runs) if undefined else set()
    found = []
    has_missed_a_name = False
    for run in runs:
        has_missed_a_name |= undefined.get(run.index) in of_tests
        if not run.is_test:
            continue
        cell = notebook.cells[run.index]
        doubt = run.result.test.doubt if run.result.test else Doubt.NONE
        # A missing name that the solution defines is an unanswered question in any process.
        is_unexplained = run.result.error == "NameError" and undefined.get(run.index) not in solution_names
        is_suspect = doubt or has_missed_a_name or is_unexplained or run.result.error == "GraderFault"
        if doubt == Doubt.ALWAYS or (is_suspect and points_earned(cell, run) < max_points(cell)):
            found.append(run.index)
    return found


def why_unsafe(config: SandboxConfig) -> str | None:
    """In one process, the student's code can read the hidden tests and use the rights of trusted code."""
    policy = config.policy
    if policy.grading.private:
        return "the assignment has private files"
    for part in (policy, *policy.policies.values()):
        trusted = part.trusted.allow
        if part.allow.network or trusted.network:
            return "the policy grants network access"
        if trusted.env or trusted.commands or any(leaves_folder(grant.path) for grant in trusted.files):
            return "trusted.allow gives the tests rights that students do not have"
        if any(leaves_folder(grant.path) and set(grant.access) - {"read", "execute"} for grant in part.allow.files):
            return "the policy grants writing outside the notebook's folder"
    return None
