"""`ares check`, and the findings that its parts report."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["problem", "note"]  # a problem fails the check, and a note does not


@dataclass(frozen=True)
class Finding:
    """One line of the output."""

    level: Level
    kind: str  # a machine-readable category
    message: str

    def at(self, place: str) -> "Finding":
        return Finding(self.level, self.kind, f"{place}: {self.message}")
