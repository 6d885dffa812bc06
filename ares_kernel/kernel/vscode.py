"""Runs the code that VS Code's Jupyter extension sends on its own behalf.

VS Code gets completions and variables from a thread that it starts in the kernel, and its Interactive Window wraps
`run_cell`. A policy allows neither, and exempting them would leave notebook code such as `__repr__` unwatched. So
the request is rewritten: the thread's work runs on the watched thread, and the wrapper is left out. It only renames
cells for debugpy, which Ares does not use.

Such a request may import the modules that it names, and shows no cards. The guard checks everything else as usual.
"""

import ast

from IPython.core.interactiveshell import InteractiveShell

_PREFIX = "_VSCODE_"
_MARKERS = (_PREFIX, "__jupyter_exec_", "__vsc_ipynb_file__")  # VS Code's names in its own code


def is_own_request(code: str, store_history: bool) -> bool:
    """Whether VS Code wrote this request. A cell is always stored in the history, so no cell can pass for one."""
    return not store_history and any(marker in code for marker in _MARKERS)


class _Adapter(ast.NodeTransformer):
    """Removes the thread and the wrapper from a request."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("Thread"), [], [ast.keyword("target", target), *_]), "start"):
                return ast.copy_location(ast.Call(target, [], []), node)
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        match node.targets:
            case [ast.Attribute(ast.Call(ast.Name("get_ipython")), "run_cell")]:
                return ast.copy_location(ast.Pass(), node)
        return self.generic_visit(node)


def adapted(statements: list[ast.stmt]) -> list[ast.stmt]:
    return [_Adapter().visit(statement) for statement in statements]


def unwrap_run_cell(shell: InteractiveShell) -> None:
    """Removes a wrapper that was installed before `%load_ext ares`. It would make every cell look like a nested one."""
    if _PREFIX in getattr(vars(shell).get("run_cell"), "__qualname__", ""):
        del vars(shell)["run_cell"]
