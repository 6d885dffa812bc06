"""The exceptions that end a cell."""

import errno
from typing import TypedDict

from ares_kernel.language import _, english
from ares_kernel.violations.record import Violation


class Reported(BaseException):
    """An exception that carries a violation. It is shown as a card and one line instead of a traceback."""

    violation: Violation | None = None


class PolicyViolation(Reported, Exception):
    """The policy does not allow an operation.

    A blocked import is also a ModuleNotFoundError, and every other blocked operation is also a PermissionError.
    CPython does not let one class derive from both.
    """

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
    """A blocked import. A fallback in `except ImportError` runs whether or not the package is installed."""


# Jupyter, tracebacks and stored records identify an error by the name of its class.
BlockedOperation.__name__ = BlockedImport.__name__ = "PolicyViolation"


class CellTimeout(Reported):
    """A cell, or a block under `time_limit`, ran out of time. `except Exception` does not catch it."""


class LimitExceeded(Reported):
    """A cell used more memory, output, disk or processes than the policy gives it."""


class CellCrashed(Reported):
    """The process that ran a cell has died."""


class RuleBroken(AssertionError):
    """An answer broke a code rule. This is an ordinary failed test, so its card is not recorded for the report."""

    card: Violation | None = None


class PolicyError(Reported):
    """No cell can run, because of a problem with the policy, the seal or the folder."""


class GraderFault(Reported):
    """Ares could not run a test, so the instructor has to review it."""


# A traceback shows the public exceptions under the names by which they are imported.
for _public in (PolicyViolation, CellTimeout, LimitExceeded, CellCrashed, RuleBroken):
    _public.__module__ = "ares_kernel"

_KINDS = {kind.__name__: kind for kind in (CellTimeout, LimitExceeded, CellCrashed, PolicyError, GraderFault)}


def error_line(violation: Violation) -> str:
    """Returns the text that follows the error's name, below the card."""
    if violation.kind == "PolicyViolation":
        return _("blocked: {summary}").format(summary=violation.summary)
    return violation.target if violation.kind == "PolicyError" else violation.summary


def error_for(violation: Violation, missing: bool = False) -> Reported:
    """Builds the exception. Like Python's own, its text is English, so tests score the same in every language."""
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
    """Builds an error without frames. The traceback is translated for users, and the value stays English."""
    return {"ename": name, "evalue": english(text), "traceback": [f"\x1b[31m{name}\x1b[0m: {text}"]}
