"""The exceptions that end a cell."""

import errno
from typing import TypedDict

from ares_kernel.language import _, english
from ares_kernel.violations.record import Violation


class Reported(BaseException):
    """Carries a violation, and so shows as a card and one line in place of a traceback."""

    violation: Violation | None = None


class PolicyViolation(Reported, Exception):
    """The policy does not allow an operation.

    A blocked import is also a ModuleNotFoundError, and every other blocked operation is also a PermissionError.
    CPython does not let one class derive from both.
    """

    __module__ = "ares_kernel"

    def __new__(cls, *args: object, **options: object) -> "PolicyViolation":
        if cls is PolicyViolation:
            return PermissionError.__new__(BlockedOperation, *args)
        return super().__new__(cls, *args)

    def __str__(self) -> str:
        return str(self.args[-1]) if self.args else ""


class BlockedOperation(PermissionError, PolicyViolation):
    """A blocked use of a file, the network, a program or a thread."""

    __str__ = PolicyViolation.__str__


class BlockedMissingFile(BlockedOperation, FileNotFoundError):
    """Code that looks for an optional file expects FileNotFoundError if the file does not exist."""


class BlockedImport(ModuleNotFoundError, PolicyViolation):
    """A fallback in `except ImportError` runs whether or not the package is installed."""


# Jupyter, tracebacks and stored records identify an error by the name of its class.
BlockedOperation.__name__ = BlockedImport.__name__ = "PolicyViolation"


class CellTimeout(Reported):
    """A cell, or a block under `time_limit`, ran out of time. `except Exception` does not catch it."""

    __module__ = "ares_kernel"


class LimitExceeded(Reported):
    """A cell used more memory, output, disk or processes than the policy gives it."""

    __module__ = "ares_kernel"


class CellCrashed(Reported):
    """The process that ran a cell has died."""

    __module__ = "ares_kernel"


class RuleBroken(AssertionError):
    """An answer has broken a code rule. It is an ordinary failed test, so its card is no record for the report."""

    __module__ = "ares_kernel"
    card: Violation | None = None


class PolicyError(Reported):
    """No cell can run, because the policy, the seal or the folder is at fault."""


class GraderFault(Reported):
    """Ares could not carry out a test, so a person has to judge it."""


_KINDS = {kind.__name__: kind for kind in (CellTimeout, LimitExceeded, CellCrashed, PolicyError, GraderFault)}


def error_line(violation: Violation) -> str:
    """What stands after the error's name, below the card."""
    if violation.kind == "PolicyViolation":
        return _("blocked: {summary}").format(summary=violation.summary)
    return violation.target if violation.kind == "PolicyError" else violation.summary


def error_for(violation: Violation, missing: bool = False) -> Reported:
    """Its text is English, as that of Python's own errors is, so a test that reads it scores alike in any language."""
    error: Reported
    if violation.kind != "PolicyViolation":
        error = _KINDS[violation.kind](english(violation.summary))
    elif violation.action == "import":
        error = BlockedImport(english(error_line(violation)), name=violation.target)
    elif missing:
        error = BlockedMissingFile(errno.ENOENT, english(error_line(violation)))
    else:
        error = BlockedOperation(errno.EACCES, english(error_line(violation)))
    error.violation = violation
    return error


class ErrorContent(TypedDict):
    """The content of a Jupyter `error` message."""

    ename: str
    evalue: str
    traceback: list[str]


def error_content(name: str, text: str) -> ErrorContent:
    """An error that has no frames. People read its traceback, and programs its value."""
    return {"ename": name, "evalue": english(text), "traceback": [f"\x1b[31m{name}\x1b[0m: {text}"]}
