"""Imports the student's modules and the trusted ones: from source only, and never from bytecode."""

import contextlib
import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import FileFinder, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType, FunctionType, ModuleType

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.reserved_files import ReservedNames
from ares_kernel.hosts.ipython import PATCH_CLASS, PATCHER
from ares_kernel.policy import essentials
from ares_kernel.policy.matching import covers
from ares_kernel.trust.attribution import Kind, TrustedTop, cache_source, kind_of, mark, nested_code, responsible

log = logging.getLogger(__name__)


def _renumber(module: CodeType) -> None:
    """Gives a module's functions the line numbers of its new source. `module` is that source, compiled but not run.

    IPython's `%autoreload` compiles each changed function alone, as if it began on line 1, and leaves the others at
    their old lines. A traceback, a card or `??` would then show the wrong lines. A function with no unique match in
    `module` is not changed.
    """
    mark(module, Kind.STUDENT)
    definitions = list(nested_code(module))
    for function in gc.get_objects():
        if type(function) is not FunctionType or function.__code__.co_filename != module.co_filename:
            continue
        old = function.__code__
        name = function.__qualname__ if old.co_qualname.startswith(PATCH_CLASS) else old.co_qualname
        matches = [new for new in definitions if new.co_qualname == name and _names(new) == _names(old)]
        if len(matches) == 1 and "<" not in name and kind_of(old) is Kind.STUDENT:
            function.__code__ = matches[0]


def _names(code: CodeType) -> object:
    """Returns the names that the code uses, which distinguish a property's getter from its setter."""
    return code.co_varnames, code.co_freevars, set(code.co_names)


