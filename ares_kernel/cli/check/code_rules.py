"""Finds misspelt code rules for `ares check`. It imports installed packages that a rule names, but runs no cell."""

import ast
import contextlib
from collections.abc import Iterator
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.scopes import bound_by
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.cli.check.findings import Finding
from ares_kernel.rules.api import refuse_recursion
from ares_kernel.rules.names import target_for
from ares_kernel.rules.syntax import path_of
from ares_kernel.rules.vocabulary import CONSTRUCTS, CodeRules, MisspeltRule, known_words, misspelt

_KEYS = {
    "code_rules": ("forbid", "require", "max_steps", "message"),
    "check_rules": ("name", "forbid", "require", "message"),
}


def rule_findings(path: Path, notebook: NotebookNode) -> Iterator[Finding]:
    trees = [parse_cell(cell.source) for cell in notebook.cells if cell.cell_type == "code"]
    defined = {name for tree in trees for node in ast.walk(tree) if (name := bound_by(node))}
    own = {module.stem for module in path.parent.glob("*.py")}
    own |= {marker.parent.name for marker in path.parent.glob("*/__init__.py")}
    for number, tree in enumerate(trees, 1):
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and (function := path_of(node.func)[-1]) in _KEYS:
                for message in _problems(function, node, defined, own):
                    yield Finding("problem", "rules", f"{path}, Cell {number}, line {node.lineno}: {message}")


def _problems(function: str, call: ast.Call, defined: set[str], modules: set[str]) -> Iterator[str]:
    given = {}
    for keyword in call.keywords:
        if keyword.arg and keyword.arg not in _KEYS[function]:
            yield f"{function} has no argument {keyword.arg}=; it accepts {', '.join(_KEYS[function])}"
        with contextlib.suppress(ValueError, TypeError):  # computed arguments are checked when the test runs
            given[keyword.arg] = ast.literal_eval(keyword.value)
    try:
        rules = CodeRules.of(given.get("forbid", ()), given.get("require", ()), given.get("max_steps"))
        if function == "check_rules":
            refuse_recursion(rules)
    except (MisspeltRule, TypeError) as error:
        yield str(error)
        return
    for word in (*rules.forbid, *rules.require):
        first = word.partition(".")[0]
        if word in CONSTRUCTS or first in modules:
            continue
        try:
            if target_for(word, {}, lambda value: False).is_own and first not in defined:
                yield str(misspelt(word, [*known_words(), *defined]))
        except MisspeltRule as error:
            yield str(error)
