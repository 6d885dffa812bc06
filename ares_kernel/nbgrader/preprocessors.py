"""Splits a course's preprocessors into those before and after the sandboxed run. None may run a notebook itself.

Ares replaces nbgrader's Execute. Each setting of that class is honoured, ignored with a warning, or refused.
"""

import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from unittest.mock import patch

from jupyter_client.manager import AsyncKernelManager, KernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.util import run_hook
from nbconvert.exporters.exporter import ResourcesDict
from nbconvert.preprocessors import ExecutePreprocessor
from nbformat import NotebookNode
from nbgrader.converters import Autograde
from nbgrader.preprocessors import CheckCellMetadata, Execute, OverwriteCells
from traitlets.config import Configurable
from traitlets.utils.importstring import import_item

from ares_kernel.hosts.nbgrader import Preprocessor, Processed, kernels_refused
from ares_kernel.nbgrader.gradebook.preprocessors import is_stock
from ares_kernel.nbgrader.server_extension import KERNEL
from ares_kernel.supervisor.notebook_run import RunOptions
from ares_kernel.util.errors import SetupError

_OWN_STEP = "move that code into a separate preprocessor, before or after Execute in autograde_preprocessors"
_NO_HOOKS = f"Ares does not run a course's hooks during execution; {_OWN_STEP}"
_LIMITS = "the policy's limits.timeout stops a cell, and grading continues"

# The refused settings, each with its reason. Their default values are accepted.
_REFUSED = {
    "force_raise_errors": "an error fails only the tests that depend on it, not the submission; remove the setting",
    "on_cell_start": _NO_HOOKS,
    "on_cell_execute": _NO_HOOKS,
    "on_cell_complete": _NO_HOOKS,
    "on_cell_executed": _NO_HOOKS,
    "on_cell_error": _NO_HOOKS,
    "on_notebook_error": _NO_HOOKS,
}
_REPLACED = {"timeout_func": _LIMITS, "interrupt_on_timeout": _LIMITS, "error_on_timeout": _LIMITS}

# Kernel arguments that have no effect on a notebook, and arguments that have no effect on points.
_IDLE_ARGUMENT = re.compile(
    r"--(History\w+\.|(\w+\.)?log[-_]level|(AresKernel\.)?debug|quiet|(\w+\.)?matplotlib.inline)"
)
_HARMLESS_ARGUMENT = re.compile(r"--(InlineBackend\.|(\w+\.)?(colors|xmode)|no-room|AresKernel\.room)")


def configured_executor(step: object, parent: Configurable) -> ExecutePreprocessor:
    """Returns the executor with its effective settings. It is only inspected, and never run."""
    try:
        executor = step(parent=parent) if isinstance(step, type) else step
        assert isinstance(executor, ExecutePreprocessor), "it is not built on ExecutePreprocessor"
        executor.update_config(executor.config)  # as nbconvert does before each notebook
    except Exception as error:
        name = getattr(step, "__name__", type(step).__name__)
        raise SetupError(f"the preprocessor {name} cannot be set up: {error}; fix nbgrader_config.py") from None
    return executor


def refusals_of(executor: ExecutePreprocessor) -> Iterator[str]:
    """Yields an error for each setting that Ares does not support and that could change grades if it were ignored."""
    name = type(executor).__name__
    if methods := _own_methods(executor):
        yield f"{name} overrides {', '.join(methods)}, which is not supported: {_NO_HOOKS}"
    for setting in _changed(executor, _REFUSED):
        yield f"{name}.{setting} is not supported: {_REFUSED[setting]}"
    if executor.kernel_manager_class not in (AsyncKernelManager, KernelManager):
        yield f"{name}.kernel_manager_class is not supported: Ares starts its own kernels; remove the setting"
    for argument in _arguments(executor):
        if not _HARMLESS_ARGUMENT.match(argument):
            yield (
                f"{name}.extra_arguments is not supported ({argument}): the sandbox takes no options for IPython;"
                " remove it, and do the same in a locked cell at the top of the notebook"
            )


