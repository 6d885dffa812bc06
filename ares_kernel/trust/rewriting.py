"""Rewrites a trusted cell's tree, so that some of its global names are attributes of the pins. See `names.py`."""

import ast
from collections.abc import Callable

from ares_kernel.assignment.scopes import DEFINITIONS, ScopedTransformer, Visited, bound_by

PLACEHOLDER = "\0pins"  # a tree can hold only plain constants, so this stands for the pins until it is compiled


def through_pins(tree: ast.Module, routes: Callable[[str], bool]) -> ast.Module:
    """Changes the tree in place. `routes` says which global names go through the pins."""
    _Rewriter(routes, _unroutable_names(tree)).visit(tree)
    return ast.fix_missing_locations(tree)


def _pin(name: str, context: ast.expr_context) -> ast.Attribute:
    return ast.Attribute(ast.Constant(PLACEHOLDER), name, context)


def _unroutable_names(tree: ast.Module) -> set[str | None]:
    """Returns the names bound where Python's grammar allows no attribute. They are not rewritten in this cell."""
    plain = (ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping)
    nodes = list(ast.walk(tree))
    names = {bound_by(node) for node in nodes if isinstance(node, plain)}
    return names | {node.target.id for node in nodes if isinstance(node, ast.NamedExpr)}


class _Rewriter(ScopedTransformer):
    """Routes names through the pins, and pins what a definition or an import has just bound."""

    def __init__(self, routes: Callable[[str], bool], plain: set[str | None]) -> None:
        super().__init__()
        self._routes = routes
        self._plain = plain

    def _is_routed(self, name: str) -> bool:
        return name not in self._plain and self._routes(name) and self.scope_of(name) is None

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
        pattern = node.pattern
        node.pattern = ast.MatchAs()
        self.generic_visit(node)
        node.pattern = pattern
        return node

    def _visit_fields(self, node: ast.AST, names: list[str]) -> None:
        super()._visit_fields(node, [name for name in names if name != "returns"])
