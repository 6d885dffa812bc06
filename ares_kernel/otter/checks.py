"""Finds the places at which a student's notebook checks a question, because Otter runs the test there."""

import ast
from collections.abc import Collection, Iterator

from ares_kernel.assignment.scopes import own_nodes
from ares_kernel.assignment.sealing import as_python, parse_cell


def split_at_checks(source: str, questions: Collection[str]) -> list[tuple[str, list[str]]]:
    """Splits a cell after each top-level statement that has a check. Each part comes with its questions."""
    if "check" not in source:
        return [(source, [])]
    body = parse_cell(source).body
    lines = source.split("\n")
    blank = next((number for number, line in enumerate(lines) if line.strip()), 0)  # IPython drops these lines
    has_same_lines = bool(body) and as_python(source).rstrip().count("\n") + blank == source.rstrip().count("\n")
    parts: list[tuple[str, list[str]]] = []
    start = 0
    found: list[str] = []
    for statement, following in zip(body, [*body[1:], None], strict=False):
        found += _questions_in(statement, questions)
        end = statement.end_lineno or 0
        if found and following and following.lineno > end and has_same_lines and not source.lstrip().startswith("%%"):
            parts.append(("\n".join(lines[start : end + blank]), found))
            start, found = end + blank, []
    return [*parts, ("\n".join(lines[start:]), found)]


def is_only_a_check(source: str) -> bool:
    body = parse_cell(source).body
    return len(body) == 1 and isinstance(body[0], ast.Expr)


def _questions_in(statement: ast.stmt, questions: Collection[str]) -> Iterator[str]:
    for node in own_nodes([statement]):
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
            continue
        if node.func.attr == "check_all":
            yield from questions
        elif node.func.attr == "check":
            for value in [*node.args[:1], *(each.value for each in node.keywords if each.arg == "question")]:
                if isinstance(value, ast.Constant) and value.value in questions:
                    yield str(value.value)
