"""Finds what the fork server can import once, so that each submission's kernel does not have to."""

import ast
from collections.abc import Iterable

from nbformat import NotebookNode

from ares_kernel.assignment.sealing import imported_modules, parse_cell


def preloads_of(trees: Iterable[ast.Module]) -> set[str]:
    """Returns the modules that this code imports at its top level, and the members that it uses, as `module:member`.

    A member can be a submodule that is slow to load, as in `from scipy import integrate` or `np.testing`.
    """
    statements = [statement for tree in trees for statement in tree.body]
    names = imported_modules(statements)
    aliases = {}
    for statement in statements:
        if isinstance(statement, ast.ImportFrom) and statement.module:
            names.update(f"{statement.module}:{alias.name}" for alias in statement.names)
        elif isinstance(statement, ast.Import):
            aliases.update({alias.asname or alias.name: alias.name for alias in statement.names})
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in aliases:
            names.add(f"{aliases[node.value.id]}:{node.attr}")
    return names


def notebook_preloads(notebook: NotebookNode) -> set[str]:
    return preloads_of(parse_cell(cell.source) for cell in notebook.cells if cell.cell_type == "code")