def _version_of(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


def _compile(source: str, path: str) -> CodeType:
    cache_source(source, path)
    return compile(source, path, "exec", dont_inherit=True)


@dataclass(frozen=True)
class LoadingHooks:
    """The callbacks that a kernel runs when a student's module or a trusted module is imported."""

    before_own: Callable[[str], None] = lambda name: None
    before_trusted: Callable[[ModuleType], None] = lambda module: None
    run_own: Callable[[str, str, dict[str, object]], None] | None = None  # takes the source, the path and the globals
    fetch: Callable[[str], bytes] = lambda path: b""  # reads a new module, which the room has no rule for


class Modules(MetaPathFinder):
    """Finds modules and knows who owns each. Every import passes through it, on any thread."""

    def __init__(self, config: SandboxConfig, hooks: LoadingHooks | None = None) -> None:
        self._config = config
        self._installation = essentials.installation(config.private_folders)
        self._hooks = hooks or LoadingHooks()
        self._reserved = ReservedNames(config.policy, config.sources)
        self.injected: set[str] = set()  # the imports that an installed library has added to the running cell
        self._versions: dict[str, tuple[int, int]] = {}  # each student module's version when last read, by path
        self._patched: dict[str, str] = {}  # the source of the modules that `%autoreload` has just changed

    def install(self) -> None:
        sys.dont_write_bytecode = True
        sys.meta_path.insert(0, self)
        sys.path_hooks.insert(0, self._finder_for)
        sys.path[:] = [entry for entry in sys.path if entry not in ("", ".", self._config.folder)]
        # As in IPython: after the standard library, before the installed packages.
        packages = (i for i, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages")))
        position = next(packages, len(sys.path))
        sys.path[position:position] = self._config.sources
        sys.path_importer_cache.clear()

    def is_installed(self, path: str) -> bool:
        return any(covers(root, path) for root in self._installation)

    def is_source(self, path: str) -> bool:
        return self._config.is_in_sources(path) and not self.is_installed(path)

    def locate(self, name: str) -> ModuleSpec | None:
        """Finds a top-level module without running anything."""
        if spec := getattr(sys.modules.get(name), "__spec__", None):
            return spec  # type: ignore[no-any-return]
        return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)

    def is_own(self, name: str) -> bool:
        """Whether a module is the student's: one that is neither installed nor trusted."""
        top = name.partition(".")[0]
        spec = None if name in self._config.modules or top == "__main__" else self.locate(top)
        if spec is None:
            return False
        locations = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
        return any(place and not self.is_installed(os.path.realpath(place)) for place in locations) and top != "ares"

    def read(self, path: str) -> str:
        try:
            with open(path, "rb") as file:
                return decode_source(file.read())
        except PermissionError as error:
            if type(error) is not PermissionError:
                raise
            return decode_source(self._hooks.fetch(path))

    def _read_own(self, path: str) -> str:
        self._patched.pop(path, None)
        self._versions[path] = _version_of(path)
        return self.read(path)

    def note_new_code(self, code: CodeType, by_module: str) -> None:
        """Updates the cached source when `%autoreload` or `%run` compiles a changed module without using a loader."""
        path = code.co_filename
        try:
            if path in self._versions and self._versions[path] != _version_of(path):
                source = self._read_own(path)
                cache_source(source, path)
                if by_module.startswith(PATCHER):
                    self._patched[path] = source
        except (OSError, SyntaxError, ValueError):
            log.debug("The new text of %s cannot be read", path, exc_info=True)

    def renumber_patched(self) -> None:
        """Corrects the line numbers of the modules that `%autoreload` has just patched."""
        while self._patched:
            path, source = self._patched.popitem()
            try:
                _renumber(compile(source, path, "exec", dont_inherit=True))
            except (SyntaxError, ValueError):
                log.debug("The new text of %s does not compile", path, exc_info=True)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if module := self._config.modules.get(name):
            return spec_from_file_location(name, module.path, loader=_TrustedLoader(name, module.path, self))
        if path is None and any(trusted.startswith(name + ".") for trusted in self._config.modules):
            return PathFinder.find_spec(name) or ModuleSpec(name, None, is_package=True)
        if path is None and name not in sys.stdlib_module_names:
            with contextlib.suppress(OSError):  # after %cd into a folder of the student's
                if (here := os.getcwd()) not in self._config.sources and self.is_source(here):
                    return spec if (spec := PathFinder.find_spec(name, [here])) and spec.origin else None
        return None

    def _finder_for(self, entry: str) -> FileFinder:
        real = os.path.realpath(entry)
        contains_libraries = any(covers(real, root) for root in self._installation) and not self.is_source(real)
        if not os.path.isdir(real) or self.is_installed(real) or contains_libraries:
            raise ImportError
        modules = self

        class OwnLoader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                modules._hooks.before_own(fullname)
                return _compile(modules._read_own(self.path), self.path)

            def exec_module(self, module: ModuleType) -> None:
                if modules._hooks.run_own is None:
                    return super().exec_module(module)
                modules._hooks.before_own(self.name)
                source = modules._read_own(self.path)
                _compile(source, self.path)  # report a syntax error before any statement runs
                return modules._hooks.run_own(source, self.path, vars(module))

        class OwnFinder(FileFinder):
            def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
                spec = super().find_spec(fullname, target)
                # A file with a reserved name was created after start-up, when it would have been refused.
                return None if spec is None or modules._reserved.shadowed_by(fullname) else spec

        return OwnFinder(entry, (OwnLoader, [".py"]))


class _TrustedLoader(SourceFileLoader):
    """Runs the source that was read at the start, even if the file has changed since."""

    def __init__(self, name: str, path: str, modules: Modules) -> None:
        super().__init__(name, path)
        self._modules = modules

    def get_source(self, fullname: str) -> str:
        return self._modules._config.modules[self.name].source

    def get_code(self, fullname: str | None) -> CodeType:
        module = self._modules._config.modules[self.name]
        code = _compile(module.source, self.path)
        if module.is_private:
            cache_source("\n" * (module.source.count("\n") + 1), self.path)
        return code

    def exec_module(self, module: ModuleType) -> None:
        self._modules._hooks.before_trusted(module)
        code = self.get_code(self.name)
        with TrustedTop(code, responsible().origin.policy):
            exec(code, vars(module))
