"""Reads the assignment that `--tests` names: its tests, its policy, its data and the solution.

It also decides which of the instructor's files are copied beside each submission, and which only the tests may use.
"""

import ast
import os
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from importlib.util import decode_source
from pathlib import Path, PurePosixPath

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_notebook

from ares_kernel.assignment.cells import names_used_by_case, spec_of
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.seal import SealedNotebook, Solution, TrustedModule, digest, is_pytest_file
from ares_kernel.assignment.sealing import make_seal, parse_cell, seal_notebook, solution_of
from ares_kernel.grading.assignment import NEVER_COPIED, Assignment, grading_config, notebook_preloads
from ares_kernel.grading.files import MAX_FILES, File, Files, find_shared, loaded, size_of
from ares_kernel.grading.submission.recognition import content
from ares_kernel.lms.rosters import is_roster
from ares_kernel.policy.discovery import POLICY_NAMES, find_policy
from ares_kernel.policy.matching import covers
from ares_kernel.policy.reading import read_policy
from ares_kernel.standalone.suite import IGNORED, Suite, has_tests, notebook_of, read_notebook_suite, read_source
from ares_kernel.util.errors import SetupError, require_extra

_BUILD_SECONDS, _MIN_SECONDS = 45, 5
_OWN_GRADE_TABLES = re.compile(rb"\W*student\W+(question\W+points\W+comment|lms_id|points\W+max_points\W+status)")
_LIKE_A_SOLUTION = re.compile(
    r"solution|l(oe|ö|o\u0308)sung|answer[ _-]?key|(?<![a-z])(sols?|soln|solved|answers)(?![a-z])|(^|/|_)key\.",
    re.IGNORECASE,
)
_OTHER_WORDS = re.compile("(re|ab|dis)solution|auflösung", re.IGNORECASE)
_MARKER = re.compile(rb"#\s*BEGIN (SOLUTION|HIDDEN TESTS|MARK SCHEME)|mark\.hidden")
_MAX_COPY_BYTES = 20 * 10**6
_COMPUTES_NAMES = re.compile(r"""glob\(|listdir|iterdir|scandir|\.walk\(|(["'}]|%[sd])\.\w+["']""")


def _is_copy(name: str, file: File, suite: Suite) -> bool:
    """Whether a file is a backup or an export of the tests or the solution. Only its name can reveal a PDF."""
    if name in (f"{path.stem}.pdf" for path in suite.paths if path.suffix == ".ipynb"):
        return True
    return size_of(file) < _MAX_COPY_BYTES and bool(_MARKER.search(loaded(file).data))


def _may_use(text: str, name: str) -> bool:
    """Whether code or instructions could refer to a file, also with a computed path."""
    path = PurePosixPath(name)
    parts = "|".join(map(re.escape, (*path.parent.parts, path.stem)))
    return path.name in text or bool(_COMPUTES_NAMES.search(text) or re.search(f"[\"'/]({parts})[\"'/]", text))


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
    if path.suffix.lower() != ".csv" or not path.is_file():
        return True
    with path.open("rb") as file:
        return not (_OWN_GRADE_TABLES.match(file.read(100)) or is_roster(path))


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
        texts = _sources_of(new, files)
    return needed


def _sources_of(names: Iterable[str], files: Files) -> list[str]:
    return [loaded(files[name]).data.decode(errors="replace") for name in names if name.endswith(".py")]


