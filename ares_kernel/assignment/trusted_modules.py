"""Finds and reads the instructor's modules that are listed in `trusted.modules`."""

import logging
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from ares_kernel.assignment.seal import MAX_BYTES, digest
from ares_kernel.language import _
from ares_kernel.policy.matching import resolve_path
from ares_kernel.policy.model import Policy
from ares_kernel.util.errors import SetupError, read_bounded

log = logging.getLogger(__name__)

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


def source_folders(policy: Policy, folder: str) -> list[str]:
    return list(filter(None, (resolve_path(source, folder, "") for source in policy.sources)))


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
            try:
                source = decode_source(read_bounded(path, MAX_BYTES))
            except (SyntaxError, UnicodeError) as error:
                raise SetupError.at(
                    path, None, _("cannot be read as Python source ({error})").format(error=error)
                ) from None
            return TrustedModule(path=str(path), source=source, is_private=is_private)
    if is_private:
        return TrustedModule(path=str(places[0] / files[1]), source=ABSENT_MODULE, is_private=True)
    raise SetupError(
        _("{policy_file}: trusted.modules names {name}, but there is no {stem}.py beside it or in sources").format(
            policy_file=policy_file, name=name, stem=stem
        )
    )


def is_file_of(file: Path, module: TrustedModule | None) -> bool:
    """Returns whether a file contains the source of this trusted module."""
    if module is None:
        return False
    try:
        return digest(decode_source(read_bounded(file, MAX_BYTES))) == digest(module.source)
    except (SetupError, SyntaxError, UnicodeError):
        log.debug("%s cannot be read, so it is not the trusted module", file, exc_info=True)
        return False


def is_pytest_file(name: str) -> bool:
    """Whether pytest collects tests from a file with this name. Such a file is the instructor's."""
    return name.endswith(".py") and (name.startswith("test_") or name.endswith("_test.py"))
