"""Removes the hidden tests from test files, for the release and for the run that a student's feedback comes from.

What only hidden tests use goes too, such as a list of cases at the top of the file. All line numbers stay the same.
"""

import ast
import io
import re
import tokenize
from collections.abc import Collection, Iterator, Mapping

from ares_kernel.assignment.scopes import bound_names, changed_names, first_line

Function = ast.FunctionDef | ast.AsyncFunctionDef
Place = tuple[str, int]  # a function's file and first line
Span = tuple[int, int, int, int]  # the first line and column of some code, and the last ones
Placeholders = Mapping[str, Mapping[Span, str]]  # for each file, the texts that replace its hidden parameters
# pytest and Otter look these names up themselves.
_IMPLICIT = re.compile(
    r"pytest.*|(set_?up|tear_?down).*|collect_ignore.*|__\w+__|name|all_or_nothing|OK_FORMAT", re.IGNORECASE
)


def span_of(node: ast.stmt | ast.expr) -> Span:
    line = first_line(node) if isinstance(node, ast.stmt) else node.lineno
    return line, node.col_offset, node.end_lineno or line, node.end_col_offset or 0


def without_hidden_code(
    sources: Mapping[str, str], hidden: Collection[Place], visible: Collection[Place], placeholders: Placeholders
) -> dict[str, str]:
    """`hidden` and `visible` are the test functions."""
    reduced = {file: _replaced(source, placeholders.get(file, {})) for file, source in sources.items()}
    tests = {*hidden, *visible}
    statements = [(file, node) for file in reduced for node in _statements(ast.parse(reduced[file]).body, file, tests)]
    removed = {
        node for file, node in statements if _has_test(node, file, hidden) and not _has_test(node, file, visible)
    }
    optional = {
        node: names
        for file, node in statements
        if not _has_test(node, file, tests) and (names := bound_names([node]) | changed_names([node]))
        if not any(map(_IMPLICIT.fullmatch, names)) and "*" not in names and "autouse" not in _words(node)
    }
    secret = {word for node in removed for word in _words(node)}
    for file, source in sources.items():
        spans = placeholders.get(file, {})
        nodes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.expr) and span_of(node) in spans)
        secret.update(word for node in nodes for word in _words(node))
    used_by_hidden = _needed(secret, optional)
    kept = [node for _, node in statements if node not in removed and node not in used_by_hidden]
    heads = [part for text in reduced.values() for part in _class_heads(ast.parse(text))]
    removed |= used_by_hidden - _needed({word for node in (*kept, *heads) for word in _words(node)}, optional)
    return {
        file: _without_comments(
            _replaced(text, {span_of(node): "pass" for name, node in statements if name == file and node in removed})
        )
        for file, text in reduced.items()
    }


def _has_test(node: ast.stmt, file: str, tests: Collection[Place]) -> bool:
    return any((file, first_line(inner)) in tests for inner in ast.walk(node) if isinstance(inner, Function))


def _statements(body: list[ast.stmt], file: str, tests: Collection[Place]) -> Iterator[ast.stmt]:
    """Yields the top-level statements. A class or a block that contains tests is replaced by its own statements."""
    for node in body:
        if isinstance(node, ast.ClassDef | ast.If | ast.With | ast.Try | ast.For) and _has_test(node, file, tests):
            inner = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
            yield from _statements(inner, file, tests)
        else:
            yield node


def _class_heads(tree: ast.Module) -> Iterator[ast.AST]:
    """Yields the expressions that run when such a class or block is entered: its decorators, bases or condition."""
    for node in ast.walk(tree):
        is_block = isinstance(node, ast.If | ast.With | ast.For) and node in tree.body
        if isinstance(node, ast.ClassDef) or (is_block and any(isinstance(each, Function) for each in ast.walk(node))):
            yield from (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt))


def _words(node: ast.AST) -> set[str]:
    """Returns every name that the code may refer to. A fixture is named by an argument or by a string."""
    values = (value for inner in ast.walk(node) for _, value in ast.iter_fields(inner))
    return {value for value in values if isinstance(value, str) and value.isidentifier()}


def _needed(words: set[str], optional: Mapping[ast.stmt, set[str]]) -> set[ast.stmt]:
    """Returns the statements that define these names, and the names that those statements use."""
    found: set[ast.stmt] = set()
    while new := [node for node, names in optional.items() if node not in found and names & words]:
        found.update(new)
        words = words.union(*map(_words, new))
    return found


def _replaced(source: str, texts: Mapping[Span, str]) -> str:
    """A text that ends in a bracket keeps it on the span's last line."""
    lines = source.encode().split(b"\n")  # the tree counts columns in bytes
    for (first, start, last, end), text in sorted(texts.items(), reverse=True):
        opening, closing = (text[:-1], text[-1]) if text.endswith((")", "]")) else (text, "")
        filled = (opening + "\n" * (last - first) + closing).encode()
        lines[first - 1 : last] = (lines[first - 1][:start] + filled + lines[last - 1][end:]).split(b"\n")
    return b"\n".join(lines).decode()


def _without_comments(source: str) -> str:
    """Keeps only the comments in the bodies of functions. Any other may describe a hidden case."""
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, Function)]
    inside = {line for node in functions for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT and token.start[0] not in inside:
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    return "\n".join(lines)
