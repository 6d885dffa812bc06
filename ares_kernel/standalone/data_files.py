"""Decides which of the instructor's files are copied beside each submission, and which only the tests may use."""

import ast
import re
import zipfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from importlib.util import decode_source
from pathlib import Path, PurePosixPath

from nbformat import NotebookNode

from ares_kernel.assignment.cells import spec_of
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.assignment.trusted_modules import TrustedModule, is_pytest_file
from ares_kernel.grading.files import MAX_FILES, Files, loaded
from ares_kernel.lms.rosters import is_roster
from ares_kernel.standalone.suite import IGNORED, Suite
from ares_kernel.util.errors import SetupError

_LIKE_A_SOLUTION = re.compile(
    r"solution|l(oe|ö|o\u0308)sung|answer[ _-]?key|(?<![a-z])(sols?|soln|solved|answers)(?![a-z])|(^|/|_)key\.",
    re.IGNORECASE,
)


def is_named_like_a_solution(name: str) -> bool:
    return bool(_LIKE_A_SOLUTION.search(re.sub("(re|ab|dis)solution|auflösung", "", name, flags=re.IGNORECASE)))


def data_files(folder: Path, own: Collection[Path], config: SandboxConfig) -> Files:
    """Returns the folder's files, without anything that looks like tests, solutions, submissions or grades."""
    files: Files = {}
    real = {path.resolve() for path in own}
    pending = [folder]
    while pending:
        for path in sorted(pending.pop().iterdir()):
            name = path.relative_to(folder).as_posix()
            if path.resolve() in real or not (config.policy.grading.is_private(name) or may_be_data(path)):
                continue
            if path.is_file():
                files[name] = path
            elif path.is_dir() and not path.is_symlink():
                pending.append(path)
        if len(files) > MAX_FILES:
            raise SetupError.at(folder, None, f"it has over {MAX_FILES:,} files; give the tests their own folder")
    return files


def may_be_data(path: Path) -> bool:
    name = path.name
    if name.startswith(".") or name in ("conftest.py", *IGNORED) or path.suffix == ".ipynb" or is_pytest_file(name):
        return False
    if path.is_dir():  # a virtual environment, an output folder, or other notebooks
        return not ((path / "pyvenv.cfg").exists() or (path / ".ares").exists() or any(path.rglob("*.ipynb")))
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return not any(member.lower().endswith((".ipynb", ".zip")) for member in archive.namelist())
    return not (path.suffix.lower() == ".csv" and is_roster(path))


def code_of(notebook: NotebookNode) -> list[str]:
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def files_used_by(texts: Iterable[str], names: Iterable[str]) -> set[str]:
    """Returns the files that this code imports, or names in a string. A doctest's code is in strings too."""
    imported: set[str] = set()
    strings = []
    for node in (node for text in texts for node in ast.walk(parse_cell(text))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            dotted = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            imported.update(".".join(dotted).split("."))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.append(node.value)
    quoted = "\n".join(strings)
    imported.update(re.findall(r">>> +(?:from|import) +(\w+)", quoted))
    paths = {name: PurePosixPath(name) for name in names}
    return {
        name
        for name, path in paths.items()
        if path.name in quoted or (path.suffix == ".py" and not imported.isdisjoint(path.with_suffix("").parts))
    }


def _needed_by(texts: list[str], files: Files) -> set[str]:
    """Follows the imports of the Python files that are used."""
    needed: set[str] = set()
    while new := files_used_by(texts, files.keys() - needed):
        needed |= new
        texts = [loaded(files[name]).data.decode(errors="replace") for name in new if name.endswith(".py")]
    return needed


@dataclass(frozen=True)
class Division:
    """The instructor's files, divided by who may use them."""

    config: SandboxConfig  # with the withheld files that tests need, as trusted modules or private files
    files: Files  # all that a run needs
    withheld: frozenset[str]
    hidden_modules: frozenset[str]  # the names of the modules that the feedback run does without


def divide(files: Files, suite: Suite, config: SandboxConfig, own: Collection[str]) -> Division:
    """Withholds what is named like a solution and, if there is a solution, the modules that no visible code needs."""
    policy = config.policy
    public = {name: file for name, file in files.items() if not policy.grading.is_private(name)}
    tests, visible = list(suite.test_files.values()), list(suite.visible_test_files.values())
    for name, template in suite.templates.items():
        shown = suite.visible_texts(name, template)
        tests += code_of(template)
        visible += [
            shown.get(index, cell.source) for index, cell in enumerate(template.cells) if cell.cell_type == "code"
        ]
    solved = [cell.source for notebook in suite.solutions.values() for cell in notebook.cells if _is_answer_code(cell)]
    for_tests, for_visible = _needed_by(tests, public), _needed_by(visible, public)
    withheld = {name for name in public if name in own or is_named_like_a_solution(name)}
    if suite.solutions:
        withheld |= {name for name in public if name.endswith(".py")} - for_visible - _needed_by(solved, public)

    # A module can be kept from the student's code in any run. Anything else needs the examiner, as a private file.
    needed = sorted(withheld & for_tests)
    private = [name for name in needed if policy.trusted.isolated and (name in for_visible or not name.endswith(".py"))]
    names = {
        name: name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for name in needed
        if name.endswith(".py")
    }
    modules = {
        module: TrustedModule(
            path=str(Path(config.folder, name)),
            source=decode_source(loaded(files[name]).data),
            is_private=name in private,
        )
        for name, module in names.items()
    }
    trusted = replace(policy.trusted, modules=tuple(dict.fromkeys([*policy.trusted.modules, *modules])))
    grading = replace(policy.grading, private=(*policy.grading.private, *private))
    return Division(
        config.changed(policy=replace(policy, trusted=trusted, grading=grading), modules=config.modules | modules),
        {name: file for name, file in files.items() if name not in withheld or (name in needed and name not in names)},
        frozenset(withheld),
        frozenset(module for name, module in names.items() if name not in for_visible),
    )


def _is_answer_code(cell: NotebookNode) -> bool:
    return bool(cell.cell_type == "code" and not spec_of(cell).is_instructors)
