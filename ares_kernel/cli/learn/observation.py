"""Runs the instructor's solution without restrictions, and records what it uses."""

import ast
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.assignment.scopes import own_nodes
from ares_kernel.assignment.seal import read_modules
from ares_kernel.assignment.sealing import POLICY_TAG, make_seal, parse_cell, seal_notebook
from ares_kernel.cli.console import progress, shown
from ares_kernel.guard.imports import may_import
from ares_kernel.policy import essentials
from ares_kernel.policy.limits import LIMITS
from ares_kernel.policy.matching import covers, resolve_program
from ares_kernel.policy.model import CellPolicy, Policy
from ares_kernel.room.lifecycle.scratch_folders import SCRATCH_PREFIX
from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.notebook_run import NotebookRun
from ares_kernel.supervisor.process.launchers import Launcher
from ares_kernel.trust.loading import Modules
from ares_kernel.violations.record import headline

# Collects the grants that a solution needs, and reduces them to a minimal set.

_ACCESS = ("read", "overwrite", "create", "delete", "connect", "send", "receive")
_MAX_FILES_BY_NAME = 8  # in one folder; with more, the folder is granted


@dataclass(frozen=True)
class GrantTarget:
    """The resource that one grant applies to."""

    domain: str
    name: str  # a path, a host, a program, a class of threads, a module or a variable
    port: int = 0
    args: tuple[str, ...] | str = ()

    def folders(self) -> list["GrantTarget"]:
        """Returns the folders that contain this file, nearest first."""
        parents = PurePath(self.name).parents if self.domain == "files" else ()
        return [GrantTarget("files", parent.as_posix()) for parent in parents]


@dataclass
class GrantUse:
    """How a target was used."""

    cell: str  # the first cell that needed it
    access: set[str] = field(default_factory=set)
    count: int = 0  # the number of threads


class Needs:
    """The resources that either student code or trusted code has used under one policy."""

    def __init__(self) -> None:
        self._uses: dict[GrantTarget, GrantUse] = {}
        self.generated: set[str] = set()  # new files and folders whose names may differ in the next run

    @property
    def imports(self) -> tuple[str, ...]:
        return tuple(target.name for target in self._uses if target.domain == "imports")

    def add(self, domain: str, grant: object, cell: str) -> None:
        """Records a policy entry. It is validated later, because merging may still remove it."""
        if not isinstance(grant, dict):
            self._use(GrantTarget(domain, str(grant)), cell)
        elif domain == "files":
            self._use(GrantTarget(domain, PurePath(grant["path"]).as_posix()), cell).access.update(grant["access"])
        elif domain == "network":
            self._use(GrantTarget(domain, grant["host"], port=grant["port"]), cell).access.update(grant["access"])
        elif domain == "commands":
            args = "any" if grant["args"] == "any" else tuple(grant["args"])
            self._use(GrantTarget(domain, grant["run"], args=args), cell)
        else:
            use = self._use(GrantTarget(domain, grant["class"]), cell)
            use.count = max(use.count, grant["count"])

    def _use(self, target: GrantTarget, cell: str) -> GrantUse:
        return self._uses.setdefault(target, GrantUse(cell))

    def _access(self, target: GrantTarget) -> set[str]:
        return self._uses[target].access if target in self._uses else set()

    def merge_files(self, *folders: str) -> None:
        """Grants a folder in place of its files, where the solution made it, uses many of them or generates names."""
        files = {target: PurePath(target.name) for target in self._uses if target.domain == "files"}
        for target, path in files.items():
            access = self._uses[target].access
            if access & {"create", "overwrite"} and any(os.path.isfile(os.path.join(top, path)) for top in folders):
                access |= {"create", "overwrite"}  # a first run creates it, and a second one overwrites it
        per_folder = Counter(path.parent for path in files.values() if not path.is_absolute())
        for target, path in files.items():
            above = target.folders()
            made = [each for each in above if "create" in self._access(each)]
            if made:
                self._merge(target, into=made[-1])
            elif above and per_folder[path.parent] > _MAX_FILES_BY_NAME:
                self._merge(target, into=above[0])
        for target in [target for target in files if target in self._uses and target.name in self.generated]:
            self._merge(target, into=target.folders()[0])

    def _merge(self, target: GrantTarget, into: GrantTarget) -> None:
        use = self._uses.pop(target)
        self._use(into, use.cell).access.update(use.access)

    def subtract(self, other: "Needs") -> None:
        """Drops the access that a grant on a parent folder, or a grant in `other`, already gives."""
        for target, use in list(self._uses.items()):
            theirs = other._uses.get(target)
            if target.domain == "threads":  # the student's count and the trusted count add up
                use.count -= theirs.count if theirs else 0
                is_needed = use.count > 0
            elif target.domain in ("files", "network"):
                use.access -= other._access(target)
                for folder in target.folders():
                    use.access -= other._access(folder) | self._access(folder)
                is_needed = bool(use.access)
            else:
                is_needed = theirs is None
            if not is_needed:
                del self._uses[target]

    def grants(self) -> Iterator[tuple[str, object, str]]:
        """Yields the domain, the policy entry, and the first cell that needed it."""
        for target, use in self._uses.items():
            yield target.domain, _entry(target, use), use.cell


