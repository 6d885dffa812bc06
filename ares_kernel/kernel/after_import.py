"""Calls a function when a module has been imported, before the importing code can use the module."""

import importlib.util
import sys
from collections.abc import Callable, Collection, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

Hook = Callable[[ModuleType], None]


def after_import(names: Collection[str], hook: Hook) -> None:
    """Calls `hook` with each of these modules: now if it is loaded, and otherwise when it is imported."""
    for name in sys.modules.keys() & names:
        hook(sys.modules[name])
    sys.meta_path.insert(0, _HookFinder(names, hook))


class _HookFinder(MetaPathFinder):
    def __init__(self, names: Collection[str], hook: Hook) -> None:
        self._names = names
        self._hook = hook
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._names or name in self._searching or name in sys.modules:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.discard(name)
        if spec and spec.loader:
            spec.loader = _HookLoader(spec.loader, self._hook)
        return spec


class _HookLoader(Loader):
    """Replaces a module's loader until the module is executed."""

    def __init__(self, real: Loader, hook: Hook) -> None:
        self._real = real
        self._hook = hook

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__spec__.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        self._hook(module)
