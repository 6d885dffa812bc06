"""Reads an assignment from source/ and from the gradebook: its policy, files, notebooks and hidden tests."""

import copy
from logging import Logger
from pathlib import Path

from nbconvert.exporters import NotebookExporter
from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.api import Gradebook, MissingEntry, Notebook
from nbgrader.apps.baseapp import NbGrader
from nbgrader.converters import Autograde, GenerateAssignment
from nbgrader.converters.base import BaseConverter
from nbgrader.preprocessors import ClearHiddenTests, InstantiateTests, SaveCells

from ares_kernel.assignment.cells import cell_id, is_answer, spec_of
from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.seal import digest
from ares_kernel.assignment.sealing import is_marked, make_seal, seal_notebook
from ares_kernel.grading.assignment import NEVER_COPIED, Assignment, grading_config, notebook_preloads, stored_seed
from ares_kernel.grading.backups import remove
from ares_kernel.grading.files import Files, find_shared, regular_files
from ares_kernel.grading.options import GradingOptions
from ares_kernel.grading.records import Records
from ares_kernel.grading.submission.recognition import RELEASED_STUB, content
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.settings import Ares, course_places, source_folder
from ares_kernel.policy.discovery import find_policy, nearest_policy
from ares_kernel.policy.model import Policy
from ares_kernel.util.errors import SetupError

_REGENERATE = "run `nbgrader generate_assignment --force` first"


def remove_hidden_tests(notebook: NotebookNode, converter: BaseConverter) -> list[int]:
    """Uses the course's own delimiters. Returns the indexes of the cells that had some."""
    clearer = ClearHiddenTests(parent=converter)
    indexes = []
    for index, cell in enumerate(notebook.cells):
        is_instructors = is_marked(cell) or (utils.is_locked(cell) and not utils.is_solution(cell))
        if is_instructors and host.remove_hidden_test_region(clearer, cell):
            indexes.append(index)
    return indexes


def feedback_notebook(bare: NotebookNode, second_run: NotebookNode | None) -> NotebookNode:
    """`bare` is a graded notebook whose hidden tests were removed. Any of its outputs could still reveal them.

    Returns the run without hidden tests if it has the same cells, and otherwise `bare` with its outputs cleared.
    """
    if second_run and [cell.source for cell in second_run.cells] == [cell.source for cell in bare.cells]:
        return second_run
    bare.metadata.pop("widgets", None)
    for cell in bare.cells:
        if cell.cell_type == "code":
            cell.outputs = []
    return bare


def visible_texts(notebook: NotebookNode, converter: BaseConverter) -> dict[int, str]:
    """Maps the index of each cell with hidden tests to its text without them."""
    cleared = copy.deepcopy(notebook)
    return {index: cleared.cells[index].source for index in remove_hidden_tests(cleared, converter)}


def source_policy(source: Path, log: Logger) -> Path | None:
    """Finds the assignment's policy. The course's own takes precedence over one that a hub has pinned."""
    own = nearest_policy(source)
    pinned = find_policy(source)
    if own and pinned and own.resolve() != pinned.resolve():
        log.warning("ARES_POLICY names %s, but the course's own policy wins: %s", pinned, own)
    return own or pinned


def source_config(source: Path, owner: BaseConverter | NbGrader, policy_file: Path | None = None) -> SandboxConfig:
    """Returns the assignment's config, in which the course's own files and folders are protected."""
    policy_file = policy_file or source_policy(source, owner.log)
    return grading_config(source, policy_file, owner.coursedir.root, course_places(owner))


def remove_private(folder: Path, policy: Policy) -> None:
    for name in policy.grading.private:
        remove(folder / name)


