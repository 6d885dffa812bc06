"""Reads an autograder zip, or its unpacked folder, into a suite. Nothing in it runs, apart from the test files."""

import ast
import builtins
import contextlib
import doctest
import inspect
import json
import re
import tempfile
import zipfile
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path, PurePosixPath

from otter.run import AutograderConfig
from otter.test_files import TestFile
from otter.test_files.ok_test import OKTestFile

from ares_kernel.assignment.scopes import global_reads
from ares_kernel.assignment.seal import Solution
from ares_kernel.assignment.sealing import parse_cell
from ares_kernel.grading.assignment import preloads_of
from ares_kernel.grading.files import Files, loaded, packed, regular_files
from ares_kernel.grading.submission.archives import reading_zip
from ares_kernel.otter import CONFIG_NAME
from ares_kernel.otter.suite import RUNNERS, OtterSuite
from ares_kernel.policy.discovery import POLICY_NAMES
from ares_kernel.report.rows import Column, TotalRule
from ares_kernel.runners.otter_test import LIBRARIES, load_test
from ares_kernel.standalone.hidden_code import without_hidden_code
from ares_kernel.standalone.suite import IGNORED, generated_test, notebook_of
from ares_kernel.util.errors import SetupError

_TEST_FILE = re.compile(r"tests/[^/.][^/]*\.py")

# Each key of otter_config.json is honoured, refused or ignored with a warning.
HONOURED = (
    *("assignment_name", "force_public_test_summary", "points_possible", "score_threshold", "seed", "seed_variable"),
    *("show_all_public", "show_hidden", "show_stdout", "zips"),
)
REFUSED = {
    "grade_from_log": "Ares does not grade from a log, because it would have to unpickle a student's file",
    "lang": "Ares runs Python only",
    "plugins": "Ares does not run Otter's plug-ins, which may change the points",
}
_OF_OTTER_4 = {"channel_priority_strict"}  # a setting for conda that later versions do not know
_NO_PDF = "Ares makes no PDF and uploads nothing"
WITHOUT_EFFECT = {
    **dict.fromkeys(("pdf", "token", "course_id", "assignment_id", "filtering", "pagebreaks", "pdf_via_html"), _NO_PDF),
    **dict.fromkeys(("warn_missing_pdf", "submit_blank_pdf_on_export_failure", "use_submission_pdf"), _NO_PDF),
    **dict.fromkeys(("logo", "print_summary", "print_score", "log_level"), "Ares prints its own summary"),
    **dict.fromkeys(("autograder_dir", "miniconda_path"), "Ares grades in the environment that it is installed in"),
    "debug": "Ares always goes on after an error in a cell",
    "serialized_variables": "Ares does not grade from a log",
}


def read_config(data: bytes, place: str) -> tuple[AutograderConfig, list[str]]:
    """Also returns the warnings. They never quote a value, because `token` is a secret."""
    try:
        given = json.loads(data)
        if unknown := given.keys() - {*HONOURED, *REFUSED, *WITHOUT_EFFECT, *_OF_OTTER_4}:
            raise SetupError(f"{place}: Ares does not know the key {min(unknown)}, which could change the points")
        config = AutograderConfig({key: given[key] for key in given.keys() - _OF_OTTER_4})
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"{place}: it is not a valid configuration of Otter ({error})") from None
    default = AutograderConfig()
    ignored: dict[str, list[str]] = {}
    for key in (key for key in given if key not in _OF_OTTER_4 and getattr(config, key) != getattr(default, key)):
        if key in REFUSED:
            raise SetupError(f"{place}: the setting {key} is not supported: {REFUSED[key]}")
        if key in WITHOUT_EFFECT:
            ignored.setdefault(WITHOUT_EFFECT[key], []).append(key)
    for key in ("points_possible", "score_threshold", "seed"):
        if type(getattr(config, key)) not in (int, type(None), int if key == "seed" else float):
            raise SetupError(f"{place}: {key} must be a{'n integer' if key == 'seed' else ' number'}")
    if config.seed_variable is not None and not str(config.seed_variable).isidentifier():
        raise SetupError(f"{place}: seed_variable must be the name of a variable")
    return config, [f"{place}: {why}, so it ignores {', '.join(keys)}" for why, keys in ignored.items()]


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
        total=TotalRule(config.points_possible, config.score_threshold),
        warnings=warnings,
        config=config,
    )


def _files_of(path: Path) -> Files:
    if path.is_dir():
        return dict(regular_files(path, IGNORED)[0])
    with tempfile.TemporaryDirectory() as folder:
        with reading_zip(path), zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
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
        return without_hidden_code({"": source}, places[True], places[False], {})[""] + "\npoints = None\n"
    cases = [{**vars(case), "code": case.body} for case in test.test_cases if not case.hidden]
    return f"OK_FORMAT = True\ntest = { {'name': test.name, 'suites': [{'cases': cases}]}!r}\n"
