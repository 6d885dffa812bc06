"""Remembers modules as they were imported, and restores what student code replaced in them."""

import builtins
import sys
from collections.abc import Collection, Iterator
from itertools import compress
from operator import is_not
from types import ModuleType

from ares_kernel.trust.attribution import is_students

# The shell swaps these for each cell.
_SHELLS_OWN = {
    "builtins": {"input", "exit", "quit", "get_ipython", "_", "__import__"},
    "sys": {"displayhook", "excepthook", "breakpointhook", "unraisablehook"},
    "getpass": {"getpass"},
}
_BUILTINS = {key: value for key, value in vars(builtins).items() if key.islower() and key[0] != "_"}


class PristineModules:
    """Copies of the modules' members, taken right after import, in each process that runs trusted code."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._copies: dict[str, dict[str, tuple[ModuleType, dict[str, object]]]] = {}  # by package, then by module
        self._watched = {"builtins"}
        self.is_needed = True  # the examiner runs no student code, and needs it only to find a test's patches

    def remember_new(self, libraries_only: bool = False) -> None:
        """Call when an import has finished."""
        if not self.is_needed:
            return
        for name in sys.modules.keys() - self._seen:
            if libraries_only and name.partition(".")[0] in sys.stdlib_module_names:
                continue
            self._seen.add(name)
            module = sys.modules.get(name)
            if issubclass(type(module), ModuleType) and name != "__main__" and _is_public_module(name):
                assert module is not None
                copy = dict(object.__getattribute__(module, "__dict__"))
                self._copies.setdefault(name.partition(".")[0], {})[name] = module, copy

    def replace(self, module: ModuleType, key: str, value: object) -> None:
        """Replaces a module's member permanently."""
        vars(module)[key] = value
        if entry := self._copies.get(module.__name__.partition(".")[0], {}).get(module.__name__):
            entry[1][key] = value

    def forget(self, name: str) -> None:
        """Excludes one of the student's own modules, which the student may change."""
        self._seen.add(name)

    def watch(self, name: str) -> None:
        self._watched.add(name.partition(".")[0])

    def _replaced(self, only: Collection[str] | None = None) -> list[tuple[ModuleType, dict[str, object], str]]:
        if not self.is_needed:
            return []
        replaced = []
        for package in self._watched:
            for name, (module, copy) in self._copies.get(package, {}).items():
                sys.modules[name] = module
                members = copy if only is None else {key: copy[key] for key in copy.keys() & only}
                # The keys whose value is another object now, found with no Python loop over NumPy's thousands.
                for key in compress(members, map(is_not, map(vars(module).get, members), members.values())):
                    if _is_protected_member(name, module, key, copy[key]):
                        replaced.append((module, copy, key))
        return replaced

    def fixtures_named(self, words: Collection[str]) -> Iterator[tuple[tuple[str, str], object]]:
        """Yields the original values of the members with these names, keyed by module and name."""
        for package in self._copies.values():
            for name, (module, copy) in package.items():
                for key in words:
                    if key in copy and _is_protected_member(name, module, key, copy[key]):
                        yield (name, key), copy[key]

    def put_back(self) -> None:
        for module, copy, key in self._replaced():
            vars(module)[key] = copy[key]

    def accept(self, words: Collection[str]) -> None:
        """Keeps the replacements that a trusted cell made itself, that is, those whose name appears in its text."""
        for module, copy, key in self._replaced(only=words):
            if key in vars(module) and not is_students(vars(module)[key]):
                copy[key] = vars(module)[key]


def _is_public_module(name: str) -> bool:
    """Whether tests use this module directly. Deeper and private modules are skipped: they change their own globals."""
    return name.count(".") <= 2 and "._" not in name and ".core" not in name


def _is_protected_member(name: str, module: ModuleType, key: str, value: object) -> bool:
    """Whether a member should never change: a function, class, module or constant such as pi, but not mutable state."""
    if key in _SHELLS_OWN.get(name, ()):
        return False
    if key.startswith("_"):
        return module is builtins
    constant = type(value) is float and module.__name__ in ("math", "cmath", "numpy")
    return constant or callable(value) or isinstance(value, ModuleType)


PRISTINE = PristineModules()  # one instance, because modules are shared by the whole process


def own_modules() -> list[ModuleType]:
    """Finds Ares's modules from the top package. In a forked kernel, walking `sys.modules` copies a thousand pages."""
    found = [sys.modules["ares_kernel"]]
    for package in found:
        members = vars(package).values() if "__path__" in vars(package) else ()
        found += [m for m in members if isinstance(m, ModuleType) and m.__name__.startswith(f"{package.__name__}.")]
    return found


def give_own_builtins() -> None:
    """Copies the builtins into Ares's modules. A test that patches `sum` then neither counts nor breaks their calls."""
    for members in map(vars, own_modules()):
        if "__path__" not in members and "isinstance" not in members:
            members.update({key: value for key, value in _BUILTINS.items() if key not in members})
