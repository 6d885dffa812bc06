"""Runs the instructor's solution without restrictions, and reduces what it uses to the fewest grants."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from nbformat import NotebookNode

from ares_kernel.assignment.cells import tags_of
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.assignment.scopes import own_nodes
from ares_kernel.assignment.seal import read_modules
from ares_kernel.assignment.sealing import make_seal, parse_cell, policy_names, seal_notebook
from ares_kernel.cli.check.grants import blocked_packages
from ares_kernel.cli.console import progress, shown
from ares_kernel.policy import essentials
from ares_kernel.policy.limits import LIMITS
from ares_kernel.policy.matching import covers, resolve_program
from ares_kernel.policy.model import CellPolicy, Policy
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX
from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.notebook_run import NotebookRun
from ares_kernel.supervisor.process.launchers import Launcher
from ares_kernel.violations.record import headline

_ACCESS = ("read", "overwrite", "create", "delete", "connect", "send", "receive")
_MAX_FILES_BY_NAME = 8  # in one folder; with more, the folder is granted
_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")  # paths below these are the same on other machines
_GENERATED = re.compile(r"\d|^tmp")  # a date, a counter, a random part, or a name from `tempfile`


@dataclass
class Need:
    """How one resource was used."""

    grant: Any  # the policy entry for its first use
    cell: str  # the first cell that needed it
    access: set[str] = field(default_factory=set)
    count: int = 0  # the number of threads


def _resource(grant: Any) -> str:
    """Returns what a policy entry applies to. Entries that differ only in their access or count give the same text."""
    if not isinstance(grant, dict):
        return str(grant)
    return grant.get("path") or repr([grant.get(key) for key in ("host", "port", "run", "args", "class")])


def _folders(path: str) -> list[str]:
    """Returns the folders that contain a file, nearest first."""
    return [parent.as_posix() for parent in PurePath(path).parents]


class Needs:
    """The resources that either student code or trusted code has used under one policy."""

    def __init__(self) -> None:
        self._needs = defaultdict[str, dict[str, Need]](dict)  # by domain and `_resource`
        self.generated: set[str] = set()  # new files and folders whose names may differ in the next run

    @property
    def imports(self) -> tuple[str, ...]:
        return tuple(self._needs["imports"])

    def add(self, domain: str, grant: Any, cell: str) -> None:
        """Records a policy entry. It is validated later, because merging may still remove it."""
        if domain == "files":
            grant = grant | {"path": PurePath(grant["path"]).as_posix()}
        need = self._needs[domain].setdefault(_resource(grant), Need(grant, cell))
        if isinstance(grant, dict):
            need.access.update(grant.get("access", ()))
            need.count = max(need.count, grant.get("count", 0))

    def _access(self, path: str) -> set[str]:
        files = self._needs["files"]
        return files[path].access if path in files else set()

    def merge_files(self, *folders: str) -> None:
        """Grants a folder in place of its files, where the solution made it, uses many of them or generates names."""
        files = dict(self._needs["files"])
        for path, need in files.items():
            is_there = any(os.path.isfile(os.path.join(top, path)) for top in folders)
            if is_there and need.access & {"create", "overwrite"}:
                need.access |= {"create", "overwrite"}  # a first run creates it, and a second one overwrites it
        per_folder = Counter(PurePath(path).parent for path in files if not PurePath(path).is_absolute())
        for path in files:
            above = _folders(path)
            if made := [folder for folder in above if "create" in self._access(folder)]:
                self._merge(path, into=made[-1])
            elif above and per_folder[PurePath(path).parent] > _MAX_FILES_BY_NAME:
                self._merge(path, into=above[0])
        for path in [path for path in files if path in self._needs["files"] and path in self.generated]:
            self._merge(path, into=_folders(path)[0])

    def _merge(self, path: str, into: str) -> None:
        need = self._needs["files"].pop(path)
        self.add("files", {"path": into, "access": need.access}, need.cell)

    def subtract(self, other: "Needs") -> None:
        """Drops the access that a grant on a parent folder, or a grant in `other`, already gives."""
        for domain, needs in self._needs.items():
            for resource, need in list(needs.items()):
                theirs = other._needs[domain].get(resource)
                if theirs:
                    need.access -= theirs.access
                    need.count -= theirs.count  # the student's count and the trusted count add up
                for folder in _folders(resource) if domain == "files" else ():
                    need.access -= other._access(folder) | self._access(folder)
                has_amount = domain in ("files", "network", "threads")
                is_needed = (need.access or need.count > 0) if has_amount else theirs is None
                if not is_needed:
                    del needs[resource]

    def grants(self) -> Iterator[tuple[str, object, str]]:
        """Yields the domain, the policy entry, and the first cell that needed it."""
        for domain, needs in self._needs.items():
            for need in needs.values():
                grant = need.grant
                if need.access:
                    grant = grant | {"access": [word for word in _ACCESS if word in need.access]}
                elif domain == "threads":
                    grant = grant | {"count": need.count}
                yield domain, grant, need.cell


class PortableGrants:
    """Rewrites the grants of the notebook `source`, so that they work in the next run and in another environment."""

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


@dataclass
class Usage:
    """What the cells under one policy have used."""

    student: Needs = field(default_factory=Needs)
    trusted: Needs = field(default_factory=Needs)
    peaks: dict[str, float] = field(default_factory=dict)  # by limit; empty if no cell ran

    def needs(self, trusted: bool) -> Needs:
        return self.trusted if trusted else self.student

    def measured(self, **amounts: float) -> None:
        for limit, amount in amounts.items():
            self.peaks[limit] = max(self.peaks.get(limit, 0), amount)


def observing_config(
    folder: Path, notebooks: Mapping[Path, NotebookNode], old: Policy, old_file: Path | None, timeout: float
) -> SandboxConfig:
    """Returns a config with no grants, so that every use is reported. It keeps the modules, sources and `stdlib`."""

    def part(old_part: CellPolicy) -> dict[str, object]:
        return {"allow": {"stdlib": old_part.allow.stdlib}, "limits": limits, "trusted": {"allow": nothing}}

    limits = {name: spec.while_learning for name, spec in LIMITS.items() if spec.while_learning} | {"timeout": timeout}
    nothing: dict[str, list[object]] = {"files": [], "threads": []}
    names = [name for notebook in notebooks.values() for cell in notebook.cells for name in policy_names(cell)]
    whole = {
        "version": 1,
        "sources": old.sources,
        "trusted": {"allow": nothing, "modules": old.trusted.modules},
        "policies": {name: part(old.policies.get(name, CellPolicy())) for name in names},
    }
    policy = Policy.checked(part(old) | whole)
    sealed = {path.name: seal_notebook(notebook.cells, policy, str(path)) for path, notebook in notebooks.items()}
    modules = read_modules(policy, folder, old_file)
    return unsealed_config(folder, None).changed(policy=policy, modules=modules, seal=make_seal(sealed, {}), secret=())


@dataclass
class Observation:
    """The resource use of the notebooks that share one policy file."""

    isolated: bool
    usage: dict[str | None, Usage] = field(default_factory=dict)  # by the policy's name
    problems: list[str] = field(default_factory=list)

    def run(self, path: Path, notebook: NotebookNode, config: SandboxConfig, starter: Launcher, title: str) -> None:
        """Runs one notebook. `title` prefixes the cell number in the comment that says which cell needs a grant."""
        for name in config.rules:
            self.usage.setdefault(name, Usage())
        for cell in notebook.cells:
            if "raises-exception" in tags_of(cell):  # the cell demonstrates a failure, so it needs no grant
                cell.source = "pass"
        mode = RunMode(unattended=True, learning=True)
        running = NotebookRun(notebook, config.only_notebook(path.name), starter, mode)
        portable = PortableGrants(config, "\n".join(cell.source for cell in notebook.cells))
        seconds = 0.0
        with progress() as bar:
            for run in bar.track(running.cells(), len(notebook.cells), description=shown(path)):
                cell = notebook.cells[run.index]
                origin = f"{title}cell {cell.execution_count}"
                where = f"{shown(path)}, cell {cell.execution_count}"
                sealed = running.session.config.trust_of(cell.source)
                usage = self.usage[sealed.policy if sealed else None]
                is_set_up = sealed is not None and sealed.role == "setup"
                has_students_rights = self.isolated and is_set_up
                for variable in _variables_in(cell.source):
                    usage.needs(sealed is not None and not has_students_rights).add("env", variable, origin)
                if is_set_up:  # students assume that these packages are allowed, and import them again
                    for package in blocked_packages(config, own_nodes(parse_cell(cell.source).body)):
                        if package not in sys.stdlib_module_names:
                            self.usage[None].student.add("imports", package, origin)
                # Imports come first, because they decide which package data needs no grant.
                for card in sorted(run.cards.values(), key=lambda card: card.domain != "imports"):
                    is_trusted = card.trusted and not has_students_rights
                    if card.grant is None:
                        self.problems.append(f"{where}: {headline(card)}; no grant allows that")
                    elif not portable.add(usage.needs(is_trusted), is_trusted, card.domain, card.grant, origin):
                        cause = "this was not granted, because the path is specific to this Python environment"
                        self.problems.append(f"{where}: {headline(card)}; {cause}")
                if run.result.error:
                    self.problems.append(f"{where} ended with {run.result.error}, so some grants may be missing")
                meter = running.session.kernels.start().children[0].meter
                meter.measure()
                seconds += run.result.seconds
                usage.measured(
                    timeout=run.result.seconds, memory=meter.peak_memory, output=run.result.output, disk=meter.disk
                )
        self.usage[None].measured(notebook_timeout=seconds)


def _variables_in(text: str) -> list[str]:
    named = re.findall(r"""(?:environ\s*\[|environ\.get\(|getenv\()\s*["'](\w+)["']""", text)
    return [name for name in named if name in os.environ and name not in essentials.essential_environment(os.environ)]
