"""Ares stands in for nbgrader's Execute, so each setting of that class is honoured here, warned of, or refused."""

import inspect
import re
from collections.abc import Iterator

from jupyter_client.manager import AsyncKernelManager, KernelManager
from nbconvert.preprocessors import ExecutePreprocessor
from nbgrader.preprocessors import Execute
from traitlets.config import Configurable

from ares_kernel.nbgrader.kernel_choice import KERNEL
from ares_kernel.util.errors import SetupError

_OWN_STEP = "move that code into a preprocessor of its own, before or after Execute in autograde_preprocessors"
_NO_HOOKS = f"no code of the course's runs beside the sandbox; {_OWN_STEP}"
_LIMITS = "the policy's limits.timeout stops a cell, and grading goes on"

# Each with its reason. The stock value passes.
_REFUSED = {
    "force_raise_errors": "an error costs the tests that depend on it, never the whole submission; remove the setting",
    "on_cell_start": _NO_HOOKS,
    "on_cell_execute": _NO_HOOKS,
    "on_cell_complete": _NO_HOOKS,
    "on_cell_executed": _NO_HOOKS,
    "on_cell_error": _NO_HOOKS,
    "on_notebook_error": _NO_HOOKS,
}
_REPLACED = {"timeout_func": _LIMITS, "interrupt_on_timeout": _LIMITS, "error_on_timeout": _LIMITS}

# Of the kernel's command line: what changes nothing in a notebook, and what changes no points.
_IDLE_ARGUMENT = re.compile(
    r"--(History\w+\.|(\w+\.)?log[-_]level|(AresKernel\.)?debug|quiet|(\w+\.)?matplotlib.inline)"
)
_HARMLESS_ARGUMENT = re.compile(r"--(InlineBackend\.|(\w+\.)?(colors|xmode)|no-room|AresKernel\.room)")


def configured_executor(step: object, parent: Configurable) -> ExecutePreprocessor:
    """With the settings that it would run with. It is only read, and never run."""
    try:
        executor = step(parent=parent) if isinstance(step, type) else step
        assert isinstance(executor, ExecutePreprocessor), "it is not built on ExecutePreprocessor"
        executor.update_config(executor.config)  # as nbconvert does before each notebook
    except Exception as error:
        name = getattr(step, "__name__", type(step).__name__)
        raise SetupError(f"the preprocessor {name} cannot be set up: {error}; mend nbgrader_config.py") from None
    return executor


def refusals_of(executor: ExecutePreprocessor) -> Iterator[str]:
    """What Ares cannot do, and what could change the grades if it were left out."""
    name = type(executor).__name__
    if methods := _own_methods(executor):
        yield f"{name} has its own {', '.join(methods)}, which cannot be honoured: {_NO_HOOKS}"
    for setting in _changed(executor, _REFUSED):
        yield f"{name}.{setting} cannot be honoured: {_REFUSED[setting]}"
    if executor.kernel_manager_class not in (AsyncKernelManager, KernelManager):
        yield f"{name}.kernel_manager_class cannot be honoured: Ares starts its own kernels; remove the setting"
    for argument in _arguments(executor):
        if not _HARMLESS_ARGUMENT.match(argument):
            yield (
                f"{name}.extra_arguments cannot be honoured ({argument}): the sandbox takes no options for IPython;"
                " remove it, and do the same in a locked cell at the top of the notebook"
            )


def warnings_of(executor: ExecutePreprocessor) -> Iterator[str]:
    """What gives way to a rule of Ares. The timeout is not among them, since each assignment has its own."""
    name = type(executor).__name__
    for setting in _changed(executor, _REPLACED):
        yield no_effect(f"{name}.{setting}", _REPLACED[setting])
    if not executor.allow_errors:
        yield f"{name}.allow_errors is off, which has no effect: grading goes on after an error; switch it on"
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
    """Execute's `on_cell_executed` is a method, and so no setting."""
    stock = _stock_class(executor)()
    return [name for name in settings if stock.has_trait(name) and getattr(executor, name) != getattr(stock, name)]


def _own_methods(executor: ExecutePreprocessor) -> list[str]:
    """Those that a subclass puts in the place of stock ones. Its constructor has run, and its settings count."""
    stock = _stock_class(executor)
    methods = (name for name, _ in inspect.getmembers(stock, inspect.isfunction) if name != "__init__")
    return [
        name for name in methods if inspect.getattr_static(executor, name) is not inspect.getattr_static(stock, name)
    ]


def _arguments(executor: ExecutePreprocessor) -> list[str]:
    """Each option with its value, but for those that change nothing."""
    options = re.split(r" (?=-)", " ".join(map(str, executor.extra_arguments)))
    return [option for option in options if option and not _IDLE_ARGUMENT.match(option)]
