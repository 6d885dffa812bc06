"""Turns a SandboxConfig into a description of the OS sandbox: the union of all grants that can apply in it."""

import functools
import glob
import os
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.policy.essentials import ESSENTIALS
from ares_kernel.policy.matching import THREAD_ONLY_KINDS, Rights, resolve_program
from ares_kernel.room import file_rules
from ares_kernel.room.description import Endpoint, PathRule, RoomDescription, is_closed
from ares_kernel.room.lifecycle.scratch_folders import SHARED_MEMORY
from ares_kernel.room.suppression import suppress_and_log

_REQUIREMENTS = "requirements*.txt"
_MAX_MODULES = 2000  # any further modules are fetched when they are imported
_MAX_SCRIPTS = 1000  # the most scripts in one folder whose interpreters are looked up
_PROCESSES_FOR_HOUSEKEEPING = 6
_PROCESSES_FOR_COMMANDS = 32
_CELLS_WITH_POOLS = 4  # a grant applies per cell, and the pools of earlier cells may still be running
_NATIVE_THREADS_PER_CORE = 4  # threads per core that libraries start in each process
_SPARE_THREADS = 1000
_SPARE_BYTES = 2**20  # lets the meter, which gives a clear message, stop a large file before Linux does


@dataclass(frozen=True)
class RoomPlan:
    """The rights of one kernel process. The process and its supervisor each compute the description from this."""

    config: SandboxConfig
    rights: list[Rights]

    @classmethod
    def of(cls, config: SandboxConfig, examiner: bool = False) -> "RoomPlan":
        shares_the_room = config.has_trusted_code and not config.policy.is_isolated
        return cls(config, config.all_rights(trusted=examiner or shares_the_room))

    @functools.cached_property
    def description(self) -> RoomDescription:
        """The part of the description that follows from the policy alone. The broker and the meter need no more."""
        network = [grant for rights in self.rights for grant in rights.allow.network]
        workers = self._max_started(without=THREAD_ONLY_KINDS)
        processes = _PROCESSES_FOR_HOUSEKEEPING + _CELLS_WITH_POOLS * workers
        if self._has_commands():
            processes += _PROCESSES_FOR_COMMANDS
        native_threads = _NATIVE_THREADS_PER_CORE * (os.cpu_count() or 1) * processes
        return RoomDescription(
            folder=self.config.folder,
            grants=tuple(PathRule(path, access) for path, access in self.grants()),
            secret=self.rights[0].secret,  # the same under each named policy
            endpoints=tuple(Endpoint(grant.host, grant.port) for grant in network if "connect" in grant.access),
            names=tuple(grant.host for grant in network),
            has_workers=workers > 0,
            max_processes=processes,
            max_threads=_SPARE_THREADS + _CELLS_WITH_POOLS * self._max_started(without=()) + native_threads,
            largest_file=max(rules.limits.disk for rules in self.config.rules.values()) + _SPARE_BYTES,
        )

    def full_description(self) -> RoomDescription:
        """Adds the paths that this process's Python needs. Call it in the process that is about to be confined."""
        modules = islice(self._modules(), _MAX_MODULES)
        data = self.config.package_data.of(tuple(name for rights in self.rights for name in rights.allow.imports))
        files = (*modules, *self._requirements(), *data.files)
        return replace(
            self.description,
            readable=(*self.config.essential_folders, *ESSENTIALS["native_read"], *files),
            listable=(*self.config.sources, *data.folders),
            programs=tuple(self._programs()),
        )

    def grants(self) -> list[tuple[str, tuple[str, ...]]]:
        return list(dict.fromkeys(grant for rights in self.rights for grant in rights.files))

    def _max_started(self, without: Collection[str]) -> int:
        """Returns how many threads and processes one cell may start, excluding the kinds in `without`."""
        return max(
            sum(grant.count for grant in rights.allow.threads if grant.kind not in without) for rights in self.rights
        )

    def _has_commands(self) -> bool:
        return any(rights.has_allowance("commands") for rights in self.rights)

    def _modules(self) -> Iterator[str]:
        trusted = {os.path.realpath(module.path) for module in self.config.modules.values()}
        for source in self.config.sources:
            for pattern in ("*.py", "*/*.py"):
                for name in glob.iglob(pattern, root_dir=source):
                    path = os.path.realpath(os.path.join(source, name))
                    is_open = path not in trusted and self.config.is_in_sources(path)
                    if path.endswith(".py") and os.path.isfile(path) and is_open:
                        yield path

    def _requirements(self) -> list[str]:
        names = glob.glob(_REQUIREMENTS, root_dir=self.config.folder)
        paths = (os.path.realpath(os.path.join(self.config.folder, name)) for name in names)
        return [path for path in paths if os.path.isfile(path) and is_requirements_file(self.config, path)]

    def _programs(self) -> set[str]:
        granted = [path for rights in self.rights for path, _ in rights.commands]
        granted += [path for path, access in self.grants() if "execute" in access]
        names = list(granted)
        for path in granted:
            for script in [path, *glob.glob(glob.escape(path) + "/*")[:_MAX_SCRIPTS]]:
                names += _interpreters(script)
        if self._has_commands():
            names.append("/bin/sh")
        programs = {resolve_program(name, "/") for name in names}.union(essential_programs())
        return {path for path in programs if os.path.isabs(path) and os.path.isfile(path)}


def is_requirements_file(config: SandboxConfig, path: str) -> bool:
    """Returns whether `pip install -r` may read this real path without a grant."""
    folder, name = os.path.split(path)
    is_open = not is_closed(path, config.folder, config.rules[None].student.secret)
    return folder == config.folder and fnmatchcase(name, _REQUIREMENTS) and is_open


@functools.cache
def essential_programs() -> list[str]:
    """Returns Python, the dynamic loaders, and the helper programs that libraries run internally."""
    names = [sys.executable, *(name for names in ESSENTIALS["housekeeping_run"].values() for name in names)]
    names += [path for pattern in ESSENTIALS["loaders"] for path in glob.glob(pattern)]
    return [resolve_program(name, "/") for name in names]


def _interpreters(script: str) -> list[str]:
    """Returns the programs in a script's shebang line: `/bin/bash`, or `/usr/bin/env` and `python3`."""
    if not os.path.isfile(script) or not os.access(script, os.R_OK):
        return []
    with open(script, "rb") as file:
        line = file.readline(256)
    words = os.fsdecode(line[2:]).replace("\0", " ").split() if line.startswith(b"#!") else []
    return words[:2] if words and words[0].endswith("/env") else words[:1]


def thread_rules(config: SandboxConfig, writable: Collection[str]) -> tuple[Callable[[], None], str]:
    """Builds the file rules for `%load_ext ares`. They apply only to the watched thread, and are not a boundary.

    Returns the function that a new watched thread calls first, and the status text for `%ares`.
    """
    if sys.platform == "linux":
        from ares_kernel.room import landlock

        abi = 0
        with suppress_and_log(OSError, "Landlock does not work here"):
            abi = landlock.abi()
        if abi >= 2:  # version 1 refuses every move between folders
            rules = _rules_with_no_broker(RoomPlan.of(config).full_description(), writable)
            return lambda: landlock.restrict(rules, abi, files_only=True), "file rules on the watched thread only"
    return lambda: None, "not active"


def _rules_with_no_broker(description: RoomDescription, writable: Collection[str]) -> list[PathRule]:
    rules = file_rules.all_rules(description, [*writable, SHARED_MEMORY])
    if os.path.exists("/etc/resolv.conf"):
        rules.append(PathRule("/etc/resolv.conf", ("read",)))
    for grant in description.grants:
        # Removing and recreating a granted folder requires a rule on its parent.
        is_inside = grant.path.startswith(description.folder + os.sep)
        if "delete" in grant.access and is_inside and os.path.isdir(grant.path):
            rules.append(PathRule(os.path.dirname(grant.path), grant.access))
    return rules
