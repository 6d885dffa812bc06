"""The one place where an operation is allowed or denied."""

import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from types import FrameType

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.guard.advice import advise
from ares_kernel.guard.probes import is_named_by
from ares_kernel.policy.essentials import ESSENTIALS
from ares_kernel.policy.matching import Rights, covers_name
from ares_kernel.trust.attribution import Responsibility, module_of, responsible, thread_origin
from ares_kernel.trust.loading import Modules
from ares_kernel.trust.places import Places
from ares_kernel.violations.errors import error_for
from ares_kernel.violations.record import Violation

HOUSEKEEPING = ESSENTIALS["housekeeping"]
_OPENERS = ("ares_kernel", "IPython.core.interactiveshell", "pathlib")  # they open only what they are told to
# These call whatever they were handed, so the frames below them vouch for nothing.
_DISPATCHERS = ("asyncio", "tornado", "threading", "concurrent", "weakref")
_THREAD_STARTERS = ("start", "submit", "_adjust_thread_count")  # functions of theirs that dispatch nothing


@dataclass
class Judge:
    """Holds an operation against the rights of whoever is responsible for it.

    One lives in the student's process, and every thread there asks it.
    """

    config: SandboxConfig
    modules: Modules
    places: Places
    show: Callable[[Violation], None]
    writable: Collection[str]  # the private home and temp folder, and the shell's own
    learning: bool = False  # report what a grant could allow, and let it happen
    before_process: Callable[[], None] = lambda: None
    on_write: Callable[[str], None] = lambda path: None
    on_thread: Callable[[int], None] = lambda ident: None
    after_import: Callable[[], None] = lambda: None
    started: dict[tuple[bool, str], int] = field(default_factory=dict)  # threads and processes of this cell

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
        """Denies what `permits` does not, unless a housekeeper or the shell does it for itself. `reads` is a path."""
        if not self.config.policy.policies and permits(self.config.rules[None].student):
            return  # trusted code may do whatever the student may, so it does not matter who asks
        blame = responsible()
        if not (permits(self.rights(blame)) or is_housekeeping(blame, housekeepers) or is_shells_own(blame)):
            self.deny(describe(), blame, quiet or (reads is not None and is_probe(blame, reads)), missing)

    def forbid(self, violation: Violation, housekeepers: Iterable[str] = ()) -> None:
        """Denies to student code what no grant allows."""
        blame = responsible()
        if not (blame.origin.trusted or is_housekeeping(blame, housekeepers) or is_shells_own(blame)):
            self.deny(violation, blame)

    def deny(self, violation: Violation, blame: Responsibility, quiet: bool = False, missing: bool = False) -> None:
        """A quiet denial shows its card only if the error ends the cell. `missing`: the file is not there anyway."""
        violation.trusted = blame.origin.trusted and not self.config.beside_examiner
        violation.place = violation.place or self.places.of_stack(sys._getframe())
        if violation.grant is not None:
            advise(violation, self.config, self.rights(blame), blame.origin.policy)
        # What an installed package probes while it is imported is not the student's doing.
        probing = missing and not all(covers_name(_OPENERS, module_of(frame)) for frame in blame.libraries)
        quiet = quiet or probing or is_importing(blame)
        if not quiet:
            self.show(violation)
        if quiet or not self.learning or violation.grant is None:
            raise error_for(violation, missing)


def is_ares(frame: FrameType) -> bool:
    return module_of(frame).startswith("ares_kernel.")


def is_standard(frame: FrameType) -> bool:
    return module_of(frame).partition(".")[0] in sys.stdlib_module_names


def is_housekeeping(blame: Responsibility, housekeepers: Iterable[str]) -> bool:
    """`housekeepers` are modules, or pairs of module:function."""
    for entry in housekeepers:
        module, _, function = entry.partition(":")
        for frame in blame.libraries:
            if covers_name([module], module_of(frame)) and function in ("", frame.f_code.co_name):
                return True
    return False


def is_importing(blame: Responsibility) -> bool:
    """Whether the top level of an installed package is running."""
    return any(
        frame.f_code.co_name == "<module>"
        and not is_standard(frame)
        and not module_of(frame).endswith("__main__")
        and module_of(frame) in sys.modules
        for frame in blame.libraries
    )


def is_probe(blame: Responsibility, path: str) -> bool:
    """Whether an installed package reads the path of its own accord."""
    packages = [f for f in blame.libraries if not is_standard(f) and not covers_name(ESSENTIALS["host"], module_of(f))]
    return bool(packages) and is_named_by(packages, packages[-1], path)


def is_shells_own(blame: Responsibility) -> bool:
    """The shell keeps its history and cleans up on threads of its own, with no notebook code on the stack."""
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
