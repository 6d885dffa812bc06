"""Ares replaces nbgrader's Execute. Each setting of that class is honoured, ignored with a warning, or refused."""

import inspect
import re
from collections.abc import Iterator

from jupyter_client.manager import AsyncKernelManager, KernelManager
from nbconvert.preprocessors import ExecutePreprocessor
from nbgrader.preprocessors import Execute
from traitlets.config import Configurable

from ares_kernel.nbgrader.kernel_choice import KERNEL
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
