"""The seal, and the trusted modules that it covers."""

import hashlib
import json
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from typing import Literal

from ares_kernel.language import _
from ares_kernel.policy.matching import source_folders
from ares_kernel.policy.model import Policy
from ares_kernel.room.suppression import suppress_and_log
from ares_kernel.util.errors import SetupError, read_bounded
from ares_kernel.util.models import Model, adapter

MAX_BYTES = 10_000_000


def digest(text: str) -> str:
    """Returns the SHA-256 of a text, ignoring the style of line endings and trailing whitespace."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").rstrip(" \t\n").split("\n")
    # Whitespace after a backslash changes the meaning of the code, so it is kept.
    kept = (line if line.rstrip(" \t").endswith("\\") else line.rstrip(" \t") for line in lines)
    return hashlib.sha256("\n".join(kept).encode(errors="surrogatepass")).hexdigest()


class SealedCell(Model):
    """How one trusted cell runs."""

    policy: str | None = None
    role: Literal["setup", "test"] = "setup"


class Solution(Model):
    """The names used in the solution cells, which students replace. No code is stored."""

    names: tuple[str, ...] = ()  # the names that the solution defines
    # Only the examiner uses the remaining fields.
    classes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()  # the global names that the solution reads
    imports: tuple[str, ...] = ()  # as module:name, or module:


class SealedNotebook(Model):
    """One notebook's trusted cells, by the digest of their text."""

    cells: dict[str, SealedCell] = field(default_factory=dict)
    solution: Solution = field(default_factory=Solution)


class Check(Model):
    """A visible test, for `%ares test`. One without a name prepares the others."""

    name: str
    points: float
    code: str


class Seal(Model):
    """An ares.seal file."""

    version: Literal[1]
    notebooks: dict[str, SealedNotebook] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    test_files: dict[str, str] = field(default_factory=dict)  # the sources that the checks run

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
        seal: Seal = adapter(Seal).validate_json(read_bounded(path, MAX_BYTES).decode("utf-8-sig", "replace"))
    except ValidationError as error:
        message = _("this is not a valid seal of version 1 ({cause}); delete it and run `ares seal`")
        raise SetupError.at(path, None, message.format(cause=error.errors()[0]["msg"])) from None
    return seal


# A stub for a private module that is absent, so that a setup cell can still import it.
ABSENT_MODULE = """
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*args, **options):
        raise RuntimeError(f"{__name__}.{name} is there only when the notebook is graded")

    return absent
"""


@dataclass(frozen=True, kw_only=True)
class TrustedModule:
    """The source of one trusted module. A kernel runs this text even if the file changes later."""

    path: str
    source: str
    is_private: bool = False  # if true, tracebacks must not quote the source


def read_modules(policy: Policy, folder: Path, policy_file: Path | None) -> dict[str, TrustedModule]:
    """Reads the trusted modules.

    The policy's folder is searched first, because the folder of a pinned policy belongs to the instructor.
    """
    places = [folder, *map(Path, source_folders(policy, str(folder)))]
    if policy_file:
        places.insert(0, policy_file.parent)
    return {name: _read_module(name, places, policy, policy_file) for name in policy.trusted.modules}


def _read_module(name: str, places: list[Path], policy: Policy, policy_file: Path | None) -> TrustedModule:
    stem = name.replace(".", "/")
    files = (f"{stem}/__init__.py", f"{stem}.py")
    is_private = any(policy.grading.is_private(f"{root}/{file}") for root in (".", *policy.sources) for file in files)
    for path in (place / file for place in places for file in files):
        if path.is_file():
            return TrustedModule(path=str(path), source=_source_of(path), is_private=is_private)
    if is_private:
        return TrustedModule(path=str(places[0] / files[1]), source=ABSENT_MODULE, is_private=True)
    message = _("{policy_file}: trusted.modules names {name}, but there is no {stem}.py beside it or in sources")
    raise SetupError(message.format(policy_file=policy_file, name=name, stem=stem))


def _source_of(file: Path) -> str:
    try:
        return decode_source(read_bounded(file, MAX_BYTES))
    except (SyntaxError, UnicodeError) as error:
        raise SetupError.at(file, None, _("cannot be read as Python source ({error})").format(error=error)) from None


def is_file_of(file: Path, module: TrustedModule) -> bool:
    """Returns whether a file contains the source of this trusted module."""
    with suppress_and_log(SetupError, "%s cannot be read, so it is not the trusted module", file):
        return digest(_source_of(file)) == digest(module.source)
    return False


def is_pytest_file(name: str) -> bool:
    """Whether pytest collects tests from a file with this name. Such a file is the instructor's."""
    return name.endswith(".py") and (name.startswith("test_") or name.endswith("_test.py"))
