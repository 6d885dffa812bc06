"""Makes the seal of a notebook."""

import ast
import builtins
import functools
import logging
import warnings
from collections.abc import Collection, Iterable, Mapping

from IPython.core.inputtransformer2 import TransformerManager

from ares_kernel.assignment.cells import TRUSTED_TAG, Cell, marks_of, tags_of
from ares_kernel.assignment.scopes import bound_names, global_reads, own_nodes
from ares_kernel.assignment.seal import Seal, SealedCell, SealedNotebook, Solution, digest
from ares_kernel.policy.model import Policy
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)

POLICY_TAG = "ares-policy:"
as_python = functools.lru_cache(16)(TransformerManager().transform_cell)  # not the shell's, which a cell can change


def is_marked(cell: Cell) -> bool:
    """Whether the instructor marked a cell as theirs. Students can edit the mark, so only sealing relies on it."""
    flags = marks_of(cell) or {}
    if cell["cell_type"] != "code" or flags.get("solution"):
        return False
    return bool(flags.get("grade") or flags.get("locked") or TRUSTED_TAG in tags_of(cell))


def parse_cell(text: str) -> ast.Module:
    """Parses a cell's Python code. A cell with a syntax error gives an empty module."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(as_python(text))
            if text.lstrip().startswith(("%%time", "%%capture")):
                return parse_cell(text.lstrip().partition("\n")[2])
            return tree
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        log.debug("a cell does not parse", exc_info=True)
        return ast.Module([], [])


def seal_cells(cells: Iterable[Cell], policy: Policy, where: str) -> dict[int, SealedCell]:
    """The trusted cells, by their index in the notebook."""
    sealed: dict[int, SealedCell] = {}
    given = {*vars(builtins), "get_ipython", "display"}
    for index, cell in enumerate(cells):
        name = _policy_name(cell, policy, f"{where}, cell {index + 1}")
        if not is_marked(cell):
            continue
        tree = parse_cell(cell["source"])
        flags = marks_of(cell) or {}
        own = bound_names(tree.body)
        # nbgrader says which cells are tests. A tagged cell is one when it asserts, or uses what set-up cells lack.
        asserts = any(isinstance(node, ast.Assert) for node in own_nodes(tree.body))
        uses_others = "*" not in given | own and global_reads(tree) - given - own
        is_test = flags.get("grade") or (not flags.get("locked") and (asserts or uses_others))
        sealed[index] = SealedCell(policy=name, role="test" if is_test else "setup")
        if not is_test:
            given |= own
    return sealed


def policy_names(cell: Cell) -> list[str]:
    return sorted({tag.removeprefix(POLICY_TAG).strip() for tag in tags_of(cell) if tag.startswith(POLICY_TAG)})


def _policy_name(cell: Cell, policy: Policy, where: str) -> str | None:
    names = policy_names(cell)
    if not names:
        return None
    if not is_marked(cell):
        raise SetupError(f"{where}: only a trusted code cell can name a policy; tag it {TRUSTED_TAG} too")
    if len(names) > 1:
        raise SetupError(f"{where}: it names the policies {' and '.join(names)}; keep one tag")
    if names[0] not in policy.policies:
        raise SetupError(f"{where}: the policy file has no policies.{names[0]}; add it, or correct the tag")
    return names[0]


def solution_of(cells: Iterable[Cell]) -> Solution:
    trees = [parse_cell(cell["source"]) for cell in cells if cell["cell_type"] == "code" and not is_marked(cell)]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imports: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            imports.update(f"{alias.name}:" for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            imports.update(f"{node.module}:{alias.name}" for alias in node.names)
    declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return Solution(
        names=tuple(sorted(declared.union(*(bound_names(tree.body, imports=False) for tree in trees)))),
        classes=tuple(sorted({node.name for node in nodes if isinstance(node, ast.ClassDef)})),
        reads=tuple(sorted(declared.union(*map(global_reads, trees)))),
        imports=tuple(sorted(imports)),
    )


def seal_notebook(cells: list[Cell], policy: Policy, where: str) -> SealedNotebook:
    sealed: dict[str, SealedCell] = {}
    for index, entry in seal_cells(cells, policy, where).items():
        if sealed.setdefault(digest(cells[index]["source"]), entry).policy != entry.policy:
            raise SetupError(f"{where}, cell {index + 1}: an earlier cell has the same text under another policy")
    return SealedNotebook(cells=sealed, solution=solution_of(cells))


def make_seal(notebooks: Mapping[str, SealedNotebook], modules: Mapping[str, str]) -> Seal:
    """`modules` maps the name of each trusted module to its source."""
    digests = {name: digest(source) for name, source in modules.items()}
    seal = Seal(version=1, notebooks=dict(sorted(notebooks.items())), modules=digests)
    cells = seal.cells()
    for name, notebook in notebooks.items():
        if any(cells[key].policy != cell.policy for key, cell in notebook.cells.items()):
            raise SetupError(f"{name}: another notebook has one of its trusted cells under another policy")
    return seal


def imported_modules(nodes: Collection[ast.AST]) -> set[str]:
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return names | {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module}
