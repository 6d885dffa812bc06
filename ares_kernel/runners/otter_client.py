"""Adapts `otter.Notebook` to the sandbox, for the notebook that a student works in.

Otter validates an export in a second Jupyter kernel, which listens on TCP ports. No policy can allow that, so the saved
notebook runs in a new Python, inside the same OS sandbox and under the same guard. Otter also takes a check's names
from the calling frame, which under isolation is not a frame of the student's notebook.
"""

from collections.abc import Callable, Collection
from types import SimpleNamespace
from typing import Any

from otter.check import notebook as client
from otter.execute import Checker

from ares_kernel.rules import host
from ares_kernel.runners.otter_test import RemoteNames
from ares_kernel.trust.pristine import PRISTINE


def adapt(solution_names: Collection[str], validate_export: Callable[[str, str, str], str]) -> None:
    """`solution_names` are the names that the instructor's solution defines. Only these may hide a builtin."""
    plain_check = Checker.check

    def check(
        path: str, config: object, test_name: str | None = None, global_env: dict[str, Any] | None = None
    ) -> object:
        assert host.current
        if host.ask_student and (global_env is None or global_env is host.current.namespace):
            global_env = RemoteNames(solution_names)
        elif global_env is None or str(global_env.get("__name__")).startswith("ares_kernel."):
            global_env = host.current.namespace  # the caller is the bridge, when a test uses the student's `grader`
        return plain_check(path, config, test_name, global_env)

    Checker.check = staticmethod(check)

    def grade_zip_file(zip_path: str, notebook_path: str, tests_dir: str) -> object:
        if host.ask_student:
            raise RuntimeError("a test cannot validate an export, because that would run the notebook in the examiner")
        summary = validate_export(zip_path, notebook_path, tests_dir)
        return SimpleNamespace(summary=lambda: summary)

    PRISTINE.replace(client, "grade_zip_file", grade_zip_file)
