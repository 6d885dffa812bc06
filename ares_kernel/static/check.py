"""Checks a cell's calls and imports against the policy, and follows the calls into the student's modules."""

import ast
import io
import linecache
import logging
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import NamedTuple

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.guard.advice import advise
from ares_kernel.guard.commands.emulation import may_be_emulated
from ares_kernel.guard.imports import blocked_import, may_import
from ares_kernel.guard.inventory import INVENTORY
from ares_kernel.language import _
from ares_kernel.policy.matching import Rights
from ares_kernel.static.uses import CodeSummary, Lookup, TooLarge, Use
from ares_kernel.trust.loading import Modules
from ares_kernel.violations import wording
from ares_kernel.violations.record import Place, Violation

log = logging.getLogger(__name__)

CALLS = {call: route for route in INVENTORY for call in route.calls.split()}
_BUILTINS = ("get_ipython", "open")  # the only builtins that the check needs
_SHELL_LINES = ("get_ipython().", "%sx", "%system")
_MAX_TRAIL_LENGTH = 600
_MAX_ALIASES = 10  # the longest alias chain to follow, since aliases can form a cycle


def builtin(name: str) -> str | None:
    return name if name in _BUILTINS else None


def in_namespace(namespace: Mapping[str, object]) -> Lookup:
    """Returns a lookup for the names that earlier cells have bound. It never runs a value's code."""

    def look_up(name: str) -> str | None:
        if name == "get_ipython" or name not in namespace:
            return builtin(name)
        return _dotted_name(namespace[name])

    return look_up


def _dotted_name(value: object) -> str | None:
    if type(value) is ModuleType:
        return str(vars(value).get("__name__"))
    if type(value) is FunctionType and vars(value).get("__wrapped__") is io.open:  # IPython's own `open`
        return "open"
    if callable(value):
        for call in CALLS:  # the inventory may list this exact object under another name than its own
            module, _dot, attribute = call.rpartition(".")
            if getattr(sys.modules.get(module), "__dict__", {}).get(attribute) is value:
                return call
    if type(value) is FunctionType or type(value) is type:
        return f"{value.__module__}.{value.__qualname__}"
    return None


class _Source(NamedTuple):
    """A parsed cell or student module."""

    origin: str
    lines: list[str]
    summary: CodeSummary


class _Step(NamedTuple):
    """A function or a module's top level that the search has yet to visit."""

    source: _Source
    unit: str
    trail: str  # such as "Cell 3 calls mine.clean"; empty at the start
    is_later: bool  # inside a function, which a test may call under a named policy


def _may_need_no_program(use: Use) -> bool:
    """Returns whether the line may be one that Ares carries out itself, such as `!mkdir` or `%pip list`."""
    if use.target == "%pip":
        return may_be_emulated(f"pip {use.literal}")
    return use.target.startswith(_SHELL_LINES) and may_be_emulated(use.literal or "")


def _longer_trail(step: _Step, use: Use) -> str:
    if not step.trail:
        template = _("{origin} calls {name}") if use.members is None else _("{origin} imports {name}")
        return template.format(origin=step.source.origin, name=use.target)
    template = _("{trail}, which calls {name}") if use.members is None else _("{trail}, which imports {name}")
    return template.format(trail=step.trail, name=use.target)[-_MAX_TRAIL_LENGTH:]


