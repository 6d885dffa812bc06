"""The state that a sandbox provides to the functions that tests call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType

from ares_kernel.trust.attribution import Places


@dataclass(frozen=True)
class Host:
    """The sandbox's services for code rules and test files. Each sandboxed process has one instance."""

    places: Places
    namespace: dict[str, object]
    is_sealed: Callable[[str], object]  # takes a cell's text
    module: ModuleType  # its attributes are the namespace
    test_files: Mapping[str, str]
    request_test: Callable[[str], None]  # asks the grader to run this test after the current cell


current: Host | None = None  # None on a stock kernel
ask_student: Callable[..., object] | None = None  # set in the examiner, where no student code runs