def _withhold(assignment: Assignment, suite: Suite, own: Collection[str]) -> Assignment:
    """Withholds what looks like a solution and, if there is a solution, the modules that no visible code needs."""
    config, files, policy = assignment.config, assignment.files, assignment.config.policy
    public = assignment.public_files
    tests, visible = list(suite.test_files.values()), list(suite.visible_test_files.values())
    for name, template in suite.templates.items():
        shown = suite.visible_texts(name, template)
        tests += code_of(template)
        visible += [shown.get(at, cell.source) for at, cell in enumerate(template.cells) if cell.cell_type == "code"]
    cells = [cell for notebook in suite.solutions.values() for cell in notebook.cells]
    solved = [cell.source for cell in cells if cell.cell_type == "code" and not spec_of(cell).is_instructors]
    for_tests, for_visible = _needed_by(tests, public), _needed_by(visible, public)
    withheld = {name for name in public if name in own or _LIKE_A_SOLUTION.search(_OTHER_WORDS.sub("", name))}
    unshared = {name for name in public if not any(covers(place, name) for place in policy.grading.shared)}
    withheld |= {name for name in unshared - for_visible if _is_copy(name, public[name], suite)}
    hidden_files = set()
    if suite.solutions:
        seen = for_visible | _needed_by(solved, public)
        withheld |= {name for name in public.keys() - seen if name.endswith(".py")}
        prose = [cell.source for cell in cells if cell.cell_type != "code"]
        text = "\n".join([*visible, *solved, *prose, *_sources_of(seen, public)])
        for name in seen:  # a path to one file says nothing about the others in its folder
            text = text.replace(name, "")
        hidden_files = {name for name in (unshared & for_tests) - seen if not _may_use(text, name)}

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
    config = config.changed(policy=replace(policy, trusted=trusted, grading=grading), modules=config.modules | modules)
    unused = withheld - (set(needed) - names.keys())  # a run has the modules in its config
    return replace(
        assignment,
        config=config,
        files={name: file for name, file in files.items() if name not in unused},
        withheld=frozenset(withheld),
        hidden_modules=frozenset(module for name, module in names.items() if name not in for_visible),
        hidden_files=frozenset(hidden_files - withheld),
    )


@dataclass(frozen=True)
class Inputs:
    """The paths on the command line, as absolute paths."""

    tests: Path
    submissions: Path
    output: Path
    solution: Path | None = None
    roster: Path | None = None
    column: str | None = None
    scales: bool | None = None  # whether to scale the points to the roster's maximum
    is_single: bool = False  # whether `submissions` is one student's work

    @property
    def private_paths(self) -> list[Path]:
        """The paths that are neither data nor readable for a student's code."""
        return [path for path in (self.submissions, self.output, self.solution, self.roster) if path]


def read_suite(inputs: Inputs) -> Suite:
    path = inputs.tests
    if not path.exists():
        raise SetupError.at(path, None, "there is no such file or folder")
    if path.is_dir():
        paths = _tests_in(path, inputs.private_paths)
    elif path.suffix in (".py", ".ipynb"):
        paths = [path]
    else:
        raise SetupError.at(path, None, "--tests needs a pytest file, a notebook, or a folder that contains either")
    if paths[0].suffix == ".ipynb":
        return read_notebook_suite(paths[0].stem if len(paths) == 1 else path.name, paths)
    require_extra("pytest", "pytest", "a pytest file")
    from ares_kernel.standalone.pytest_suite import read_pytest_suite

    suite = read_pytest_suite(path, paths)
    if path.is_dir() and (others := sorted({*filter(_is_test_module, path.glob("*/**/*.py"))} - {*paths})):
        closed = [*inputs.private_paths, *(each.parent for each in path.glob("*/pyvenv.cfg")), *path.glob(".*")]
        others = [each for each in others if not any(map(each.is_relative_to, closed))]
        suite.warnings += [f"{each} is left out, because its folder has notebooks or a policy" for each in others[:10]]
    return suite


def _is_test_module(path: Path) -> bool:
    return is_pytest_file(path.name) and not path.name.startswith(".") and path.is_file()


def _test_modules(folder: Path, others: Collection[Path]) -> Iterator[Path]:
    """Skips the subfolders that may hold another assignment or students' work, because listing the cases runs code."""
    for path in sorted(folder.iterdir()):
        if _is_test_module(path) and path not in others:
            yield path
        elif path.is_dir() and not path.is_symlink() and may_be_data(path):
            has_policy = any((path / name).exists() for name in POLICY_NAMES)
            if not has_policy and not any(other.is_relative_to(path) for other in others):
                yield from _test_modules(path, others)


def _tests_in(folder: Path, others: Collection[Path]) -> list[Path]:
    files = [path for path in sorted(folder.glob("[!.]*")) if path.is_file() and path not in others]
    modules = list(_test_modules(folder, others))
    notebooks = [path for path in files if path.suffix == ".ipynb" and has_tests(read_notebook(path))]
    if modules and notebooks:
        cause = f"both {modules[0].name} and {notebooks[0].name} contain tests; give one of them to --tests"
        raise SetupError.at(folder, None, cause)
    if not modules and not notebooks:
        raise SetupError.at(folder, None, "it has neither a test_*.py file nor a notebook with test cells")
    return modules or notebooks


