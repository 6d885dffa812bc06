"""How a cell ended."""

from enum import IntEnum, StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ares_kernel.watch.worker import Job


class Ending(StrEnum):
    """Decided once by the kernel, in `ending_of`. The supervisor overrules it only where it has stepped in itself."""

    FINISHED = "finished"
    FAILED = "failed"  # with an error of its own, or a block
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"  # at a limit
    RETIRED = "retired"  # stopped, and its thread had to be given up
    KILLED = "killed"  # its process is gone

    @property
    def is_cut_short(self) -> bool:
        return self not in (Ending.FINISHED, Ending.FAILED)


class Doubt(IntEnum):
    """Whether an isolated test might have another result in one process."""

    NONE = 0
    IF_FAILED = 1  # it used something that the bridge only imitates, such as a proxy
    ALWAYS = 2  # the bridge could not keep all shared values in sync, so even a pass may be wrong


def ending_of(job: "Job", shell_saw_error: bool) -> Ending:
    """Under %%capture, or behind a bare `except`, the shell takes a stopped cell for a good one."""
    if job.retired:
        return Ending.RETIRED
    if job.stop is not None:
        return Ending.INTERRUPTED if isinstance(job.stop, KeyboardInterrupt) else Ending.STOPPED
    if job.error is None and not shell_saw_error:
        return Ending.FINISHED
    return Ending.INTERRUPTED if job.interrupts else Ending.FAILED
