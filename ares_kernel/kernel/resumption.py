"""Where a cell goes on when it is sent again. `statements.py` explains the keys."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Resumption:
    """What the supervisor knows of a cell's statements from earlier tries, by key."""

    stopped: tuple[str, ...] = ()  # to be skipped
    killed: tuple[str, ...] = ()  # those of `stopped` that cost a restart, and so never run again
    finished: tuple[str, ...] = ()  # in this same process, so they do not run twice
    end_at: str | None = None  # for the replay of a cell that never got past this one

    @classmethod
    def without(cls, killed: tuple[str, ...]) -> "Resumption":
        """For a cell that starts over in a new process."""
        return cls(stopped=killed, killed=killed)
