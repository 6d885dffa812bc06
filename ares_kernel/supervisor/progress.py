"""Tracks which statements of a cell have run. kernel/execution/statements.py explains the keys."""

from dataclasses import dataclass, field

_MAX_KEYS = 100_000
_MAX_KEY_LENGTH = 500
_MAX_PATHS = 10_000
_MAX_PATH_LENGTH = 4096


@dataclass
class Skips:
    """The consequences of the statements that were skipped in one cell."""

    stale_names: set[str] = field(default_factory=set)  # they kept a value that a skipped statement would have changed
    guessed_lines: set[int] = field(default_factory=set)  # their NameError may have been the student's own mistake
    asked_for_input: bool = False

    def note(self, event: str, key: str) -> None:
        if event == "stale" and len(self.stale_names) < _MAX_KEYS:
            self.stale_names.add(key)
        elif event == "rebinds":
            self.stale_names.discard(key)
        elif event == "guesses" and key.isdecimal() and len(self.guessed_lines) < _MAX_KEYS:
            self.guessed_lines.add(int(key))
        self.asked_for_input |= event == "asks"

    def add(self, other: "Skips") -> None:
        self.stale_names |= other.stale_names
        self.guessed_lines |= other.guessed_lines
        self.asked_for_input |= other.asked_for_input


@dataclass
class Progress:
    """The kernel's untrusted report on one request's statements. A false report harms only that cell."""

    open: list[str] = field(default_factory=list)  # outermost first
    finished: set[str] = field(default_factory=set)
    open_at_stop: list[str] | None = None
    failed_in: str | None = None  # the innermost statement that raised an error
    variables: dict[str, str] = field(default_factory=dict)  # the checksums of those that changed
    written: set[str] = field(default_factory=set)  # untrusted paths
    skips: Skips = field(default_factory=Skips)
    checks: dict[str, None] = field(default_factory=dict)  # the tests that the cell has asked for, in order
    has_started_program: bool = False
    was_interrupted: bool = False  # set by the supervisor, so it is reliable

    def note(self, event: str, key: str) -> None:
        if event == "writes" and len(key) <= _MAX_PATH_LENGTH and len(self.written) < _MAX_PATHS:
            self.written.add(key)
        if event == "variable" and len(key) <= _MAX_PATH_LENGTH and len(self.variables) < _MAX_KEYS:
            checksum, _space, name = key.partition(" ")
            self.variables[name] = checksum
        self.has_started_program |= event == "starts"
        if len(key) > _MAX_KEY_LENGTH or len(self.open) + len(self.finished) > _MAX_KEYS:
            return
        self.skips.note(event, key)
        if event == "checks" and len(self.checks) < _MAX_PATHS:
            self.checks[key] = None
        elif event == "begins":
            self.open.append(key)
        elif event == "fails" and not (self.failed_in or "").startswith(f"{key}/"):
            self.failed_in = key
        elif event == "ends":
            self.finished.add(key)
            if key in self.open:
                del self.open[self.open.index(key) :]

    def note_stop(self) -> None:
        """Records the open statements now, since the kernel may run a few more before it receives the stop."""
        self.open_at_stop = list(self.open)

    @property
    def first_unfinished(self) -> str | None:
        """The key of the first unfinished statement, or None if no statement has finished."""
        if not self.finished:
            return None
        if self.stopped_in:
            return self.stopped_in[-1]
        return str(sum(key.isdecimal() for key in self.finished))  # it was stopped between two statements

    @property
    def stopped_in(self) -> list[str]:
        return self.open if self.open_at_stop is None else self.open_at_stop
