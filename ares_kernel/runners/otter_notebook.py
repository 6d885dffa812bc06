"""Prepares a student's process for an Otter assignment. `check` only asks for a test, which has its own cell."""

import random

import numpy

from ares_kernel.rules import host
from ares_kernel.util.slow_imports import skip_format_checkers

skip_format_checkers()  # Otter imports nbformat

import otter  # noqa: E402


class _Pending:
    """The result of a check during grading. It counts as passed, so that `assert` does not end the student's cell."""

    passed_all = passed_all_public = True

    def summary(self, public_only: bool = False) -> str:
        return ""

    def __repr__(self) -> str:
        return ""


class _GradingNotebook:
    """Replaces `otter.Notebook`. It reads no tests, and writes no log, zip file or PDF."""

    def __init__(self, *args: object, **options: object) -> None:
        pass

    def check(self, question: str, global_env: object = None) -> _Pending:
        check(question)
        return _Pending()

    def export(self, *args: object, **options: object) -> None:
        pass

    check_all = to_pdf = run_plugin = add_plugin_files = export


def check(question: str) -> None:
    assert host.current
    host.current.request_test(str(question))


def start_grading() -> None:
    otter.Notebook = otter.check.notebook.Notebook = _GradingNotebook


def seed(value: int) -> None:
    numpy.random.seed(value)
    random.seed(value)