class StaticCheck:
    """Finds operations in a cell that would certainly be blocked. It runs before each cell, and in `ares check`."""

    def __init__(self, config: SandboxConfig, modules: Modules, is_essential: Callable[[str], bool]) -> None:
        self._config = config
        self._modules = modules
        self._is_essential = is_essential
        self._sources: dict[str, _Source | None] = {}
        self._may_have_changed_dir = False  # the code may have changed to the temp folder, where paths need no grant

    def findings(
        self, summary: CodeSummary, origin: str, text: str, policy: str | None = None, is_by_statement: bool = False
    ) -> Iterator[Violation]:
        """Yields the violations in the code, including those inside its functions and the modules that it imports.

        With `is_by_statement`, it yields only those that running the code now would cause. Imported modules are then
        checked when they run.
        """
        self._sources = {}
        self._may_have_changed_dir |= "chdir" in summary.words or any(use.target == "%cd" for use in summary.units[""])
        source = _Source(origin, text.splitlines(), summary)
        seen = set[tuple[str, str]]()
        units = [""] if is_by_statement else list(summary.units)
        steps = deque(_Step(source, unit, "", is_later=bool(unit)) for unit in units)
        while steps:
            step = steps.popleft()
            rights = self._config.all_rights(trusted=False) if step.is_later else [self._config.rules[policy].student]
            for use in step.source.summary.units.get(step.unit, ()):
                if use.members is None:
                    use = use._replace(target=self._through_aliases(use.target))
                trail = _longer_trail(step, use)
                if violation := self._judge(use, rights):
                    yield self._completed(violation, step, use, trail, policy)
                for found, unit in self._leads_to(use):
                    if (found.origin, unit) not in seen and (unit or not is_by_statement):
                        seen.add((found.origin, unit))
                        steps.append(_Step(found, unit, trail, step.is_later))

    def _judge(self, use: Use, rights: list[Rights]) -> Violation | None:
        if use.members is not None:
            trusted = self._config.policy.trusted.modules
            if self._path_of(use.target):
                return None
            if any(may_import(each, self._modules, trusted, use.target, use.members) for each in rights):
                return None
            return blocked_import(use.target)
        route = CALLS.get(use.target)
        if route is None or any(each.has_allowance(route.domain) for each in rights):
            return None
        if route.domain == "files" and not self._needs_a_grant(use.literal):
            return None
        if route.domain == "commands" and _may_need_no_program(use):
            return None
        return wording.closed_domain(route.domain, use.target, use.literal)

    def note_folder(self, current: str) -> None:
        self._may_have_changed_dir |= current != self._config.folder

    def _needs_a_grant(self, path: str | None) -> bool:
        """Returns whether the path certainly needs a grant. A path that is not a literal may be in the temp folder."""
        if path is None or "\0" in path or (self._may_have_changed_dir and not os.path.isabs(path)):
            return False
        real = os.path.realpath(os.path.join(self._config.folder, path))
        return not (self._is_essential(path) or self._is_essential(real) or path.startswith("/proc/"))

    def _completed(self, violation: Violation, step: _Step, use: Use, trail: str, policy: str | None) -> Violation:
        line = "".join(step.source.lines[use.line - 1 : use.line]).strip()
        function = step.unit.rpartition(".")[2].replace("<lambda>", "")
        violation.place = Place(step.source.origin, use.line, line, function)
        violation.path = trail + "." if step.trail else ""
        advise(violation, self._config, self._config.rules[policy].student, policy)
        return violation

    def _path_of(self, module: str) -> str | None:
        top = module.partition(".")[0]
        if top in sys.stdlib_module_names or top == "__main__" or module in self._config.modules:
            return None
        if top in sys.modules and not self._modules.is_own(top):
            return None
        stem = module.replace(".", os.sep)
        paths = (os.path.join(root, stem + end) for root in self._config.sources for end in ("/__init__.py", ".py"))
        return next((p for p in paths if os.path.isfile(p) and self._modules.is_source(os.path.realpath(p))), None)

    def source_of(self, module: str) -> _Source | None:
        if module not in self._sources:
            path = self._path_of(module)
            self._sources[module] = self._read(module, path) if path else None
        return self._sources[module]

    def _read(self, module: str, path: str) -> _Source | None:
        """Parses a module. Returns None if that fails, since Python will then report a better error."""
        package = module if path.endswith("__init__.py") else module.rpartition(".")[0]
        try:
            loaded = module in sys.modules and linecache.cache.get(path)  # the file may have changed since import
            text = "".join(loaded[2]) if loaded and len(loaded) == 4 else self._modules.read(path)
            with warnings.catch_warnings(action="ignore"):
                summary = CodeSummary(ast.parse(text), builtin, module, package)
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError, TooLarge):
            log.debug("the static check skips %s", path, exc_info=True)
            return None
        self._may_have_changed_dir |= "chdir" in summary.words
        return _Source(os.path.relpath(path, self._config.folder), text.splitlines(), summary)

    def _split(self, target: str) -> tuple[_Source, list[str]] | None:
        """Splits a dotted name into the student's module that contains it and the rest of the name."""
        parts = target.replace("()", "").split(".")
        for end in range(len(parts) - 1, 0, -1):
            if source := self.source_of(".".join(parts[:end])):
                return source, parts[end:]
        return None

    def _through_aliases(self, target: str) -> str:
        for _alias in range(_MAX_ALIASES):
            split = self._split(target)
            if split is None:
                break
            source, (first, *rest) = split
            meaning = source.summary.top.names.get(first)
            if not meaning:
                break
            target = ".".join([meaning, *rest])
        return target

    def _leads_to(self, use: Use) -> Iterator[tuple[_Source, str]]:
        if use.members is not None:
            parts = use.target.split(".")
            names = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
            for name in [*names, *(f"{use.target}.{member}" for member in use.members)]:
                if name not in sys.modules and (source := self.source_of(name)):
                    yield source, ""
        elif split := self._split(use.target):
            home, rest = split
            unit = ".".join(rest)
            yield home, unit
            yield home, f"{unit}.__init__"
