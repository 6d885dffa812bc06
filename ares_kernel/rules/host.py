"""The state that a sandbox provides to code rules."""

from collections.abc import Callable
from dataclasses import dataclass

from ares_kernel.trust.places import Places


@dataclass(frozen=True)
class Host:
    """The sandbox's services for code rules. Each sandboxed process has one instance."""

    places: Places
    namespace: dict[str, object]
    is_sealed: Callable[[str], object]  # takes a cell's text


current: Host | None = None  # None on a stock kernel
ask_student: Callable[..., object] | None = None  # set in the examiner, where no student code runs
