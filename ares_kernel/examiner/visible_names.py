"""Gives each process the other's modules, and gives the student's code the variables of a test's visible part.

A value is sent only when the student's code reads its name, and only in one direction: a later test must not see
changes that the student's code makes to `tolerance` or `cases`. A value that a hidden part binds or changes is not
sent, unless that part passes it to the student's function anyway.
"""

import ast
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import NoReturn

from ares_kernel.assignment.scopes import FUNCTIONS, bound_by, bound_names, global_reads, own_nodes, root_name
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.examiner.codec.standard_types import ATOMS
from ares_kernel.examiner.proxies.classes import Ask
from ares_kernel.examiner.rpc.updates import ABSENT
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.language import _
from ares_kernel.violations import wording
from ares_kernel.violations.errors import error_for

# Remote imports: a student's module in the examiner, and a trusted module in the student's process.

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


@dataclass(eq=False, repr=False)
class StudentModuleFinder(MetaPathFinder, Loader):
    """Imports student modules as proxies, so that a test's `import mine` never runs that file in the examiner."""

    sandbox: Sandbox
    ask: Ask

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if any(name == trusted or trusted.startswith(name + ".") for trusted in self.sandbox.config.modules):
            return None
        if name.partition(".")[0] in sys.stdlib_module_names:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        paths = [str(spec.origin)] if spec.has_location else list(spec.submodule_search_locations or ())
        if all(self.sandbox.modules.is_installed(os.path.realpath(each)) for each in paths):
            return None
        made = ModuleSpec(name, self, origin=spec.origin)
        made.submodule_search_locations = spec.submodule_search_locations
        made.has_location = spec.has_location
        return made

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return RemoteModule(spec.name, self.ask)

    def exec_module(self, module: ModuleType) -> None:
        module.__ask__()


@dataclass(eq=False, repr=False)
class TrustedModuleFinder(MetaPathFinder, Loader):
    """Imports a trusted module in the student's process as an empty module that asks the examiner for each name."""

    sandbox: Sandbox
    ask: Ask

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        module = self.sandbox.config.modules.get(name)
        if module is None:
            return None
        return ModuleSpec(name, self, is_package=module.path.endswith("__init__.py"))

    def exec_module(self, module: ModuleType) -> None:
        def member(name: str) -> object:
            try:
                if name.startswith("__") and name != "__all__":
                    raise AttributeError(name)
                return self.ask("member", module.__name__, name)
            except AttributeError:
                # A set-up cell imports a helper that only tests will call.
                if not self.sandbox.cell.trusted or name.startswith("__"):
                    raise
            return _unreachable(f"{module.__name__}.{name}")

        vars(module)["__getattr__"] = member


def _unreachable(name: str) -> Callable[..., NoReturn]:
    def refuse(*_args: object, **_options: object) -> NoReturn:
        what = _("{name}, which is not marked @callback, so only tests can call it")
        raise error_for(wording.cannot_cross(what.format(name=name)))

    return refuse


# The variables that the visible part of a test binds. The student's code sees them, as in the student's own notebook.

_HIDDEN_PART = re.compile(r"^.*BEGIN HIDDEN TESTS[\s\S]*?(END HIDDEN TESTS.*$|\Z)", re.MULTILINE)
_WORD = re.compile(r"\w+")


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text))


