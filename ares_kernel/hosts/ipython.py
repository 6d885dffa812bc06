"""IPython's private names. tests/unit/hosts fails when a version of IPython lacks one."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping

from IPython.core.interactiveshell import InteractiveShell

# The private names of IPython's `%autoreload`, which since IPython 9 patches changed functions one by one.
PATCHER = "IPython.extensions.deduperreload"  # the package that does so
PATCH_CLASS = "__autoreload_class__"  # the class in which it compiles a method
# The shell's attributes that decide how a cell runs and how its error is shown.
MACHINERY = (
    *("run_cell", "_run_cell", "run_cell_async", "should_run_async", "run_ast_nodes", "run_code", "compile"),
    *("transform_cell", "transform_ast", "showtraceback", "_showtraceback", "user_expressions", "kernel"),
)


def cell_number(shell: InteractiveShell, filename: str) -> int | None:
    return shell.compile._filename_map.get(filename)


def typed_cells(shell: InteractiveShell) -> dict[str, str]:
    """Returns the cells in the history as they were typed, by file name."""
    assert shell.history_manager
    typed = shell.history_manager.input_hist_raw
    return {name: typed[number] for name, number in shell.compile._filename_map.items() if number < len(typed)}


def show_error(shell: InteractiveShell, error: BaseException, lines: list[str]) -> None:
    """Shows these lines in place of a traceback."""
    shell._showtraceback(type(error), error, lines)


def change_class(shell: InteractiveShell, subclass: type[InteractiveShell]) -> None:
    """Swaps a running shell's class, since it has no hook for how it runs a cell.

    The subclass takes the original name, which libraries use to tell a notebook from a terminal.
    """
    base = type(shell)
    subclass.__name__ = base.__name__
    subclass.__qualname__ = base.__qualname__
    subclass.__module__ = base.__module__
    shell.__class__ = subclass


def store_plainly(subclass: type[InteractiveShell], kind: type[BaseException]) -> None:
    """Stores errors of type `kind` without a traceback. IPython 9 would format them a second time for its history."""
    format_error = getattr(subclass, "_format_exception_for_storage", None)

    def format_plainly(shell: InteractiveShell, error: BaseException) -> object:
        if format_error is None or isinstance(error, kind):
            return {"ename": type(error).__name__, "evalue": str(error), "traceback": []}
        return format_error(shell, error)

    type.__setattr__(subclass, "_format_exception_for_storage", format_plainly)


def remember_traps(shell: InteractiveShell) -> Callable[[], None]:
    """Returns a function that exits the IPython `with` blocks that a retired thread is still inside."""
    levels = [(trap, trap._nested_level) for trap in (shell.builtin_trap, shell.display_trap) if trap]
    was_displaying = getattr(shell.displayhook, "_is_active", False)  # since IPython 8.31

    def restore() -> None:
        for trap, level in levels:
            while trap._nested_level > level:
                trap.__exit__(None, None, None)
        vars(shell.displayhook)["_is_active"] = was_displaying

    return restore


def count_from(shell: InteractiveShell, count: int) -> None:
    """Sets the execution count. It pads the history for cells that ran in another process, so `In[7]` stays cell 7."""
    shell.execution_count = count
    if history := shell.history_manager:
        for inputs in (history.input_hist_parsed, history.input_hist_raw):
            inputs += [""] * (count - len(inputs))


def add_inputs(shell: InteractiveShell, cells: Mapping[int, tuple[str, str]]) -> None:
    """Fills `In` and `_i` with cells that ran in another process. Each has its Python text and its typed text."""
    if history := shell.history_manager:
        for count, (python, raw) in cells.items():
            if count < len(history.input_hist_raw):
                history.input_hist_parsed[count] = python.rstrip("\n")
                history.input_hist_raw[count] = shell.user_ns[f"_i{count}"] = raw.rstrip("\n")
        shell.user_ns.update(zip(("_i", "_ii", "_iii"), reversed(history.input_hist_raw[:-1]), strict=False))


def keep_history_in_memory(shell: InteractiveShell) -> None:
    history = shell.history_manager
    if history and history.enabled and history.save_thread:
        history.save_thread.stop()
        history.end_session()
        history.save_thread = None
        history.using_thread = False
        history.hist_file = ":memory:"
        history.init_db()
        history.new_session()


def remove_own_open(shell: InteractiveShell) -> None:
    """Removes the `open` that IPython puts into the notebook's namespace, where it hides the builtin."""
    if "open" in shell.user_ns and shell.user_ns["open"] is shell.user_ns_hidden.get("open"):
        del shell.user_ns["open"]


@contextlib.contextmanager
def outside_event_loop() -> Iterator[None]:
    """Hides the loop and the task in which a kernel runs each cell, so that `asyncio.run` works as in a script."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio.set_event_loop(loop)
        asyncio._set_running_loop(loop)
        asyncio._enter_task(loop, task)
