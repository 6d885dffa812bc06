"""Decides whether an operation is allowed or denied. All handlers use this module."""

import os
import pathlib
import re
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from types import FrameType

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.guard.advice import advise
from ares_kernel.policy.essentials import ESSENTIALS
from ares_kernel.policy.matching import Rights, covers, covers_name
from ares_kernel.trust.attribution import Places, Responsibility, module_of, responsible, thread_origin
from ares_kernel.trust.loading import Modules
from ares_kernel.violations.errors import error_for
from ares_kernel.violations.record import Violation

HOUSEKEEPING = ESSENTIALS["housekeeping"]
_OPENERS = ("ares_kernel", "IPython.core.interactiveshell", "pathlib")  # they open files only for their caller
# These modules run arbitrary callbacks, so the frames that called them do not show who is responsible.
_DISPATCHERS = ("asyncio", "tornado", "threading", "concurrent", "weakref")
_THREAD_STARTERS = ("start", "submit", "_adjust_thread_count")  # dispatcher functions that run no callback
_FIXED_START = re.compile(r"/[^*?\[{%\0\n]+")  # the literal prefix of a path, pattern or template
_MAX_ITEMS = 100  # the number of items inspected in each list


@dataclass
class Judge:
    """Checks an operation against the rights of the code that is responsible for it.

    Each student process has one instance, which all its threads share.
    """

    config: SandboxConfig
    modules: Modules
    places: Places
    show: Callable[[Violation], None]
    writable: Collection[str]  # the private home and temp folders, and IPython's own folder
    learning: bool = False  # report operations, but do not block them
    before_process: Callable[[], None] = lambda: None
    on_write: Callable[[str], None] = lambda path: None
    on_thread: Callable[[int], None] = lambda ident: None
    after_import: Callable[[], None] = lambda: None
    started: dict[tuple[bool, str], int] = field(default_factory=dict)  # threads and processes started by this cell

    def rights(self, blame: Responsibility) -> Rights:
        rules = self.config.rules[blame.origin.policy]
        return rules.trusted if blame.origin.trusted else rules.student

    def require(
        self,
        permits: Callable[[Rights], bool],
        describe: Callable[[], Violation],
        housekeepers: Iterable[str] = (),
        quiet: bool = False,
        missing: bool = False,
        reads: str | None = None,
    ) -> None:
        """Denies the operation unless `permits` accepts it, or it is housekeeping by a library or by IPython.

        `housekeepers` are the libraries that may do it for their own use. `reads` is the path being read, if any.
        """
        if not self.config.policy.policies and permits(self.config.rules[None].student):
            return  # trusted code has all the student's rights, so there is no need to identify the caller
        blame = responsible()
        if not (permits(self.rights(blame)) or is_housekeeping(blame, housekeepers) or is_shells_own(blame)):
            self.deny(describe(), blame, quiet or (reads is not None and is_probe(blame, reads)), missing)

    def forbid(self, violation: Violation, housekeepers: Iterable[str] = ()) -> None:
        """Denies student code an operation that no grant can allow."""
        blame = responsible()
        if not (blame.origin.trusted or is_housekeeping(blame, housekeepers) or is_shells_own(blame)):
            self.deny(violation, blame)

    def deny(self, violation: Violation, blame: Responsibility, quiet: bool = False, missing: bool = False) -> None:
        """Shows the card and raises the violation's error.

        A `quiet` denial shows its card only if the error ends the cell. `missing` means that the file does not exist.
        """
        violation.trusted = blame.origin.trusted and not self.config.beside_examiner
        violation.place = violation.place or self.places.of_stack(sys._getframe())
        if violation.grant is not None:
            advise(violation, self.config, self.rights(blame), blame.origin.policy)
        # The student is not responsible for paths that an installed package probes while it is imported.
        probing = missing and not all(covers_name(_OPENERS, module_of(frame)) for frame in blame.libraries)
        quiet = quiet or probing or is_importing(blame)
        # A library often recovers from a quiet denial. If no grant could prevent it, learning must see that fallback.
        if self.learning and not (quiet and violation.grant is None):
            if not (quiet and missing):
                self.show(violation)
            return
        if not quiet:
            self.show(violation)
        raise error_for(violation, missing)


def is_ares(frame: FrameType) -> bool:
    return module_of(frame).startswith("ares_kernel.")


def is_standard(frame: FrameType) -> bool:
    return module_of(frame).partition(".")[0] in sys.stdlib_module_names


def is_housekeeping(blame: Responsibility, housekeepers: Iterable[str]) -> bool:
    """Returns whether one of `housekeepers` is on the stack. Each is a module name or a module:function pair."""
    for entry in housekeepers:
        module, _, function = entry.partition(":")
        for frame in blame.libraries:
            if covers_name([module], module_of(frame)) and function in ("", frame.f_code.co_name):
                return True
    return False


def is_importing(blame: Responsibility) -> bool:
    """Returns whether the top-level code of an installed package is running."""
    return any(
        frame.f_code.co_name == "<module>"
        and not is_standard(frame)
        and not module_of(frame).endswith("__main__")
        and module_of(frame) in sys.modules
        for frame in blame.libraries
    )


def is_shells_own(blame: Responsibility) -> bool:
    """Detects IPython's own work, such as saving history, done on its threads with no notebook code on the stack."""
    if blame.frame is not None or thread_origin() is not None:
        return False
    for frame in blame.libraries:
        module = module_of(frame)
        if module.startswith(("ares_kernel.guard", "ares_kernel.watch.signals")):
            continue
        if covers_name(ESSENTIALS["host"], module):
            return True
        if covers_name(_DISPATCHERS, module) and frame.f_code.co_name not in _THREAD_STARTERS:
            return False
    return False


def is_probe(blame: Responsibility, path: str) -> bool:
    """Returns whether an installed package reads the path for its own purposes, and not for the student.

    Libraries look for a GPU, a container or their settings, and carry on if access is denied. Such a path appears in
    the library's own code, whereas a student's path is passed in as an argument. The result only decides whether a card
    is shown immediately. The read is refused either way, and the card is still shown if the error ends the cell.
    """
    packages = [f for f in blame.libraries if not is_standard(f) and not covers_name(ESSENTIALS["host"], module_of(f))]
    written = (value for f in packages for value in (*f.f_code.co_consts, *map(f.f_globals.get, f.f_code.co_names)))
    if not _mentions(written, path):
        return False
    code = packages[-1].f_code
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return not _mentions(map(packages[-1].f_locals.get, parameters), path)


def _mentions(values: Iterable[object], path: str) -> bool:
    """Returns whether one of the values, or an item of one, names `path` or a parent."""
    for value in values:
        items = value[:_MAX_ITEMS] if type(value) is tuple or type(value) is list else [value]
        if any(_leads_to(str(item), path) for item in items if type(item) in (str, pathlib.PosixPath)):
            return True
    return False


def _leads_to(text: str, path: str) -> bool:
    start = _FIXED_START.match(text)
    if start is None:
        return False
    prefix = os.path.realpath(start[0])
    if prefix == os.sep:
        return False
    # A prefix such as "/sys/class/drm/card" may end in the middle of a name.
    return covers(prefix, path) or (prefix.count(os.sep) > 1 and path.startswith(prefix))