def add_solution(suite: Suite, inputs: Inputs) -> None:
    path = inputs.solution or suite.find_solution()
    if path is None:
        return
    if len(suite.templates) > 1:
        raise SetupError("--solution is one notebook, but the tests are in several; put the solutions into those")
    solution = notebook_of([new_code_cell(read_source(path))]) if path.suffix == ".py" else read_notebook(path)
    suite.solutions = dict.fromkeys(suite.templates, solution)
    suite.solution_file = path
    suite.questions = suite.mark_questions(solution)


def own_paths(suite: Suite, inputs: Inputs) -> list[Path]:
    return [*suite.paths, *inputs.private_paths, *filter(None, [suite.solution_file])]


def read_assignment(suite: Suite, inputs: Inputs, policy_file: Path | None, seed: int) -> Assignment:
    own = own_paths(suite, inputs)
    config = _config(suite, policy_file, own)
    if inputs.is_single:
        config = _within_build_time(config, suite)
    # A solution.py is a module like any other, since the tests may compare with it.
    not_data = [path for path in own if path != (inputs.solution or suite.solution_file) or path.suffix != ".py"]
    found = data_files(suite.folder, not_data, config) if suite.data is None else suite.data
    left_out = [path.relative_to(suite.folder).as_posix() for path in own if path.is_relative_to(suite.folder)]
    notebooks = [*suite.templates.values(), *suite.solutions.values()]
    assignment = Assignment(
        config=config,
        templates=suite.templates,
        files=found,
        imports=sorted(suite.imports.union(*map(notebook_preloads, notebooks))),
        seed=seed,
        has_hidden_tests=bool(suite.hidden),
        settings=suite.settings,
        solution_digest=digest(repr([content(solution) for solution in suite.solutions.values()])),
    )
    assignment = _withhold(assignment, suite, left_out)
    config, shared = find_shared(assignment.config, IGNORED, {*NEVER_COPIED, *left_out, *assignment.withheld})
    sealed = {name: _seal(suite, name, config) for name in suite.templates}
    files = {name: file for name, file in assignment.files.items() if name not in shared and name not in NEVER_COPIED}
    return replace(assignment, config=config.changed(seal=make_seal(sealed, {})), files=files, shared=shared)


def _config(suite: Suite, policy_file: Path | None, own: list[Path]) -> SandboxConfig:
    policy_file = find_policy(suite.folder, policy_file)
    config = grading_config(suite.folder, policy_file, str(suite.folder), map(os.path.realpath, own))
    if config.policy_file is None:
        suite.warnings.append(
            f"there is no ares.yaml in {suite.folder}, so students may use only the standard library and no files;"
            " `ares init` writes a starter policy"
        )
    allow = replace(config.policy.allow, imports=(*config.policy.allow.imports, *suite.permitted))
    return config.changed(policy=replace(config.policy, allow=allow)).for_grading(test_files=suite.test_files)


def _within_build_time(config: SandboxConfig, suite: Suite) -> SandboxConfig:
    """Platforms end a build after as little as two minutes, so endless loops must leave time for the results."""
    limits = config.policy.limits
    if config.policy_file and ("limits", "notebook_timeout") in read_policy(Path(config.policy_file)).keys:
        return config
    timeout = min(limits.timeout, max(_MIN_SECONDS, _BUILD_SECONDS // (len(suite.columns) + 1)))
    limits = replace(limits, timeout=timeout, notebook_timeout=_BUILD_SECONDS)
    return config.changed(policy=replace(config.policy, limits=limits))


def _seal(suite: Suite, name: str, config: SandboxConfig) -> SealedNotebook:
    released = new_notebook(cells=[cell for cell in suite.templates[name].cells if names_used_by_case(cell) is None])
    cells = suite.combine(name, suite.solutions.get(name, released)).cells
    solved = solution_of(cells)
    both = {part: tuple(sorted({*names, *getattr(suite.expected, part)})) for part, names in vars(solved).items()}
    return replace(seal_notebook(cells, config.policy, f"{name}.ipynb"), solution=Solution(**both))