def warnings_of(executor: ExecutePreprocessor) -> Iterator[str]:
    """Yields a warning for each setting that Ares overrides, except the timeout, which is checked per assignment."""
    name = type(executor).__name__
    for setting in _changed(executor, _REPLACED):
        yield no_effect(f"{name}.{setting}", _REPLACED[setting])
    if not executor.allow_errors:
        yield f"{name}.allow_errors is off, which has no effect: grading continues after an error; turn it on"
    kernels = {executor.kernel_name, executor.config.AresCourse.get("kernel_name", "")}
    for kernel in sorted(kernels - {"", KERNEL, "python3"}):
        yield no_effect(f"{name}.kernel_name ({kernel})", "notebooks run in the Python that Ares is installed in")
    for argument in _arguments(executor):
        yield no_effect(f"{name}.extra_arguments ({argument})", "the grader's kernels have no command line")


def no_effect(setting: str, reason: str) -> str:
    return f"{setting} has no effect in grading: {reason}; remove it from nbgrader_config.py"


def _stock_class(executor: ExecutePreprocessor) -> type[ExecutePreprocessor]:
    return Execute if isinstance(executor, Execute) else ExecutePreprocessor


def _changed(executor: ExecutePreprocessor, settings: dict[str, str]) -> list[str]:
    """Returns the settings that differ from their defaults. Execute's `on_cell_executed` is a method, not a setting."""
    stock = _stock_class(executor)()
    return [name for name in settings if stock.has_trait(name) and getattr(executor, name) != getattr(stock, name)]


def _own_methods(executor: ExecutePreprocessor) -> list[str]:
    """Returns the methods that a subclass overrides. The constructor is allowed, since it has already run."""
    stock = _stock_class(executor)
    methods = (name for name, _ in inspect.getmembers(stock, inspect.isfunction) if name != "__init__")
    return [
        name for name in methods if inspect.getattr_static(executor, name) is not inspect.getattr_static(stock, name)
    ]


def _arguments(executor: ExecutePreprocessor) -> list[str]:
    """Returns each kernel option with its value, except for options that have no effect."""
    options = re.split(r" (?=-)", " ".join(map(str, executor.extra_arguments)))
    return [option for option in options if option and not _IDLE_ARGUMENT.match(option)]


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
    """Raises SetupError for settings that are not supported."""
    sanitizing = converter.sanitize_preprocessors
    listed = [*sanitizing, *converter.autograde_preprocessors]
    steps: list[object] = [import_item(step) if isinstance(step, str) else step for step in listed]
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
    inits = [vars(each).get("init_assignment") for each in type(converter).__mro__ if issubclass(each, Autograde)]
    first_at = min(len(sanitizing), run_at)
    needless: list[object] = [OverwriteCells]  # the notebook is rebuilt
    # The metadata is the instructor's, and was checked once. Only a course's own steps can have changed it since.
    if all(map(is_stock, steps)):
        needless.append(CheckCellMetadata)

    def needed(part: list[object]) -> list[object]:
        return [step for step in part if step not in needless and not _is_executor(step)]

    return Steps(
        sanitizing=needed(steps[:first_at]),
        before=[*needed(steps[first_at:run_at]), *_as_steps(executor.on_notebook_start)],
        options=RunOptions(executor.skip_cells_with_tag, executor.record_timing),
        after=[*_as_steps(executor.on_notebook_complete), *needed(steps[run_at:])],
        warnings=warnings,
        has_own_init_assignment=not all(map(is_stock, filter(None, inits))),
    )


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

    def step(notebook: NotebookNode, resources: ResourcesDict) -> Processed:
        run_sync(run_hook)(hook, notebook=notebook)
        return notebook, resources

    return [step] if hook else []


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
