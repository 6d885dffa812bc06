"""The function that a generated test cell calls to run one case of a pytest file."""

from types import TracebackType

from IPython.core.getipython import get_ipython

from ares_kernel.hosts import ipython
from ares_kernel.rules import host
from ares_kernel.runners.pytest_session import PytestSession
from ares_kernel.trust.attribution import module_of
from ares_kernel.violations import wording
from ares_kernel.violations.errors import error_for

_MACHINERY = ("_pytest.", "pluggy.", "unittest.case", "ares_kernel.")

_session: PytestSession | None = None
_was_cut_off = False


def prepare() -> None:
    """Lets a patch of `builtins.open` reach the student's functions, as it would in a module."""
    if shell := get_ipython():
        ipython.remove_own_open(shell)


def run_case(function: str, number: int) -> None:
    """Raises the error that fails the case. All cases share one session, as they do in pytest."""
    global _session, _was_cut_off
    assert host.current
    if _session and _was_cut_off:  # a timeout may have stopped pytest anywhere
        stale, _session = _session, None
        stale.tear_down_for(None)
    _was_cut_off = True
    _session = _session or PytestSession(host.current.test_files)
    cases = _session.cases[function]
    if number >= len(cases):
        raise error_for(wording.missing_test(function))
    with ipython.outside_event_loop():
        error = _session.run(cases[number])
    _was_cut_off = not isinstance(error, Exception | None)
    if error:
        raise error.with_traceback(_without_machinery(error.__traceback__))


def _without_machinery(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry:
        if not module_of(entry.tb_frame).startswith(_MACHINERY):
            entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept
