"""Rewrites observed grants so that they also work in the next run, and in another Python environment."""

import os
import re
import sys
from pathlib import PurePath
from typing import Any

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.cli.learn.needs import Needs
from ares_kernel.policy.matching import covers, resolve_program
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX

_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")  # paths below these are the same on other machines
_GENERATED = re.compile(r"\d|^tmp")  # a date, a counter, a random part, or a name from `tempfile`


class PortableGrants:
    """Records the grants of one notebook, whose text is `source`."""

    def __init__(self, config: SandboxConfig, source: str) -> None:
        self._config = config
        self._source = source
        prefixes = {sys.prefix, sys.base_prefix}
        self._prefixes = {*prefixes, *map(os.path.realpath, prefixes)}.difference(_SYSTEM_PREFIXES)
        self._generated: set[str] = set()

    def add(self, needs: Needs, is_trusted: bool, domain: str, grant: Any, cell: str) -> bool:
        """Adds the grant or a substitute to `needs`. Returns False if only a path into the environment would work."""
        if domain == "files":
            path = os.path.normpath(os.path.join(self._config.folder, grant["path"]))
            if list(grant["access"]) == ["read"] and self._config.package_data.allows(("*",), path):
                return is_trusted or self._permit_owner(needs, path, cell)
            if self._is_in_environment(grant["path"]):
                return False
            name = os.path.basename(path)
            if "create" in grant["access"] and _GENERATED.search(name) and name not in self._source:
                needs.generated.add(PurePath(grant["path"]).as_posix())
                self._generated.add(name)
        elif domain == "commands":
            program = grant["run"]
            if self._is_in_environment(program):
                program = os.path.basename(program)
                if resolve_program(program, self._config.folder) != os.path.realpath(grant["run"]):
                    return False
            args = grant["args"]
            if args != "any":
                args = ["*" if self._varies(argument) else argument for argument in args]
            grant = {"run": program, "args": args}
        needs.add(domain, grant, cell)
        return True

    def _permit_owner(self, needs: Needs, path: str, cell: str) -> bool:
        """Permits the package that installed `path`, unless it is a dependency of a package that is permitted."""
        data = self._config.package_data
        if not data.allows(needs.imports, path) and (owner := data.owner(path)):
            needs.add("imports", owner, cell)
        return data.allows(needs.imports, path)

    def _is_in_environment(self, path: str) -> bool:
        return any(covers(prefix, path) for prefix in self._prefixes)

    def _varies(self, argument: str) -> bool:
        is_temporary = os.sep + SCRATCH_PREFIX in argument
        return is_temporary or self._is_in_environment(argument) or os.path.basename(argument) in self._generated
