"""Remote imports: a student's module in the examiner, and a trusted module in the student's process."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import NoReturn

from ares_kernel.examiner.proxies.classes import Ask
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.language import _
from ares_kernel.violations import wording
from ares_kernel.violations.errors import error_for

_GIVEN_TO_EVERY_MODULE = ("__doc__", "__annotations__")


class RemoteModule(ModuleType):
    """The examiner's proxy for a module in the student's process: a student's module, or pyplot with its figures."""

    __ask__: Callable[[], object]  # gives the proxy of the real module

    def __init__(self, name: str, ask: Ask) -> None:
        super().__init__(name)
        vars(self).update(__ask__=lambda: ask("import", name))

    def __getattribute__(self, name: str) -> object:
        if name in _GIVEN_TO_EVERY_MODULE:  # otherwise this object's empty values would hide the remote ones
            raise AttributeError(name)
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> object:
        module = self.__ask__()
        if name == "__all__" and not hasattr(module, name):
            return [member for member in dir(module) if not member.startswith("_")]
        return getattr(module, name)

    def __setattr__(self, name: str, value: object) -> None:
        if (name.startswith("__") and name not in _GIVEN_TO_EVERY_MODULE) or isinstance(value, RemoteModule):
            super().__setattr__(name, value)
        else:
            setattr(self.__ask__(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__ask__(), name)

    def __dir__(self) -> list[str]:
        return dir(self.__ask__())


class StudentModuleFinder(MetaPathFinder, Loader):
    """Imports student modules as proxies, so that a test's `import mine` never runs that file in the examiner."""

    def __init__(self, sandbox: Sandbox, ask: Ask) -> None:
        self._sandbox = sandbox
        self._ask = ask

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if any(name == trusted or trusted.startswith(name + ".") for trusted in self._sandbox.config.modules):
            return None
        if name.partition(".")[0] in sys.stdlib_module_names:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        paths = [str(spec.origin)] if spec.has_location else list(spec.submodule_search_locations or ())
        if all(self._sandbox.modules.is_installed(os.path.realpath(each)) for each in paths):
            return None
        made = ModuleSpec(name, self, origin=spec.origin)
        made.submodule_search_locations = spec.submodule_search_locations
        made.has_location = spec.has_location
        return made

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return RemoteModule(spec.name, self._ask)

    def exec_module(self, module: ModuleType) -> None:
        module.__ask__()


class TrustedModuleFinder(MetaPathFinder, Loader):
    """Imports a trusted module in the student's process as an empty module that asks the examiner for each name."""

    def __init__(self, sandbox: Sandbox, ask: Ask) -> None:
        self._sandbox = sandbox
        self._ask = ask

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        module = self._sandbox.config.modules.get(name)
        if module is None:
            return None
        return ModuleSpec(name, self, is_package=module.path.endswith("__init__.py"))

    def exec_module(self, module: ModuleType) -> None:
        def member(name: str) -> object:
            try:
                if name.startswith("__") and name != "__all__":
                    raise AttributeError(name)
                return self._ask("member", module.__name__, name)
            except AttributeError:
                # A set-up cell imports a helper that only tests will call.
                if not self._sandbox.trusted_cell or name.startswith("__"):
                    raise
            return _unreachable(f"{module.__name__}.{name}")

        vars(module)["__getattr__"] = member


def _unreachable(name: str) -> Callable[..., NoReturn]:
    def refuse(*_args: object, **_options: object) -> NoReturn:
        raise error_for(
            wording.cannot_cross(
                _("{name}, which is not marked @callback, so only tests can call it").format(name=name)
            )
        )

    return refuse
