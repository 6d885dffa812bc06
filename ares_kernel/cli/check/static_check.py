"""Finds unlocked cells, misspelt code rules, and what the static check would reject in the instructor's code."""

import ast
import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.cells import TRUSTED_TAG, is_answer, spec_of, tags_of
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.scopes import bound_by, bound_names, global_reads
from ares_kernel.assignment.seal import is_pytest_file
from ares_kernel.assignment.sealing import is_marked, parse_cell
from ares_kernel.cli.check import Finding, Level
from ares_kernel.guard.file_access import is_essential_file
from ares_kernel.rules.api import refuse_recursion
from ares_kernel.rules.names import CONSTRUCTS, CodeRules, MisspeltRule, known_words, misspelt, target_for
from ares_kernel.rules.syntax import path_of
from ares_kernel.static.check import StaticCheck, builtin
from ares_kernel.static.uses import CodeSummary, Scope, TooLarge
from ares_kernel.trust.loading import Modules
from ares_kernel.violations.record import Violation

_FOR_THE_STUDENT = re.compile(r"BEGIN SOLUTION|(?i:your (code|answer|solution))|NotImplementedError|\bTODO\b")
_TEST_MARK = re.compile(r"^\s*#+\s*(BEGIN HIDDEN TESTS|(HASHED )?AUTOTEST)\b", re.MULTILINE)
# Matches only comments about the whole cell. A comment such as "do not change the seed" is normal.
_DO_NOT_EDIT = re.compile(
    r"^\s*#.*\b(do not|don['\N{RIGHT SINGLE QUOTATION MARK}]t) (edit|modify|change|alter)( or \w+)?"
    r"(\W*$|( anything in| the code in)? this cell)",
    re.MULTILINE | re.IGNORECASE,
)
_WORTH_POINTS = re.compile(r"^\s*#.*([(\[]|worth )[1-9]\d* ?(points?|pts?|marks?)\b", re.MULTILINE | re.IGNORECASE)
_KEYS = {
    "code_rules": ("forbid", "require", "max_steps", "message"),
    "check_rules": ("name", "forbid", "require", "message"),
}


def unlocked_findings(path: Path, notebook: NotebookNode) -> Iterator[Finding]:
    """Reports cells that appear to be the instructor's but are not locked.

    Most unlocked cells are intentional: imports, examples, data, and checks for the student's own use. So a cell is
    only reported if its text marks it as the instructor's, or if only the tests use it.
    """
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for_tests = _names_for_tests_alone(cells)
    remedy = "lock it" if any("nbgrader" in cell.metadata for cell in cells) else f"tag it {TRUSTED_TAG}"
    for number, cell in enumerate(cells, 1):
        if is_marked(cell) or _is_for_student(cell):
            continue
        tree = parse_cell(cell.source)
        asserts = any(isinstance(node, ast.Assert) for node in tree.body)
        if _TEST_MARK.search(cell.source) or (asserts and _WORTH_POINTS.search(cell.source)):
            message = "it looks like a test, but gives no points, and students can change it; make it a test cell"
        elif _DO_NOT_EDIT.search(cell.source):
            message = f"it is marked 'do not edit', but students can edit it, and it has only their rights; {remedy}"
        elif names := sorted(bound_names(tree.body, imports=False) & for_tests):
            message = f"it defines {', '.join(names)}, which only the tests use and students can change; {remedy}"
        else:
            continue
        yield Finding("note", "unlocked", f"{path}, Cell {number}: this cell is not locked: {message}")


def _is_for_student(cell: NotebookNode) -> bool:
    return is_answer(cell) or (not is_marked(cell) and bool(_FOR_THE_STUDENT.search(cell.source)))


def _names_for_tests_alone(cells: list[NotebookNode]) -> set[str]:
    """Returns the names that a test reads and that are unrelated to any answer."""
    if not any(map(is_answer, cells)):  # any unlocked cell may then be an answer
        return set()
    tested: set[str] = set()
    statements = (node for cell in cells if _is_for_student(cell) for node in parse_cell(cell.source).body)
    answers = bound_names(statements, imports=False)
    taken: set[str] = set()  # names that an answer reads or a locked cell defines
    for cell in cells:
        tree = parse_cell(cell.source)
        reads = global_reads(tree)
        bound = bound_names(tree.body, imports=False)
        if is_marked(cell):
            taken |= bound
            if spec_of(cell).role == "test":
                tested |= reads
        elif _is_for_student(cell) or reads & answers:  # a value computed from an answer counts as an answer
            answers |= bound
            taken |= reads
    return tested - answers - taken


def rule_findings(path: Path, notebook: NotebookNode) -> Iterator[Finding]:
    """Finds misspelt code rules. It imports installed packages that a rule names, but runs no cell."""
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


def static_findings(
    config: SandboxConfig, notebooks: Mapping[Path, NotebookNode], files: list[Path] | None
) -> Iterator[Finding]:
    """Checks the notebooks and the modules in `files`. If `files` is None, it checks all modules under `sources`."""
    modules = Modules(config)
    static = StaticCheck(config, modules, is_essential_file(config, modules))
    found: dict[tuple[str, str], Finding] = {}

    def add(violation: Violation, file: Path | None, level: Level) -> None:
        assert violation.place
        parts = [f"{violation.summary}.", violation.path, violation.remedy and f"({violation.remedy})"]
        where = f"{file}, {violation.place}" if file and violation.place.origin[:5] == "Cell " else violation.place
        message = " ".join(filter(None, parts))
        found.setdefault((str(where), violation.target), Finding(level, "static", f"{where}: {message}"))

    for path, notebook in notebooks.items():
        earlier = Scope(builtin)
        for number, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
            try:
                summary = CodeSummary(parse_cell(cell.source), earlier.look_up)
            except TooLarge:
                message = "this cell is too large to analyse; the guard checks it when it runs"
                yield Finding("note", "static", f"{path}, Cell {number}: {message}")
                continue
            level: Level = "note" if "raises-exception" in tags_of(cell) else "problem"
            if not is_marked(cell):
                for violation in static.findings(summary, f"Cell {number}", cell.source.lstrip("\n")):
                    add(violation, path, level)
            earlier.names |= summary.top.names
            earlier.stars += summary.top.stars
    for name in _module_names(config, files):
        if source := static.source_of(name):
            for violation in static.findings(source.summary, source.origin, "\n".join(source.lines)):
                add(violation, None, "problem")
    yield from found.values()


def _module_names(config: SandboxConfig, files: list[Path] | None) -> Iterator[str]:
    for source in map(Path, config.sources):
        packages = [file for marker in source.glob("*/__init__.py") for file in marker.parent.rglob("*.py")]
        for file in sorted([*source.glob("*.py"), *packages]):
            is_instructors = file.name in ("nbgrader_config.py", "conftest.py") or is_pytest_file(file.name)
            if (files is None or file in files) and not is_instructors:
                yield ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
