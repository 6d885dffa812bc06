"""The seal: digests of the instructor's cells and modules."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ares_kernel.language import _
from ares_kernel.util.errors import SetupError, read_bounded
from ares_kernel.util.models import Model, adapter

MAX_BYTES = 10_000_000


def digest(text: str) -> str:
    """Returns the SHA-256 of a text, ignoring the style of line endings and trailing whitespace."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").rstrip(" \t\n").split("\n")
    # Whitespace after a backslash changes the meaning of the code, so it is kept.
    kept = (line if line.rstrip(" \t").endswith("\\") else line.rstrip(" \t") for line in lines)
    return hashlib.sha256("\n".join(kept).encode(errors="surrogatepass")).hexdigest()


@dataclass(frozen=True, kw_only=True)
class SealedCell(Model):
    """How one trusted cell runs."""

    policy: str | None = None
    role: Literal["setup", "test"] = "setup"


@dataclass(frozen=True, kw_only=True)
class Solution(Model):
    """The names used in the solution cells, which students replace. No code is stored."""

    names: tuple[str, ...] = ()  # the names that the solution defines
    # Only the examiner uses the remaining fields.
    classes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()  # the global names that the solution reads
    imports: tuple[str, ...] = ()  # as module:name, or module:


@dataclass(frozen=True, kw_only=True)
class SealedNotebook(Model):
    """One notebook's trusted cells, by the digest of their text."""

    cells: dict[str, SealedCell] = field(default_factory=dict)
    solution: Solution = field(default_factory=Solution)


@dataclass(frozen=True, kw_only=True)
class Seal(Model):
    """An ares.seal file."""

    version: Literal[1]
    notebooks: dict[str, SealedNotebook] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)

    def cells(self) -> dict[str, SealedCell]:
        return {key: cell for notebook in self.notebooks.values() for key, cell in notebook.cells.items()}

    def solution(self, part: str) -> frozenset[str]:
        return frozenset(name for notebook in self.notebooks.values() for name in getattr(notebook.solution, part))

    def text(self) -> str:
        return json.dumps(self.tree(), indent=1, ensure_ascii=False) + "\n"


def read_seal(path: Path) -> Seal:
    if not path.exists():
        return Seal(version=1)
    from pydantic import ValidationError  # imported late, because a kernel receives its seal already parsed

    try:
        return adapter(Seal).validate_json(read_bounded(path, MAX_BYTES).decode("utf-8-sig", "replace"))
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise SetupError.at(
            path,
            None,
            _("this is not a valid seal of version 1 ({cause}); delete it and run `ares seal`").format(cause=cause),
        ) from None
