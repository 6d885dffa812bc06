"""Protects the instructor's names. All cells share one namespace, but trusted code sees the instructor's bindings.

Trusted cells keep the notebook's real globals, so `globals()`, `eval` and `mock.patch` work as usual. Only where they
use a builtin, or a name that trusted code bound to a module, function or class, is the name compiled as an attribute
of a `Pins` object, which sits in the code's constants.
"""

import ast
import builtins
import importlib
import re
import sys
from collections.abc import Callable, Collection
from types import CodeType, ModuleType
from typing import Any

from ares_kernel.assignment.scopes import DEFINITIONS, ScopedTransformer, Visited, bound_by, bound_names
from ares_kernel.trust.asserts import Asserts
from ares_kernel.trust.attribution import is_students
from ares_kernel.trust.pristine import PRISTINE

PLACEHOLDER = "\0pins"  # a tree can hold only plain constants, so this stands for the pins until it is compiled
_PLAIN_BINDINGS = (ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping)
# Tests patch these for the length of a call, and the shell swaps some.
_LIVE_BUILTINS = ("input", "print", "open", "exit", "quit", "get_ipython", "display")


def _pin(name: str, context: ast.expr_context) -> ast.Attribute:
    return ast.Attribute(ast.Constant(PLACEHOLDER), name, context)


class _Rewriter(ScopedTransformer):
    """Routes names through the pins, and pins what a definition or an import has just bound."""

    def __init__(self, routes: Callable[[str], bool]) -> None:
        super().__init__()
        self._routes = routes

    def _is_routed(self, name: str) -> bool:
        return self._routes(name) and self.scope_of(name) is None

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if not self._is_routed(node.id):
            return node
        pinned = ast.copy_location(_pin(node.id, node.ctx), node)
        if not isinstance(node.ctx, ast.Load) or not self.scopes:
            return pinned
        is_here = _pin("__here__", ast.Load())
        return ast.copy_location(ast.IfExp(is_here, pinned, node), node)

    def _then_pin(self, node: ast.stmt, names: list[str | None]) -> Visited:
        pins = [
            ast.Assign([_pin(name, ast.Store())], ast.Name(name, ast.Load()))
            for name in names
            if name and name != "*" and self._is_routed(name)
        ]
        return [node, *(ast.copy_location(pin, node) for pin in pins)]

    def after_scope(self, node: ast.AST) -> Visited:
        return self._then_pin(node, [node.name]) if isinstance(node, DEFINITIONS) else node

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Visited:
        return self._then_pin(node, [bound_by(alias) for alias in node.names])

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Visited:
        if node.module == "__future__":
            return node
        if node.names[0].name != "*":
            return self.visit_Import(node)
        names = _pin("__names__", ast.Load())
        call = ast.Call(ast.Attribute(names, "store_star", ast.Load()), [ast.Constant(node.module)], [])
        return [node, ast.copy_location(ast.Expr(call), node)]

    # Annotations may be kept as text, and patterns take only dotted names: both stay as written.
    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Visited:
        if node.value is None:
            return node
        self._visit_fields(node, ["value"])
        return self._then_pin(node, [bound_by(node.target)])

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        self._visit_fields(node, ["guard", "body"])
        return node

    def _visit_fields(self, node: ast.AST, names: list[str]) -> None:
        super()._visit_fields(node, [name for name in names if name != "returns"])


class Pins:
    """Stores the pinned names as attributes. Other reads, and all writes, go to the notebook's namespace."""

    __slots__ = ("__dict__", "__names__")
    __here__ = True  # False in a copy that was sent to another process
    __names__: "Names"

    def __init__(self, names: "Names") -> None:
        object.__setattr__(self, "__names__", names)

    def __getattr__(self, name: str) -> object:
        return self.__names__.load(name)

    def __setattr__(self, name: str, value: object) -> None:
        self.__names__.store(name, value)

    def __delattr__(self, name: str) -> None:
        self.__names__.delete(name)

    def __reduce__(self) -> tuple[object, ...]:
        # joblib sends a trusted function, constants and all, to workers that have no notebook.
        return type, ("Pins", (), {"__here__": False})