def _entry(target: GrantTarget, use: GrantUse) -> object:
    access = [word for word in _ACCESS if word in use.access]
    if target.domain == "files":
        return {"path": target.name, "access": access}
    if target.domain == "network":
        return {"host": target.name, "port": target.port, "access": access}
    if target.domain == "commands":
        return {"run": target.name, "args": "any" if target.args == "any" else list(target.args)}
    if target.domain == "threads":
        return {"class": target.name, "count": use.count}
    return target.name


# Rewrites observed grants so that they also work in the next run, and in another Python environment.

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


# Runs the instructor's solution without restrictions, and records what it uses.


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
        return {
            "allow": {"stdlib": old_part.allow.stdlib},
            "limits": raised | {"timeout": timeout},
            "trusted": {"allow": nothing},
        }

    raised = {name: spec.while_learning for name, spec in LIMITS.items() if spec.while_learning}
    nothing: dict[str, list[object]] = {"files": [], "threads": []}
    tags = (tag for notebook in notebooks.values() for cell in notebook.cells for tag in cell.metadata.get("tags", ()))
    names = [tag.removeprefix(POLICY_TAG).strip() for tag in tags if tag.startswith(POLICY_TAG)]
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
            if "raises-exception" in cell.metadata.get(
                "tags", ()
            ):  # the cell demonstrates a failure, so it needs no grant
                cell.source = "pass"
        modules = Modules(config, essentials.installation(config.private_folders), lambda path: b"")
        running = NotebookRun(
            notebook, config.only_notebook(path.name), starter, RunMode(unattended=True, learning=True)
        )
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
                    for package in _blocked_packages(cell.source, config, modules):
                        self.usage[None].student.add("imports", package, origin)
                # Imports come first, because they decide which package data needs no grant.
                for card in sorted(run.cards.values(), key=lambda card: card.domain != "imports"):
                    is_trusted = card.trusted and not has_students_rights
                    if card.grant is None:
                        self.problems.append(f"{where}: {headline(card)}; no grant allows that")
                    elif not portable.add(usage.needs(is_trusted), is_trusted, card.domain, card.grant, origin):
                        self.problems.append(
                            f"{where}: {headline(card)}; this was not granted, because the path is specific to this "
                            "Python environment"
                        )
                if run.result.error:
                    self.problems.append(f"{where} ended with {run.result.error}, so some grants may be missing")
                meter = running.session.children[0].meter
                meter.measure()
                seconds += run.result.seconds
                usage.measured(
                    timeout=run.result.seconds, memory=meter.peak_memory, output=run.result.output, disk=meter.disk
                )
        self.usage[None].measured(notebook_timeout=seconds)


def _variables_in(text: str) -> list[str]:
    named = re.findall(r"""(?:environ\s*\[|environ\.get\(|getenv\()\s*["'](\w+)["']""", text)
    return [name for name in named if name in os.environ and name not in essentials.essential_environment(os.environ)]


def _blocked_packages(text: str, config: SandboxConfig, modules: Modules) -> Iterator[str]:
    """Yields the packages that a cell imports outside functions, and that a student would need a grant for."""
    names = []
    for node in own_nodes(parse_cell(text).body):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    for name in names:
        package = name.partition(".")[0]
        is_allowed = may_import(config.rules[None].student, modules, config.policy.trusted.modules, name, ())
        if not is_allowed and package not in sys.stdlib_module_names:
            yield package
