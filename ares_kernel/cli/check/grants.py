"""Checks the policy's grants for `ares check`."""

import ast
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.room_plan import RoomPlan
from ares_kernel.assignment.sealing import imported_modules, parse_cell
from ares_kernel.cli.check import Finding
from ares_kernel.guard.advice import RUNS_ANYTHING
from ares_kernel.guard.imports import may_import
from ares_kernel.policy.matching import THREAD_KINDS, covers, resolve_path, resolve_program
from ares_kernel.policy.model import Allow, CommandGrant, FileGrant, NetworkGrant, ThreadGrant
from ares_kernel.policy.writing import flow
from ares_kernel.room.description import PathRule
from ares_kernel.room.file_rules import held_at
from ares_kernel.trust.loading import Modules

_WRITING = {"create", "overwrite", "delete"}


def advice(config: SandboxConfig) -> Iterator[Finding]:
    policy = config.policy
    plan = RoomPlan.of(config)
    checks: dict[str, Callable[[Any], Iterator[Finding]]] = {
        "files": partial(_file, config, plan),
        "network": _network,
        "commands": partial(_command, config),
        "threads": _threads,
    }
    for prefix, part in [("", policy), *((f"policies.{name}.", part) for name, part in policy.policies.items())]:
        for section, allow in ((f"{prefix}allow", part.allow), (f"{prefix}trusted.allow", part.trusted.allow)):
            for domain, check in checks.items():
                for grant in getattr(allow, domain):
                    yield from (finding.at(f"{section}.{domain} {flow(grant.tree())}") for finding in check(grant))
            yield from (finding.at(f"{section}.stdlib") for finding in _stdlib(allow.stdlib or ()))
    shares_extra_rights = policy.trusted.allow != Allow() and not policy.is_isolated
    if config.has_trusted_code and (not policy.trusted.isolated or shares_extra_rights):
        message = "in a student's kernel, only the guard protects the trusted code's rights; see trusted.isolated"
        yield Finding("note", "guard-only", message)
    for name, module in config.modules.items():
        if policy.is_isolated and any(rights.may_file(os.path.realpath(module.path), "read") for rights in plan.rights):
            message = f"a grant lets students read {name}'s file, except in grading; move it beside a pinned policy"
            yield Finding("note", "readable", message)


def import_advice(config: SandboxConfig, notebooks: Iterable[NotebookNode]) -> Iterator[Finding]:
    modules = Modules(config)
    granted = {name.partition(".")[0] for rights in config.all_rights(trusted=False) for name in rights.allow.imports}
    if missing := sorted(name for name in granted - {"*"} if not modules.locate(name)):
        advice = "install those that the assignment needs, and check their spelling"
        yield Finding("note", "missing", f"allow.imports: not installed here: {', '.join(missing)}; {advice}")
    cells = (cell for notebook in notebooks for cell in notebook.cells if cell.cell_type == "code")
    set_up = [cell for cell in cells if (sealed := config.trust_of(cell.source)) and sealed.role == "setup"]
    statements = [node for cell in set_up for node in parse_cell(cell.source).body]
    if names := ", ".join(sorted(set(blocked_packages(config, statements)) - granted)):
        message = f"your cells import {names}, but students are blocked if they do the same; see allow.imports"
        yield Finding("note", "imports", message)


def blocked_packages(config: SandboxConfig, nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yields the packages that these nodes import, and that a student would need a grant for."""
    modules = Modules(config)
    for node in nodes:
        for name in sorted(imported_modules([node])):
            if not may_import(config.rules[None].student, modules, config.policy.trusted.modules, name, ()):
                yield name.partition(".")[0]


def _network(grant: NetworkGrant) -> Iterator[Finding]:
    if grant.port == 0 or grant.host == "*":
        what = "port 0 matches every port" if grant.port == 0 else '"*" matches every host'
        yield Finding("problem", "wide", f"dangerously wide: {what}")
    if "connect" in grant.access and not {"send", "receive"} <= set(grant.access):
        yield Finding("note", "guard-only", "only the guard distinguishes between send and receive")


def _command(config: SandboxConfig, grant: CommandGrant) -> Iterator[Finding]:
    program = resolve_program(grant.run, config.folder)
    names = {os.path.basename(grant.run), os.path.basename(program)}
    is_open = grant.args == "any" or "*" in grant.args
    if is_open and any(map(RUNS_ANYTHING.fullmatch, names)):
        yield Finding("problem", "wide", "dangerously wide: with unrestricted arguments, this program can run any code")
    elif grant.args != "any":
        yield Finding("note", "guard-only", "only the guard checks a command's arguments")
    if not os.path.isfile(program):
        yield Finding("note", "missing", "there is no such program on this machine")


def _stdlib(names: Iterable[str]) -> Iterator[Finding]:
    if unknown := [name for name in names if name != "*" and name.partition(".")[0] not in sys.stdlib_module_names]:
        message = f"not in this Python's standard library: {', '.join(unknown)}; to allow all of it, omit this key"
        yield Finding("note", "missing", message)


def _threads(grant: ThreadGrant) -> Iterator[Finding]:
    if grant.kind not in ("*", *THREAD_KINDS):
        yield Finding("problem", "unknown", f"this grants nothing; the classes are {', '.join(THREAD_KINDS)}")


def _file(config: SandboxConfig, plan: RoomPlan, grant: FileGrant) -> Iterator[Finding]:
    path = resolve_path(grant.path, config.folder, config.home)
    access = set(grant.access)
    if path is None:
        message = "a link points outside the folder, so this grants nothing; grant the link's target"
        yield Finding("problem", "link", message)
        return
    broad = [config.home, tempfile.gettempdir(), "/etc", "/proc", "/dev", "/var", *config.private]
    if access - {"read"}:
        broad.append("/usr/bin")
    if path != config.folder and (covered := next((p for p in broad if covers(path, os.path.realpath(p))), None)):
        yield Finding("problem", "wide", f"dangerously wide: it covers {'every file' if path == os.sep else covered}")
    if "execute" in access and access & _WRITING and os.path.isdir(path):
        yield Finding("problem", "wide", "dangerously wide: students can write a program there, and run it")
    at = held_at(plan.description, PathRule(path, grant.access))
    if at is None:
        yield Finding("note", "missing", "this path does not exist; a kernel can use it only if it exists at startup")
    elif at != path:
        there = "" if os.path.exists(path) else "this path does not exist yet, so "
        message = f"{there}only the guard limits the grant to this path; the OS sandbox allows all of {at}"
        yield Finding("note", "guard-only", message)
    if "create" in access and "overwrite" not in access:
        yield Finding("note", "guard-only", "only the guard distinguishes between create and overwrite")
