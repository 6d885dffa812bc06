"""Decides what an exception that ends a cell looks like."""

import dis
import errno
import os
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from types import TracebackType

from ares_kernel.trust.attribution import kind_of, module_of
from ares_kernel.violations.errors import PolicyViolation, Reported, error_for
from ares_kernel.violations.record import Violation

_RAISE = dis.opmap["RAISE_VARARGS"]


def chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(100):  # a chain can contain a cycle
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _entries(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback:
        yield traceback
        traceback = traceback.tb_next


def reported_in(error: BaseException, shown: Sequence[Violation]) -> Reported | None:
    """Returns the error if it is a violation, or the violation that a library has wrapped in its own error.

    SQLite raises an error of its own when the guard denies an operation. That stands for the last violation `shown`.
    """
    if shown and any(getattr(link, "sqlite_errorcode", 0) == sqlite3.SQLITE_AUTH for link in chain(error)):
        return error_for(shown[-1])
    for link in chain(error):
        if isinstance(link, Reported) and (link is error or isinstance(link, PolicyViolation)):
            return link if link.violation else None
        entries = list(_entries(link.__traceback__))
        if entries and kind_of(entries[-1].tb_frame.f_code):
            return None  # the notebook raised this one on purpose
    return None


def is_refused_by_room(error: OSError) -> bool:
    """Whether the OS sandbox caused the error, and not a `raise` in the notebook or the mode of the user's own file."""
    if error.errno not in (errno.EACCES, errno.EPERM):
        return False
    for entry in list(_entries(error.__traceback__))[-1:]:
        code = entry.tb_frame.f_code
        if kind_of(code) and code.co_code[entry.tb_lasti] == _RAISE:
            return False
    path = error.filename
    if isinstance(path, str) and os.name == "posix" and os.path.exists(path):
        return os.stat(path).st_uid != os.getuid() or os.stat(path).st_mode & 0o600 == 0o600
    return True


def _is_own(entry: TracebackType) -> bool:
    return module_of(entry.tb_frame).startswith("ares_kernel.")


def below_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Skips Ares's first frames. A generated cell that only calls a runner counts as one of them."""
    entries = list(_entries(traceback))
    runners = [at for at, entry in enumerate(entries) if module_of(entry.tb_frame).startswith("ares_kernel.runners.")]
    return next(filterfalse(_is_own, entries[runners[0] if runners else 0 :]), None)


def drop_own_frames(error: BaseException) -> None:
    """Removes Ares's frames from the tracebacks. The first entry stays, because IPython skips it as its own frame."""
    for link in list(chain(error)):
        entries = list(_entries(link.__traceback__))
        first = entries[:1] if link is error else []
        kept = [*first, *filterfalse(_is_own, entries[len(first) :])]
        for entry, following in zip(kept, [*kept[1:], None], strict=False):
            entry.tb_next = following
        context = link.__context__
        if context and context.__traceback__ and not below_own_frames(context.__traceback__):
            link.__suppress_context__ = True  # Ares was handling it when an interrupt came
        link.__traceback__ = kept[0] if kept else None


def keep_for_debugging(error: BaseException) -> None:
    """Lets `%debug` open an error that was shown as a card, as IPython does for one that it shows itself."""
    drop_own_frames(error)
    if written := [entry for entry in _entries(error.__traceback__) if kind_of(entry.tb_frame.f_code)]:
        written[-1].tb_next = None  # so it opens at the card's line, and not inside a library
        error.__traceback__ = written[0]
        vars(sys).update(last_type=type(error), last_value=error, last_exc=error, last_traceback=written[0])
