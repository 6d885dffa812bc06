"""Checks the top-level statements that built a variable. They have already run, so they are parsed and not traced."""

import ast
import builtins
from collections import ChainMap
from collections.abc import Iterator

from ares_kernel.assignment.scopes import DEFINITIONS, bound_names, global_reads, own_nodes
from ares_kernel.rules.authors import Authors, source_of
from ares_kernel.rules.names import MISSING, target_for
from ares_kernel.rules.syntax import contents_of, parse, path_of
from ares_kernel.rules.tracing import refuse_misspelt
from ares_kernel.rules.verdict import Breach, Verdict
from ares_kernel.rules.vocabulary import CONSTRUCTS, CodeRules

_CHANGING_METHODS = {
    *("append", "appendleft", "extend", "insert", "remove", "pop", "clear", "sort", "reverse"),
    *("add", "discard", "update", "setdefault"),
}


def _top_level(source: str) -> Iterator[ast.stmt]:
    for node in parse(source).body:
        match node:
            case ast.Expr(
                ast.Call(ast.Attribute(attr=method), [ast.Constant("time"), *_, ast.Constant(str(body))])
            ) if method in ("run_cell_magic", "run_line_magic"):
                yield from parse("\n" * (node.lineno - (method == "run_line_magic")) + body).body
            case _:
                yield node


def _changes(statement: ast.stmt, name: str) -> bool:
    for node in own_nodes([statement]):
        match node:
            case (
                ast.Subscript(owner, ctx=ast.Store() | ast.Del())
                | ast.Attribute(owner, ctx=ast.Store())
                | ast.AugAssign(owner)
            ):
                pass
            case ast.Call(ast.Attribute(owner, method)) if method in _CHANGING_METHODS:
                pass
            case _:
                continue
        while isinstance(owner, ast.Subscript | ast.Attribute):
            owner = owner.value
        if path_of(owner) == (name,):
            return True
    return False


def makers_of(name: str, cells: list[tuple[str, str]]) -> list[tuple[str, ast.stmt]]:
    """Returns the last statement that bound the name from scratch, and the later statements that modified it.

    Each cell is a pair of a file name and its source.
    """
    found: list[tuple[str, ast.stmt]] = []
    for filename, source in cells:
        for node in _top_level(source):
            binds = name in bound_names([node])
            if _changes(node, name):
                found.append((filename, node))
            elif binds and (isinstance(node, DEFINITIONS) or name not in global_reads(ast.Module([node], []))):
                found = [(filename, node)]
            elif binds:
                found.append((filename, node))
    return found


def judge_name(name: str, rules: CodeRules, authors: Authors) -> Verdict:
    if name not in authors.namespace:
        raise NameError(f"name {name!r} is not defined", name=name)
    words = [word for word in (*rules.forbid, *rules.require) if word not in CONSTRUCTS]
    targets = [target_for(word, authors.namespace, authors.is_students_value) for word in words]
    refuse_misspelt(targets, tuple(words))
    makers = makers_of(name, [(filename, source_of(filename)) for filename in authors.cells()])
    outer = ChainMap(authors.namespace, vars(builtins))
    missing = set(rules.require)
    for filename, node in makers:
        contents = contents_of([node], with_bodies=True)
        local = {name: authors.namespace[name]} if name in contents.bound else {}
        for word, line in contents.uses(targets, local, outer):
            if word in rules.forbid:
                return Verdict(Breach("forbid", word, authors.place(filename, line)))
            missing.discard(word)
        # In `line.strip().split()` the receiver's type is unknown, so the student gets the benefit of the doubt.
        unknown = {
            path[-1] for path in contents.callees if path[1:] and contents.values(path, {}, outer)[-1] is MISSING
        }
        missing -= {target.word for target in targets if "." in target.word and target.last_name in unknown}
    place = authors.place(makers[0][0], makers[0][1].lineno) if makers else None
    return Verdict(next((Breach("require", word, place) for word in rules.require if word in missing), None))
