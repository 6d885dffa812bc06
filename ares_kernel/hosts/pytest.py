"""The private names of pytest that Ares uses. They let it run the cases of one session in separate cells."""

import ast
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

import pytest
from _pytest.assertion.rewrite import rewrite_asserts
from _pytest.config import _prepareconfig
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks


def parse_options(arguments: Sequence[str], plugins: Sequence[object]) -> pytest.Config:
    return _prepareconfig(list(arguments), list(plugins))


def start_session(config: pytest.Config) -> pytest.Session:
    session = pytest.Session.from_config(config)
    config._do_configure()
    config.hook.pytest_sessionstart(session=session)
    return session


def explain_asserts(tree: ast.Module, source: str, path: str, config: pytest.Config) -> None:
    rewrite_asserts(tree, source.encode(), path, config)


def add_conftest(config: pytest.Config, module: ModuleType) -> None:
    config.pluginmanager._conftest_plugins.add(module)
    config.pluginmanager.register(module, module.__file__)


def apply_conftests(config: pytest.Config, path: Path, conftests: list[ModuleType]) -> None:
    """Says which of the conftest.py files apply to a path that need not exist."""
    config.pluginmanager._dirpath2confmods[path] = conftests


def folder_node(parent: pytest.Collector, path: Path) -> pytest.Directory:
    """Returns the collector to which the fixtures of that folder's conftest.py belong."""

    class Folder(pytest.Directory):
        def collect(self) -> list[pytest.Item]:
            return []

    folder = Folder.from_parent(parent, path=path)
    folder.ihook.pytest_make_collect_report(collector=folder)
    return folder


def module_node(parent: pytest.Collector, path: Path, load: Callable[[], ModuleType]) -> pytest.Module:
    """Returns a collector for a module that `load` creates, so that no file has to exist at `path`."""

    class LoadedModule(pytest.Module):
        def _getobj(self) -> ModuleType:
            return load()

    return LoadedModule.from_parent(parent, path=path)


def tear_down_for(session: pytest.Session, item: pytest.Item | None) -> None:
    """Ends the fixtures that `item` does not share with the cases before it."""
    session._setupstate.teardown_exact(item)


def is_switched_off(item: pytest.Item) -> bool:
    """Whether a skip, skipif or xfail marker applies, or unittest's decorator for the same."""
    owners = (getattr(item, "cls", None), getattr(item, "function", None))
    flags = (
        getattr(owner, f"__unittest_{flag}__", False) for owner in owners for flag in ("skip", "expecting_failure")
    )
    return bool(any(flags) or evaluate_skip_marks(item) or evaluate_xfail_marks(item))


def unknown_fixtures(item: pytest.Function) -> set[str]:
    return set(item.fixturenames) - item._fixtureinfo.name2fixturedefs.keys() - {"request"}