def read_source(converter: Autograde, book: Gradebook, assignment: str, options: GradingOptions) -> Assignment:
    course = converter.coursedir
    source = source_folder(course, assignment)
    try:
        stored = book.find_assignment(assignment).notebooks
    except MissingEntry:
        raise SetupError(f"the gradebook has no assignment {assignment!r}; {_REGENERATE}") from None
    config = source_config(source, converter, options.policy)
    generator = GenerateAssignment(coursedir=course, parent=converter.parent, config=converter.config)
    templates = {}
    sealed = {}
    imports: set[str] = set()
    solutions = []
    for entry in sorted(stored, key=lambda entry: entry.name):
        path = source / f"{entry.name}.ipynb"
        notebook = read_notebook(path)
        language = notebook.metadata.get("kernelspec", {}).get("language", "python")
        if language.lower() != "python":
            raise SetupError.at(path, None, f"Ares runs Python only, and this notebook is in {language}")
        sealed[entry.name] = seal_notebook(notebook.cells, config.policy, str(path))
        imports |= notebook_preloads(notebook)
        solutions.append(content(notebook))
        templates[entry.name] = _as_generated(notebook, generator, entry, path)
        _match_gradebook(templates[entry.name], generator, entry, path)
    files = _files(source, course.ignore, config.policy)
    students_own = [Path(name).as_posix() for name in converter.exclude_overwriting.get(assignment, [])]
    left_out = {*students_own, *NEVER_COPIED}
    config, shared = find_shared(config, course.ignore, left_out)
    seed = Ares(parent=converter).seed
    return Assignment(
        config=config.changed(seal=make_seal(sealed, {})),
        templates=templates,
        files={name: path for name, path in files.items() if name not in left_out and name not in shared},
        imports=sorted(imports),
        seed=stored_seed(Records(course.root, assignment).folder, keep=not options.is_dry) if seed is None else seed,
        shared=shared,
        place=str(host.output_folder(converter, assignment, "student")),
        solution_digest=digest(repr(solutions)),
        has_hidden_tests=any(visible_texts(template, converter) for template in templates.values()),
        policy_files={name: files[name] for name in NEVER_COPIED if name in files and name not in students_own},
    )


def _files(source: Path, ignore: list[str], policy: Policy) -> Files:
    paths = map(Path, utils.find_all_files(str(source), [*ignore, "*.ipynb"]))
    files: Files = {path.relative_to(source).as_posix(): path for path in paths}
    for name in policy.grading.private:  # the grader gets these whole, whatever the course ignores
        if (source / name).is_dir():
            files |= {f"{name}/{inner}": path for inner, path in regular_files(source / name)[0].items()}
        elif (source / name).is_file():
            files[name] = source / name
    return files


def _as_generated(notebook: NotebookNode, generator: GenerateAssignment, stored: Notebook, path: Path) -> NotebookNode:
    """Applies the steps of `generate_assignment` again, so that a test that was corrected later takes effect."""
    resources = ResourcesDict()
    resources["metadata"] = {"path": str(path.parent)}
    resources["nbgrader"] = {
        "student": ".",
        "assignment": stored.assignment.name,
        "notebook": stored.name,
        "db_url": generator.coursedir.db_url,
    }
    exporter = NotebookExporter(parent=generator, config=generator.config)
    host.set_preprocessors(exporter, generator.preprocessors)
    for step in host.preprocessors_of(exporter):
        if isinstance(step, SaveCells):
            break
        if not isinstance(step, InstantiateTests):  # which would run the solution; the gradebook has its result
            try:
                notebook, resources = step(notebook, resources)
            except Exception as error:
                raise SetupError.at(path, None, f"nbgrader cannot prepare it: {error}") from None
    return notebook


def _match_gradebook(notebook: NotebookNode, generator: GenerateAssignment, stored: Notebook, path: Path) -> None:
    """Fills in what was fixed at release: the points, the tests that AUTOTEST made, and the stubs' checksums."""
    directive = InstantiateTests(parent=generator).autotest_delimiter
    cells = {name: cell for cell in notebook.cells if (name := cell_id(cell)) is not None}
    points = {cell.name: cell.max_score for cell in [*stored.grade_cells, *stored.task_cells]}
    scored = {name for name, cell in cells.items() if is_answer(cell) or spec_of(cell).points is not None}
    if changed := scored ^ {*points, *(cell.name for cell in stored.solution_cells)}:
        raise SetupError.at(
            path, None, f"the cell {min(changed)!r} was added or removed after the release; {_REGENERATE}"
        )
    for saved in (saved for saved in stored.source_cells if saved.name in cells):
        cell = cells[saved.name]
        flags = cell.metadata.nbgrader
        comments = [line for line in cell.source.splitlines() if line.lstrip().startswith("#")]
        if saved.locked and any(directive in line for line in comments):
            cell.source = saved.source
        if not saved.locked and saved.source is not None:
            cell.metadata[RELEASED_STUB] = digest(saved.source)
        if saved.name in points:
            flags["points"] = points[saved.name]
        flags["checksum"] = utils.compute_checksum(cell) if saved.locked else saved.checksum  # of the released stub
