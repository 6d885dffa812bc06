"""Finds the names that a piece of code binds, and which of its names are global."""

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MUTATING_METHODS = {"append", "extend", "insert", "add", "update", "setdefault", "fill"}
_MUTATING_METHODS |= {"pop", "popitem", "remove", "discard", "clear", "sort", "reverse"}

Visited = ast.AST | list[ast.stmt]  # a transformer may replace one statement with several


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yields the nodes of one scope, including the root node of each nested scope."""
    pending = list(roots)[::-1]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            pending += list(ast.iter_child_nodes(node))[::-1]


def bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return node.name
    return node.rest if isinstance(node, ast.MatchMapping) else None


def bound_names(body: Iterable[ast.AST], imports: bool = True) -> set[str]:
    nodes = (node for node in own_nodes(body) if imports or not isinstance(node, ast.alias))
    return set(filter(None, map(bound_by, nodes)))


def root_name(node: ast.expr) -> str | None:
    """Returns the variable at the start of an expression such as `table.rows[0]`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def changed_names(body: Iterable[ast.AST]) -> set[str]:
    """Returns the variables that these statements visibly mutate, as in `xs[0] = 1` or `xs.append(1)`."""
    targets: list[ast.expr] = []
    for node in own_nodes(body):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            targets.append(node)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            is_in_place = any(keyword.arg == "inplace" for keyword in node.keywords)
            targets += [node.func] if is_in_place or node.func.attr in _MUTATING_METHODS else []
    return set(filter(None, map(root_name, targets)))


def local_names(scope: ast.AST) -> tuple[set[str], set[str]]:
    """Returns the local names of a function, class or comprehension, and the names that it declares global."""
    if isinstance(scope, COMPREHENSIONS):
        return bound_names(generator.target for generator in scope.generators), set()
    assert isinstance(scope, (*FUNCTIONS, ast.ClassDef))
    body: list[ast.AST] = [scope.body] if isinstance(scope, ast.Lambda) else list(scope.body)
    names = bound_names(body) | {parameter.name for parameter in getattr(scope, "type_params", ())}
    if isinstance(scope, FUNCTIONS):
        names |= {node.arg for node in ast.iter_child_nodes(scope.args) if isinstance(node, ast.arg)}
    declared = {name for node in own_nodes(body) if isinstance(node, ast.Global) for name in node.names}
    return names - declared, declared


class ScopedTransformer(ast.NodeTransformer):
    """Walks a module, and tracks the enclosing scopes of each node."""

    def __init__(self) -> None:
        self.scopes: list[tuple[ast.AST, set[str], set[str]]] = []

    def scope_of(self, name: str) -> ast.AST | None:
        """Returns the scope that defines a name, or None for a global name."""
        for depth, (scope, names, declared) in enumerate(reversed(self.scopes)):
            if depth and isinstance(scope, ast.ClassDef):
                continue
            if name in declared:
                return None
            if name in names:
                return scope
        return None

    def visit(self, node: ast.AST) -> Visited:
        if not isinstance(node, (*FUNCTIONS, *COMPREHENSIONS, ast.ClassDef)):
            visited: Visited = super().visit(node)
            return visited
        inside = ("elt", "key", "value", "generators") if isinstance(node, COMPREHENSIONS) else ("body",)
        self._visit_fields(node, [name for name in node._fields if name not in inside])
        self.scopes.append((node, *local_names(node)))
        self._visit_fields(node, [name for name in node._fields if name in inside])
        self.scopes.pop()
        return self.after_scope(node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        """Python evaluates the first iterable in the enclosing scope, which matters in `[x for x in x]`."""
        scopes = self.scopes
        if node is vars(scopes[-1][0])["generators"][0]:
            self.scopes = scopes[:-1]
        self._visit_fields(node, ["iter"])
        self.scopes = scopes
        self._visit_fields(node, ["target", "ifs"])
        return node

    def after_scope(self, node: ast.AST) -> Visited:
        return node

    def _visit_fields(self, node: ast.AST, names: list[str]) -> None:
        part = ast.Pass()  # a placeholder node that carries the fields
        vars(part).update({name: getattr(node, name, None) for name in names}, _fields=names)
        self.generic_visit(part)
        for name in names:
            setattr(node, name, getattr(part, name))


class _GlobalReads(ScopedTransformer):
    """Collects the global names that a module reads or deletes, and changes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.found: set[str] = set()

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if isinstance(node.target, ast.Name) and self.scope_of(node.target.id) is None:
            self.found.add(node.target.id)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if not isinstance(node.ctx, ast.Store) and self.scope_of(node.id) is None:
            self.found.add(node.id)
        return node


def global_reads(tree: ast.Module) -> set[str]:
    reader = _GlobalReads()
    reader.visit(tree)
    return reader.found


def is_placeholder(statement: ast.stmt) -> bool:
    """Whether a statement only stands in for an answer, as `x = ...` and a function that ends in `pass` do."""
    match statement:
        case ast.ClassDef(body=body):
            return all(map(is_placeholder, body))
        case ast.FunctionDef(body=body) | ast.AsyncFunctionDef(body=body):
            return is_placeholder(body[-1])
        case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.Return(value=value):
            return value is None or (isinstance(value, ast.Constant) and value.value in (None, ...))
        case ast.Raise():
            return "NotImplementedError" in ast.unparse(statement)
    return isinstance(statement, ast.Pass) or isinstance(getattr(statement, "value", None), ast.Constant)


def first_line(node: ast.stmt) -> int:
    """Returns the line of the first decorator, which is also the `co_firstlineno` of a function's code."""
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