def _writes(tree: ast.Module) -> Counter[str | None]:
    """Counts how often each name is bound, or may have its object changed."""
    names = [bound_by(node) for node in own_nodes(tree.body)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            names += node.names
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            names.append(root_name(node))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            names.append(root_name(node.func))
    return Counter(names)


def _arguments(tree: ast.Module, functions: Collection[str]) -> Counter[str | None]:
    """Counts how often each variable is passed directly to one of these functions."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and root_name(node.func) in functions]
    values = [value for call in calls for value in (*call.args, *(keyword.value for keyword in call.keywords))]
    return Counter(value.id for value in values if isinstance(value, ast.Name))


class VisibleNames:
    """Decides, in the examiner, which of the tests' variables the student's process receives."""

    def __init__(self, namespace: Mapping[str, object], solution_names: Collection[str]) -> None:
        self._namespace = namespace
        self._solution_names = frozenset(solution_names)
        self._visible: set[str] = set()
        self._hidden: set[str] = set()
        self._settled: dict[str, object] = {}  # values that were sent already, or must not be
        self._sent: set[str] = set()
        self._unparsed: list[tuple[str, set[str]]] = []  # the student's cells, each with its words
        self._read_in_functions: set[str] = set()
        self._wanted: set[str] = set()

    def note_student_cell(self, text: str) -> None:
        self._unparsed.append((text, words_of(text)))

    def begin_test(self, tree: ast.Module, text: str, visible_text: str | None) -> set[str]:
        """Returns the names that the student's process has to forget, because a hidden part will change them."""
        visible_text = _HIDDEN_PART.sub("", text) if visible_text is None else visible_text
        visible_tree = tree if visible_text == text else parse_cell(visible_text)
        bound = bound_names(visible_tree.body)
        hidden: set[str] = set()
        if visible_tree is not tree:
            passed = _arguments(tree, self._solution_names) - _arguments(visible_tree, self._solution_names)
            written = set(filter(None, _writes(tree) - _writes(visible_tree)))
            changed = written - bound_names(tree.body)
            exempt = passed.keys() & (bound | self._visible)
            # A method call on a module or on the student's own object does not count as a change.
            hidden = written - exempt - {name for name in changed if self._is_never_secret(name)}
        constants = [node.value for node in ast.walk(visible_tree) if isinstance(node, ast.Constant)]
        for name in bound & self._hidden:
            value = self._namespace.get(name, ABSENT)
            if type(value) not in ATOMS or value not in constants:
                self._settled[name] = value  # it still has the value that a hidden part gave it
        self._visible = (self._visible | bound) - hidden
        self._hidden = (self._hidden - bound) | hidden
        self._parse_cells_with(self._visible)
        self._wanted = self._visible & self._read_in_functions
        withdrawn = self._sent & hidden
        self._sent -= withdrawn
        for name in self._sent if withdrawn else ():
            self._settled.pop(name, None)  # the examiner stops updating all shared values, so these are sent again
        return withdrawn

    def _is_never_secret(self, name: str) -> bool:
        kind = type(self._namespace.get(name))
        return kind.__name__ == "module" or hasattr(type(kind), "is_remote")

    def _parse_cells_with(self, names: set[str]) -> None:
        relevant = [text for text, words in self._unparsed if not names.isdisjoint(words)]
        self._unparsed = [(text, words) for text, words in self._unparsed if names.isdisjoint(words)]
        for text in relevant:
            scopes = (*FUNCTIONS, ast.ClassDef, ast.GeneratorExp)
            deferred = [node for node in own_nodes(parse_cell(text).body) if isinstance(node, scopes)]
            self._read_in_functions |= global_reads(ast.Module(deferred, []))  # type: ignore[arg-type]

    def unsent(self, names: Iterable[str] | None = None) -> dict[str, object]:
        """Returns the unsent values of these names, or by default of the names that the student's functions read."""
        chosen = self._wanted if names is None else self._visible.intersection(names)
        values = {name: self._namespace.get(name, ABSENT) for name in chosen}
        return {name: value for name, value in values.items() if value is not self._settled.get(name, ABSENT)}

    def all_unsent(self) -> list[str]:
        return sorted(self.unsent(self._visible))

    def read_by(self, text: str) -> set[str]:
        """Returns the names that a student's cell needs before it runs."""
        reads = global_reads(parse_cell(text)) | set(re.findall(r"@(\w+)", text))  # as in DataFrame.query
        return words_of(text) if "get_ipython" in reads else reads

    def settle(self, name: str, value: object, is_sent: bool) -> None:
        self._settled[name] = value
        if is_sent:
            self._sent.add(name)
