"""State that the supervisor and a kernel share: the kernel's setup, how a cell ended, and where it resumes."""

import signal
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ares_kernel.assignment.config import SandboxConfig

WHERE_ARE_YOU = getattr(signal, "SIGXCPU", None)  # dumps each thread's stack, without needing the GIL


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The settings of a new kernel, sent as the first frame on the link."""

    config: SandboxConfig
    scratch: str
    environment: dict[str, str]
    abi: int  # the Landlock ABI version, or 0 without a room
    layers: dict[str, str]
    side: Literal["student", "examiner"]
    seed: int  # of the global random generators
    is_confirmation: bool = False  # see `RunMode`
    unattended: bool
    learning: bool
    debug: bool = False
    guard: bool  # False only in tests of the room alone; no user setting disables it


class Ending(StrEnum):
    """How a cell ended. kernel/sandbox.py decides, unless the supervisor stopped or killed it."""

    FINISHED = "finished"
    FAILED = "failed"  # with an error of its own, or a block
    INTERRUPTED = "interrupted"
    STOPPED = "stopped"  # at a limit
    RETIRED = "retired"  # stopped, and its thread had to be abandoned
    KILLED = "killed"  # its process is gone

    @property
    def is_cut_short(self) -> bool:
        return self not in (Ending.FINISHED, Ending.FAILED)


# In place of a variable's checksum. See kernel/checksums.py.
DELETED = "deleted"
NO_CHECKSUM = "unknown"


@dataclass(frozen=True)
class Resumption:
    """What earlier attempts showed about a cell's statements. statement_runner.py explains the keys."""

    stopped: tuple[str, ...] = ()  # to be skipped
    killed: tuple[str, ...] = ()  # those of `stopped` that cost a restart, and so never run again
    finished: tuple[str, ...] = ()  # in this same process, so they do not run twice
    end_at: str | None = None  # for the replay of a cell that never got past this one

    @classmethod
    def without(cls, killed: tuple[str, ...]) -> "Resumption":
        """Returns the resumption for a cell that starts over in a new process, skipping `killed`."""
        return cls(stopped=killed, killed=killed)
