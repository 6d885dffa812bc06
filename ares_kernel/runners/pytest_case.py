"""Runs the cases of pytest files that exist only in memory, one for each generated test cell.

Nothing is read from the working folder, so a student's conftest.py, plug-in or configuration has no effect.
"""

import ast
import contextlib
import functools
import io
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from types import ModuleType, TracebackType

import pytest
from IPython.core.getipython import get_ipython

from ares_kernel.hosts import ipython
from ares_kernel.hosts import pytest as host
from ares_kernel.rules import host as rules_host
from ares_kernel.runners.student_names import MissingName, StudentNotebook
from ares_kernel.trust.attribution import TrustedTop, cache_source, module_of
from ares_kernel.violations import wording
from ares_kernel.violations.errors import error_for

CONFTEST = "conftest.py"
# These plug-ins write files or replace hooks of the whole process.
_DISABLED = ("cacheprovider", "faulthandler", "unraisableexception", "threadexception", "junitxml", "pastebin")
_OPTIONS = (
    *("-c", os.devnull, "--noconftest", "--disable-plugin-autoload", "--strict-markers"),
    *("--capture=no", "--assert=plain", "--tb=no", "--color=no", "-qq"),
    *(f"-pno:{name}" for name in _DISABLED),
)


class _Plugin:
    """Adds the `notebook` fixture and the markers, and keeps the errors of the running case."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []

    @pytest.fixture(scope="session")
    def notebook(self) -> StudentNotebook:
        return StudentNotebook()

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "points(n): the points of each case of this test; the default is 1")
        config.addinivalue_line("markers", "hidden: keeps this test's text and details out of the student's files")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "teardown":  # pytest counts the case as passed, and reports this error separately
            return report
        if call.excinfo:
            self.errors.append(call.excinfo.value)
        elif not report.passed:
            self.errors.append(AssertionError(str(report.longrepr)))
        return report


class PytestSession:
    """`cases` has the items of each test function, by the function's node id."""

    def __init__(
        self,
        files: Mapping[str, str],
        may_ignore: bool = False,
        rewrite: Callable[[str, ast.Module], object] | None = None,
    ) -> None:
        """`files` has the sources by relative path. `may_ignore` applies settings such as `collect_ignore`."""
        self.loaded: list[str] = []
        self._files = files
        self._may_ignore = may_ignore
        self._rewrite = rewrite
        self._folder = Path.cwd()
        self._plugin = _Plugin()
        with contextlib.redirect_stdout(io.StringIO()):  # pytest's own report goes there
            self._config = host.parse_options([*_OPTIONS, f"--rootdir={self._folder}"], [self._plugin])
            conftests = self._add_conftest(Path(), [])
            self._session = host.start_session(self._config)
        self.items = list(self._items_below(self._session, Path(), conftests))
        self.cases: dict[str, list[pytest.Item]] = defaultdict(list)
        for item in self.items:
            self.cases[function_id(item)].append(item)
        self._config.hook.pytest_collection_modifyitems(session=self._session, config=self._config, items=self.items)
        self._next = dict(zip(self.items, self.items[1:], strict=False))

    def _add_conftest(self, folder: Path, conftests: list[ModuleType]) -> list[ModuleType]:
        if (name := (folder / CONFTEST).as_posix()) in self._files:
            conftests = [*conftests, self._load(name)]
            host.add_conftest(self._config, conftests[-1])
        host.apply_conftests(self._config, self._folder / folder, conftests)
        return conftests

    def _items_below(
        self, parent: pytest.Collector, folder: Path, conftests: list[ModuleType]
    ) -> Iterator[pytest.Item]:
        inside = (path.relative_to(folder) for path in map(Path, self._files) if path.is_relative_to(folder))
        for entry in sorted({path.parts[0] for path in inside} - {CONFTEST}):
            name = folder / entry
            path = self._folder / name
            if self._may_ignore and parent.ihook.pytest_ignore_collect(collection_path=path, config=self._config):
                continue
            if name.as_posix() in self._files:
                host.apply_conftests(self._config, path, conftests)
                yield from _items_in(host.module_node(parent, path, functools.partial(self._load, name.as_posix())))
            else:
                sys.path.append(str(path))  # a test may import a module that lies beside it
                inner = self._add_conftest(name, conftests)
                yield from self._items_below(host.folder_node(parent, path), name, inner)

    def _load(self, name: str) -> ModuleType:
        self.loaded.append(name)
        source = self._files[name]
        cache_source(source, name)
        tree = ast.parse(source, name)
        if self._rewrite:
            self._rewrite(name, tree)
        host.explain_asserts(tree, source, name, self._config)
        code = compile(tree, name, "exec", dont_inherit=True)
        dotted = name.removesuffix(".py").replace("/", ".")
        module = sys.modules[dotted] = ModuleType(dotted)
        module.__file__ = str(self._folder / name)
        with TrustedTop(code, None):
            exec(code, vars(module))
        return module

    def run(self, item: pytest.Item) -> BaseException | None:
        """Returns the error that failed the case. A case that is skipped while it runs has not passed either."""
        errors = self._plugin.errors = list[BaseException]()
        self.tear_down_for(item)
        # The cell shows the error itself, and pytest's report would parse the source of every frame.
        vars(item)["repr_failure"] = lambda excinfo: ""
        item.ihook.pytest_runtest_protocol(item=item, nextitem=self._next.get(item))
        return _as_ordinary_error(errors[0]) if errors else None

    def tear_down_for(self, item: pytest.Item | None) -> None:
        with contextlib.suppress(Exception):  # the error belongs to a case that has already been scored
            host.tear_down_for(self._session, item)


