"""The object tables of the student's process, which exposes all of its objects and trusts the examiner."""

import importlib
import io
import logging
import pickle
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.proxies.classes import Ask, is_proxy
from ares_kernel.examiner.proxies.objects import Objects, Reference, find
from ares_kernel.examiner.tracebacks import describe_frames
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.violations.record import Violation

log = logging.getLogger(__name__)

_WATCHED_COPIES = 8  # each message checks this many of the newest copies


class Copy(NamedTuple):
    """The student's copy of an object from the examiner."""

    handle: int
    value: object
    fingerprint: int | None


class _FingerprintPickler(pickle.Pickler):
    """Pickles a copy in order to detect changes. Proxies are recorded by id, so no remote call is made."""

    def persistent_id(self, part: object) -> int | None:
        return id(part) if is_proxy(part) else None


def fingerprint(value: object) -> int | None:
    file = io.BytesIO()
    try:
        _FingerprintPickler(file).dump(value)
    except Exception:
        log.debug("A copy has no fingerprint", exc_info=True)
        return None
    return hash(file.getvalue())


class StudentObjects(Objects):
    """The handles and proxies of the student's process."""

    keeps_large_values = True

    def __init__(self, ask: Ask, sandbox: Sandbox, *, sends: Sequence[Reference], accepts: Sequence[Reference]) -> None:
        super().__init__(ask, sandbox.modules.is_own, sends, accepts)
        self.asked_for: Sequence[str] = ()  # the classes that the solution defines
        self.copies: dict[int, Copy] = {}  # by identity
        self._sandbox = sandbox

    def shared_classes(self) -> Mapping[str, object]:
        return self._sandbox.runner.names.pinned

    def by_name(self, module: str, qualname: str) -> object:
        try:
            importlib.import_module(module)
        except ImportError:
            log.debug("The student's process cannot import %s", module, exc_info=True)
        return find(module, qualname)

    def encode_large(self, value: object) -> Parts:
        parts = self.encode_as("large", value)
        assert parts
        return "large", *parts

    def frames_of(self, error: BaseException) -> Parts:
        return describe_frames(error, self._sandbox.shell, self._sandbox.places)

    def show_card(self, violation: Violation) -> None:
        self._sandbox.cards.ensure_shown(violation)

    def take_changed_copies(self) -> list[tuple[int, object]]:
        """Removes and returns the changed copies, each with the handle of the original that will now forward to it."""
        watched = list(self.copies.values())[-_WATCHED_COPIES:]
        changed = [copy for copy in watched if fingerprint(copy.value) != copy.fingerprint]
        for copy in changed:
            del self.copies[id(copy.value)]
            self.hold(copy.value)  # an object with a handle is sent as a proxy
        return [(copy.handle, copy.value) for copy in changed]
