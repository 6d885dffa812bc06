"""Reads an autograder zip, or its unpacked folder, into a suite. Nothing in it runs, apart from the test files."""

import ast
import builtins
import contextlib
import doctest
import inspect
import re
import tempfile
import zipfile
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path, PurePosixPath

from otter.test_files import TestFile
from otter.test_files.ok_test import OKTestFile

from ares_kernel.assignment.scopes import global_reads
from ares_kernel.assignment.seal import Solution
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.grading.files import Files, loaded, packed, regular_files
from ares_kernel.grading.preloading import preloads_of
from ares_kernel.grading.submission.archives import DAMAGE
from ares_kernel.otter import CONFIG_NAME
from ares_kernel.otter.config import HONOURED, read_config
from ares_kernel.otter.suite import RUNNERS, OtterSuite
from ares_kernel.policy.discovery import POLICY_NAMES
from ares_kernel.report.marks import Column
from ares_kernel.runners.otter_test import LIBRARIES, load_test
from ares_kernel.standalone.hidden_code import without_hidden_code
from ares_kernel.standalone.suite import IGNORED, generated_test, notebook_of
from ares_kernel.util.errors import SetupError

_TEST_FILE = re.compile(r"tests/[^/.][^/]*\.py")


def read_autograder(path: Path) -> OtterSuite:
    files = _files_of(path)
    if CONFIG_NAME not in files:
        raise SetupError.at(path, None, f"it has no {CONFIG_NAME}, so it is not an autograder zip of Otter")
    config, warnings = read_config(loaded(files[CONFIG_NAME]).data, f"{path.name}/{CONFIG_NAME}")
    sources, tests = _read_tests(path, files)
    name = _name_of(path, config.assignment_name)
    trees = {file: list(_code_of(test, sources[file])) for file, test in tests.items()}
    used = {file: _used_names(test, trees[file]) for file, test in tests.items()}
    cells = [generated_test(test.name, test.possible, file, used[file]) for file, test in tests.items()]
    expected = sorted(set().union(*used.values()) - vars(builtins).keys())
    has_own_policy = any((path / policy).is_file() for policy in POLICY_NAMES)
    return OtterSuite(
        name=name,
        folder=path if has_own_policy else path.parent,
        paths=[path],
        templates={name: notebook_of(cells)},
        hidden={Column(name, test.name, test.possible) for test in tests.values() if not test.all_public},
        test_files=sources,
        visible_test_files={file: _public_source(test, sources[file]) for file, test in tests.items()},
        expected=Solution(
            names=tuple(name for name in expected if name not in LIBRARIES),
            classes=tuple(name for name in expected if name[0].isupper()),
            imports=tuple(f"{library}:" for library in LIBRARIES.values()),
        ),
        imports={*RUNNERS, *preloads_of(tree for each in trees.values() for tree in each)},
        data={file.removeprefix("files/"): content for file, content in files.items() if file.startswith("files/")},
        permitted=("otter",),
        settings=repr([getattr(config, key) for key in HONOURED]),
        warnings=warnings,
        config=config,
    )


def _files_of(path: Path) -> Files:
    if path.is_dir():
        return dict(regular_files(path, IGNORED)[0])
    with tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(folder)
        except DAMAGE as error:
            raise SetupError.at(path, None, f"it is damaged, or is not a zip file ({error!s:.80})") from None
        return packed(regular_files(Path(folder), IGNORED)[0])


def _read_tests(path: Path, files: Files) -> tuple[dict[str, str], dict[str, TestFile]]:
    sources, tests = {}, {}
    for file in sorted(filter(_TEST_FILE.fullmatch, files.keys() - {"tests/__init__.py"})):
        try:
            sources[file] = decode_source(loaded(files[file]).data)
            tests[file] = load_test(file, sources[file])
        except Exception as error:
            raise SetupError(f"{path.name}/{file}: Otter cannot load it: {type(error).__name__}: {error}") from None
        if sum(other.name == tests[file].name for other in tests.values()) > 1:
            raise SetupError(f"{path.name}/{file}: another test file has the name {tests[file].name!r} too")
    if not tests:
        raise SetupError.at(path, None, "it has no test files in tests/")
    return sources, tests


def _name_of(path: Path, assignment_name: str | None) -> str:
    """`otter assign` calls the zip file NOTEBOOK-autograder_TIME.zip."""
    stem = PurePosixPath(path.name).stem.partition("autograder")[0].strip("-_ ")
    return stem or re.sub(r"[^\w -]", "_", assignment_name or "") or "notebook"


def _code_of(test: TestFile, source: str) -> Iterator[ast.Module]:
    if not isinstance(test, OKTestFile):
        yield ast.parse(source)
        return
    for case in test.test_cases:
        with contextlib.suppress(ValueError):  # a malformed doctest fails when it runs
            yield parse_cell("".join(example.source for example in doctest.DocTestParser().get_examples(case.body)))


def _used_names(test: TestFile, trees: list[ast.Module]) -> set[str]:
    if isinstance(test, OKTestFile):
        return {name for tree in trees for name in global_reads(tree)}
    names = {name for case in test.test_cases for name in inspect.signature(case.body.test_func).parameters}
    if "env" in names:
        texts = (node.value for node in ast.walk(trees[0]) if isinstance(node, ast.Constant))
        names |= {text for text in texts if isinstance(text, str) and text.isidentifier()}
    return names - {"env"}


def _public_source(test: TestFile, source: str) -> str:
    """The points of this version do not count, and the file's own might not fit the remaining cases."""
    if test.all_public:
        return source
    if not isinstance(test, OKTestFile):
        places: dict[bool, list[tuple[str, int]]] = {True: [], False: []}
        for case in test.test_cases:
            places[bool(case.hidden)].append(("", inspect.unwrap(case.body.test_func).__code__.co_firstlineno))
        return without_hidden_code({"": source}, places[True], places[False])[""] + "\npoints = None\n"
    cases = [{**vars(case), "code": case.body} for case in test.test_cases if not case.hidden]
    return f"OK_FORMAT = True\ntest = { {'name': test.name, 'suites': [{'cases': cases}]}!r}\n"
