"""Finds student files that are rejected because they would shadow a module that the sandbox relies on."""

import os
import sys
from collections.abc import Collection, Iterator
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.seal import is_file_of
from ares_kernel.language import N_, _
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.policy.model import Policy

RESERVED_VERSION = 1  # the version of the list below
BOUNDARY_VERSION = 1  # the version of the rules for which files are refused, and at which entry points

# The standard library needs no entry: it comes before `sources` on the path, so a `queue.py` shadows nothing.
_ARES = "ares ares_kernel"
_RUNS_ON = """IPython ipykernel ipykernel_launcher traitlets jupyter_client jupyter_core zmq tornado comm jedi parso
    prompt_toolkit pygments stack_data matplotlib_inline yaml pydantic pydantic_core typing_extensions psutil landlockpy
    pyseccomp msgpack nbformat nbclient nbconvert nbgrader"""
RESERVED = {
    **dict.fromkeys(_ARES.split(), "Ares"),
    **dict.fromkeys(_RUNS_ON.split(), N_("a package that Ares runs on")),
    **dict.fromkeys(("sitecustomize", "usercustomize"), N_("a module that Python runs at its start")),
}


class ReservedNames:
    """Tells which of the student's modules would shadow another. It looks at file names, and imports nothing."""

    def __init__(self, policy: Policy, sources: Collection[str]) -> None:
        allows = [policy.allow, *(named.allow for named in policy.policies.values())]
        self._permitted = {name.partition(".")[0] for allow in allows for name in allow.imports}
        self._trusted = policy.trusted.modules
        self._installed = [path for path in sys.path if os.path.isabs(path) and os.path.realpath(path) not in sources]

    def shadowed_by(self, name: str) -> str | None:
        """Describes what a module of this name would shadow, or returns None."""
        if name in self._trusted:
            return _("the trusted module {name}").format(name=name)
        if name in RESERVED:
            return _(RESERVED[name])
        if "." in name or name in sys.stdlib_module_names or not {name, "*"} & self._permitted:
            return None
        spec = PathFinder.find_spec(name, self._installed)
        if spec and (spec.origin or name in self._permitted):
            return _("the permitted package {name}").format(name=name)
        return None


def reserved_files(config: SandboxConfig) -> Iterator[tuple[Path, str]]:
    """Yields each file that has a reserved name, with the error message for it."""
    reserved = ReservedNames(config.policy, config.sources)
    message = _("{file}: this name is reserved, because the file would shadow {what}; rename it")
    for source in map(Path, filter(os.path.isdir, config.sources)):
        names = {entry.partition(".")[0] for entry in os.listdir(source)} | set(config.policy.trusted.modules)
        for name in sorted(filter(None, names)):
            stem = str(source.joinpath(*name.split(".")))
            files = [Path(stem + middle + suffix) for middle in ("", "/__init__") for suffix in all_suffixes()]
            found = [file for file in files if os.path.lexists(file) and file.parent.resolve() != PACKAGE]
            if trusted := config.modules.get(name):
                found = [file for file in found if not is_file_of(file, trusted)]
            if found and (what := reserved.shadowed_by(name)):
                yield from ((file, message.format(file=file, what=what)) for file in found)