def function_id(item: pytest.Item) -> str:
    """Returns the node id without the parameters, whose text may differ from one process to the next."""
    path, _, names = item.nodeid.partition("::")
    return f"{path}::{names.partition('[')[0]}"


def _items_in(collector: pytest.Collector) -> Iterator[pytest.Item]:
    for child in collector.collect():
        if isinstance(child, pytest.Item):
            yield child
        else:
            yield from _items_in(child)


def _as_ordinary_error(error: BaseException) -> BaseException:
    if isinstance(error, MissingName):
        return error.as_name_error()
    if isinstance(error, pytest.skip.Exception):
        return AssertionError(f"the test was skipped: {error}").with_traceback(error.__traceback__)
    if isinstance(error, pytest.fail.Exception):
        return AssertionError(str(error)).with_traceback(error.__traceback__)
    return error


# The functions that the generated cells call.

_MACHINERY = ("_pytest.", "pluggy.", "unittest.case", "ares_kernel.")

_session: PytestSession | None = None
_was_cut_off = False


def prepare() -> None:
    """Lets a patch of `builtins.open` reach the student's functions, as it would in a module."""
    global _session
    _session = None  # `%ares test` can run again, and fixtures must not keep the earlier answers
    if shell := get_ipython():
        ipython.remove_own_open(shell)


def run_case(function: str, number: int) -> None:
    """Raises the error that fails the case. All cases share one session, as they do in pytest."""
    global _session, _was_cut_off
    assert rules_host.current
    if _session and _was_cut_off:  # a timeout may have stopped pytest anywhere
        stale, _session = _session, None
        stale.tear_down_for(None)
    _was_cut_off = True
    _session = _session or PytestSession(rules_host.current.test_files)
    cases = _session.cases[function]
    if number >= len(cases):
        raise error_for(wording.missing_test(function))
    with ipython.outside_event_loop():
        error = _session.run(cases[number])
    _was_cut_off = not isinstance(error, Exception | None)
    if error:
        raise error.with_traceback(_without_machinery(error.__traceback__))


def _without_machinery(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry:
        if not module_of(entry.tb_frame).startswith(_MACHINERY):
            entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept
