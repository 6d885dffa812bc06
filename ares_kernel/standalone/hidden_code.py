"""Removes the hidden tests from the source of a test file, for the run that a student's feedback comes from."""

import ast
from collections.abc import Collection

Function = ast.FunctionDef | ast.AsyncFunctionDef


def first_line(function: Function) -> int:
    """Returns the line of the first decorator, which is also the `co_firstlineno` of the function's code."""
    return min(node.lineno for node in (function, *function.decorator_list))


def without_hidden_code(source: str, hidden_functions: Collection[int]) -> str:
    """Removes the functions that start on these lines, and the values of hidden pytest parameters.

    All line numbers stay the same.
    """
    spans: list[tuple[int, Function | ast.Call, str, str]] = []
    pending: list[ast.AST] = [ast.parse(source)]
    while pending:
        node = pending.pop()
        if isinstance(node, Function) and first_line(node) in hidden_functions:
            spans.append((first_line(node), node, "pass", ""))
        elif isinstance(node, ast.Call) and _is_hidden_parameter(node):
            spans.append((node.lineno, node, f"{ast.unparse(node.func)}({'None, ' * len(node.args)}", ")"))
        else:
            pending += ast.iter_child_nodes(node)
    lines = source.encode().split(b"\n")  # the tree counts columns in bytes
    for first, node, opening, closing in sorted(spans, key=lambda span: (span[0], span[1].col_offset), reverse=True):
        last = node.end_lineno or first
        before, after = lines[first - 1][: node.col_offset], lines[last - 1][node.end_col_offset :]
        text = opening + "\n" * (last - first) + closing
        comment = after.lstrip().startswith(b"#")
        lines[first - 1 : last] = (before + text.encode() + (b"" if comment else after)).split(b"\n")
    return b"\n".join(lines).decode()


def _is_hidden_parameter(call: ast.Call) -> bool:
    marks = [ast.unparse(each.value) for each in call.keywords if each.arg == "marks"]
    is_plain = not any(isinstance(argument, ast.Starred) for argument in call.args)
    return is_plain and ast.unparse(call.func).endswith("param") and any("mark.hidden" in text for text in marks)
