"""Splits a course's preprocessors into those before and after the sandboxed run. None may run a notebook itself."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from unittest.mock import patch

from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.util import run_hook
from nbconvert.exporters.exporter import ResourcesDict
from nbformat import NotebookNode
from nbgrader.converters import Autograde
from nbgrader.preprocessors import CheckCellMetadata, Execute, OverwriteCells
from traitlets.utils.importstring import import_item

from ares_kernel.hosts.nbgrader import Preprocessor, kernels_refused
from ares_kernel.nbgrader.executor import configured_executor, no_effect, refusals_of, warnings_of
from ares_kernel.nbgrader.gradebook.preprocessors import is_stock
from ares_kernel.supervisor.notebook_run import RunOptions
from ares_kernel.util.errors import SetupError

_NO_EXECUTE = (
    "--no-execute (Execute.enabled = False) is not supported: Ares scores only what it has run, since a student can"
    " edit the outputs that a notebook has saved; grade without it"
)
_NO_EXECUTOR = (
    "Autograde.autograde_preprocessors has no Execute: Ares scores only what it has run, and a step that runs notebooks"
    " by itself would do so with no sandbox; put Execute into the list, where the notebook is to run"
)


@dataclass(frozen=True)
class Steps:
    """The course's preprocessors, on either side of the run. They run in the grader's main process."""

    sanitizing: list[object]  # these see the submitted folder
    before: list[object]  # and these a copy, which the run starts from
    options: RunOptions
    after: list[object]
    warnings: list[str]  # about settings that Ares overrides
    has_own_init_assignment: bool  # the course's converter extends that method

    @property
    def is_stock_scoring(self) -> bool:
        """Whether no code of the course runs while a submission is scored."""
        return all(map(is_stock, self.after)) and not self.has_own_init_assignment


def steps_of(converter: Autograde) -> Steps:
    """Raises SetupError for settings that is not supported."""
    sanitizing = _imported(converter.sanitize_preprocessors)
    steps = sanitizing + _imported(converter.autograde_preprocessors)
    executors = {i: configured_executor(step, converter.exporter) for i, step in enumerate(steps) if _is_executor(step)}
    if not executors:
        raise SetupError(_NO_EXECUTOR)
    # nbconvert's own class is off by default, which is not what a course means by listing it.
    executors = {i: each for i, each in executors.items() if each.enabled or not isinstance(each, Execute)}
    if not executors:
        raise SetupError(_NO_EXECUTE)
    if refusals := [refusal for each in executors.values() for refusal in refusals_of(each)]:
        raise SetupError("\n".join(dict.fromkeys(refusals)))
    run_at = min((index for index in executors if index >= len(sanitizing)), default=min(executors))
    executor = executors[run_at]
    warnings = [*warnings_of(executor), *_rebuilding_warnings(converter, steps)]
    if len(executors) > 1:
        warnings.append(no_effect("a second executor among the preprocessors", "each notebook runs once"))
    first_at = min(len(sanitizing), run_at)
    needless = _needless(steps)

    def needed(part: list[object]) -> list[object]:
        return [step for step in part if step not in needless and not _is_executor(step)]

    return Steps(
        sanitizing=needed(steps[:first_at]),
        before=[*needed(steps[first_at:run_at]), *_as_steps(executor.on_notebook_start)],
        options=RunOptions(executor.skip_cells_with_tag, executor.record_timing),
        after=[*_as_steps(executor.on_notebook_complete), *needed(steps[run_at:])],
        warnings=warnings,
        has_own_init_assignment=_has_own_init_assignment(converter),
    )


def _has_own_init_assignment(converter: Autograde) -> bool:
    methods = [vars(each).get("init_assignment") for each in type(converter).__mro__ if issubclass(each, Autograde)]
    return not all(map(is_stock, filter(None, methods)))


def _needless(steps: list[object]) -> list[object]:
    needless: list[object] = [OverwriteCells]  # the notebook is rebuilt
    # The metadata is the instructor's, and was checked once. Only a course's own steps can have changed it since.
    if all(map(is_stock, steps)):
        needless.append(CheckCellMetadata)
    return needless


def _rebuilding_warnings(converter: Autograde, steps: list[object]) -> Iterator[str]:
    if OverwriteCells not in steps:
        return
    own = OverwriteCells(parent=converter.exporter)
    stock = OverwriteCells()
    for setting in ("enabled", "missing_cell_notification"):
        if getattr(own, setting) != getattr(stock, setting):
            yield no_effect(f"OverwriteCells.{setting}", "the notebook is always rebuilt from your locked cells")


def _as_steps(hook: Callable[..., object] | None) -> list[Preprocessor]:
    """Turns one of nbclient's notebook hooks, which may be a coroutine, into a preprocessor."""

    def step(notebook: NotebookNode, resources: ResourcesDict) -> tuple[NotebookNode, ResourcesDict]:
        run_sync(run_hook)(hook, notebook=notebook)
        return notebook, resources

    return [step] if hook else []


def _imported(steps: list[object]) -> list[object]:
    return [import_item(step) if isinstance(step, str) else step for step in steps]


def _is_executor(step: object) -> bool:
    """nbgrader's Execute, nbconvert's ExecutePreprocessor, or any other that is built on nbclient."""
    return issubclass(step if isinstance(step, type) else type(step), NotebookClient)


def autograding() -> AbstractContextManager[object]:
    """Sets NBGRADER_EXECUTION. nbgrader's own `setenv` would leave it set in the server after an error."""
    context: AbstractContextManager[object] = patch.dict(os.environ, NBGRADER_EXECUTION="autograde")
    return context


def no_other_kernels() -> AbstractContextManager[None]:
    """Refuses kernels that a course's step starts in some unforeseen way. Ares's kernels are not affected."""
    return kernels_refused(
        lambda: SetupError(
            "a preprocessor or hook of the course starts a kernel, which would run students' code with no sandbox;"
            " remove it from nbgrader_config.py"
        )
    )