class Names:
    """The notebook's names as trusted code sees them. One lives in each process that runs trusted cells."""

    def __init__(self, namespace: dict[str, Any], solution: Collection[str], is_own: Callable[[str], bool]) -> None:
        self.namespace = namespace
        self.asserts = Asserts(lambda: ast.Attribute(_pin("__names__", ast.Load()), "asserts", ast.Load()))
        self.solution = solution
        self._is_own = is_own
        self.modules = PRISTINE
        self.modules.remember_new()
        self.builtins = {name: value for name, value in vars(builtins).items() if name not in _LIVE_BUILTINS}
        self.pins = Pins(self)
        self.pinned = vars(self.pins)
        self._live = {name for name in _LIVE_BUILTINS if name not in solution}
        self.pinned.update({name: value for name, value in self.builtins.items() if self._may_pin(name)})

    def _may_pin(self, name: str) -> bool:
        return name not in self.solution and not name.startswith("__") and name not in ("_", "super")

    def is_kept(self, name: str) -> bool:
        """Whether trusted code sees the instructor's binding, whatever the student binds."""
        return name in self.pinned or name in self._live

    def load(self, name: str) -> object:
        namespaces = (vars(builtins), self.namespace) if name in self._live else (self.namespace, vars(builtins))
        for namespace in namespaces:
            if name in namespace:
                return namespace[name]
        raise NameError(f"name {name!r} is not defined", name=name)

    def store(self, name: str, value: object) -> None:
        self.namespace[name] = value
        self._live.discard(name)
        if self._may_pin(name) and self._is_instructors(value):
            self.pinned[name] = value
            self.modules.watch(value.__name__ if isinstance(value, ModuleType) else _home(value))
        else:
            self.pinned.pop(name, None)

    def delete(self, name: str) -> None:
        if name not in self.namespace and (name not in self.pinned or name in self.builtins):
            raise NameError(f"name {name!r} is not defined", name=name)
        self.namespace.pop(name, None)
        self.pinned.pop(name, None)
        if name in self.builtins:
            self.pinned[name] = self.builtins[name]

    def _is_instructors(self, value: object) -> bool:
        if isinstance(value, ModuleType):
            return not self._is_own(value.__name__)
        if not callable(value) or is_students(value) or is_students(getattr(value, "__wrapped__", None)):
            return False
        if _home(value) != "__main__":
            return not self._is_own(_home(value))
        members = vars(value if isinstance(value, type) else type(value)).values()
        return not any(map(is_students, members))

    def store_star(self, module_name: str) -> None:
        module = importlib.import_module(module_name)
        for name in getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")]):
            self.store(name, self.namespace[name])

    def _routed_names(self, tree: ast.Module) -> Callable[[str], bool]:
        """Returns a predicate that says which of a cell's global names are accessed through the pins."""
        nodes = list(ast.walk(tree))
        defined = {bound_by(node) for node in nodes if isinstance(node, (*DEFINITIONS, ast.alias))}
        # These names are bound where Python's grammar allows no attribute, so they are not rewritten in this cell.
        plain = {bound_by(node) for node in nodes if isinstance(node, _PLAIN_BINDINGS)}
        plain |= {node.target.id for node in nodes if isinstance(node, ast.NamedExpr)}

        def is_routed(name: str) -> bool:
            is_pinned = name in defined or "*" in defined or self.is_kept(name)
            return is_pinned and self._may_pin(name) and name not in plain

        return is_routed

    def watch_imports(self, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.modules.watch(alias.name)
            elif isinstance(node, ast.ImportFrom) and node.module:
                self.modules.watch(node.module)

    def before_cell(self, tree: ast.Module) -> ast.Module:
        self.watch_imports(tree)
        self.modules.put_back()
        _Rewriter(self._routed_names(tree)).visit(tree)
        return ast.fix_missing_locations(tree)

    def after_cell(self, tree: ast.Module, text: str, finished: bool) -> None:
        """Pins plain assignments too, such as `check = np.testing.assert_allclose`."""
        assignments = [node for node in tree.body if isinstance(node, ast.Assign)] if finished else []
        for name in bound_names(assignments) & self.namespace.keys():
            self.store(name, self.namespace[name])
        self.modules.accept(set(re.findall(r"\w+", text)))

    def bind(self, code: CodeType) -> CodeType:
        """Puts the pins where the rewritten code has the placeholder."""
        constants = []
        for value in code.co_consts:
            if type(value) is CodeType:
                value = self.bind(value)
            elif type(value) is str and value == PLACEHOLDER:
                value = self.pins
            constants.append(value)
        return code.replace(co_consts=tuple(constants))


def _home(value: object) -> str:
    home = getattr(value, "__module__", None)
    return home if isinstance(home, str) and home in sys.modules else "builtins"
