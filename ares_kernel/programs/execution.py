"""Runs a student's cell again, with scripted input, in the student's process.

The cell runs in the notebook's real namespace, so that magics and the functions of earlier cells see the given values.
Afterwards, every name is bound as it was before.
"""

import ast
import builtins
import contextlib
import getpass
import io
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from IPython.core.interactiveshell import InteractiveShell

from ares_kernel.assignment.scopes import bound_names, global_reads
from ares_kernel.assignment.sealing import as_python
from ares_kernel.trust.attribution import Kind, kind_of, mark, stack
from ares_kernel.watch.raising import Relentless

MAX_OUTPUT = 1_000_000  # characters
_LITERAL_PARTS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.BinOp)
_TIME_MAGIC = re.compile(r"\A\s*%%time\b.*")  # its body is the program, and its report is not the program's output

# A sandbox replaces this during grading, where a blocked statement is skipped.
is_skipped_block: Callable[[BaseException], bool] = lambda error: False  # noqa: E731


class Execution(NamedTuple):
    """The result of a run. Large values stay in the student's process until `fetch` asks for them."""

    output: str
    prompts: tuple[str, ...]
    dialogue: str  # as on a terminal
    stopped_for: str  # "input", "output" or nothing
    error: BaseException | None
    names: tuple[str, ...]
    fetch: Callable[[str, str], object]  # takes "value", "figures" or "variable", and the variable's name


class _Stop(BaseException):
    """Ends the cell, even if it catches every exception."""


class _Terminal:
    """Supplies the input, and records the output."""

    def __init__(self, lines: Sequence[str], dialogue: io.StringIO, relentless: Relentless) -> None:
        self.lines = deque(lines)
        self.output = io.StringIO()
        self.dialogue = dialogue
        self.prompts: list[str] = []
        self.stopped_for = ""
        self._relentless = relentless

    def stop(self, reason: str) -> NoReturn:
        self.stopped_for = self.stopped_for or reason
        self._relentless.arm()
        raise _Stop

    def show(self, text: str, is_output: bool = False) -> None:
        if self.dialogue.tell() + len(text) > MAX_OUTPUT:
            self.stop("output")
        self.dialogue.write(text)
        if is_output:
            self.output.write(text)

    def take_line(self, echo: bool = True) -> str:
        if not self.lines:
            self.stop("input")
        line = self.lines.popleft()
        self.show(f"{line}\n" if echo else "\n")
        return line

    def input(self, prompt: object = "") -> str:
        self.prompts.append(str(prompt))
        self.show(self.prompts[-1])
        return self.take_line()

    def getpass(self, prompt: object = "Password: ", stream: object = None) -> str:
        self.prompts.append(str(prompt))
        self.show(self.prompts[-1])
        return self.take_line(echo=False)


class _Output(io.TextIOBase):
    """Replaces `sys.stdout` or `sys.stderr`."""

    encoding = "UTF-8"

    def __init__(self, terminal: _Terminal, is_stdout: bool) -> None:
        self._terminal = terminal
        self._is_stdout = is_stdout

    def write(self, text: str) -> int:
        self._terminal.show(text, self._is_stdout)
        return len(text)


class _Input(io.TextIOBase):
    """Replaces `sys.stdin`. It reports the end of the input once, and stops a cell that keeps reading."""

    encoding = "UTF-8"

    def __init__(self, terminal: _Terminal) -> None:
        self._terminal = terminal
        self._rest = ""
        self._has_ended = False

    def readline(self, size: int | None = -1) -> str:  # type: ignore[override]
        if not self._rest and not self._terminal.lines and not self._has_ended:
            self._has_ended = True
            return ""
        line = self._rest or self._terminal.take_line() + "\n"
        end = len(line) if size is None or size < 0 else size
        self._rest = line[end:]
        return line[:end]

    def read(self, size: int | None = -1) -> str:
        return "".join(iter(self.readline, "")) if size is None or size < 0 else self.readline(size)


def execute(
    text: str, count: int, lines: Sequence[str], given: Mapping[str, object], dialogue: io.StringIO | None = None
) -> Execution:
    """`count` is the cell's execution count, by which a traceback names it. `dialogue` is filled during the run."""
    shell: Any = InteractiveShell.instance()
    namespace = shell.user_ns
    base = sys._getframe()

    def is_of_cell(frame: Any) -> bool:
        return kind_of(frame.f_code) is Kind.STUDENT and base in stack(frame.f_back)

    relentless = Relentless(threading.get_ident(), _Stop(), is_of_cell)
    terminal = _Terminal(lines, dialogue or io.StringIO(), relentless)
    figures: list[object] = []
    value = error = None
    trace = sys.gettrace()
    before = dict(namespace)
    try:
        with _scripted(shell, terminal), _collecting_displays(shell, terminal, figures):
            namespace.update(given)
            try:
                value = _run_statements(shell, text, count, given)
            except (_Stop, SystemExit):
                pass
            except Exception as raised:
                error = raised
            variables = {
                name: each
                for name, each in namespace.items()
                if not name.startswith("_") and (name not in shell.user_ns_hidden or name in given)
            }
    finally:
        relentless.end()
        if terminal.stopped_for:
            sys.settrace(trace)  # of an enclosing `code_rules`
        for name in namespace.keys() - before.keys():
            del namespace[name]
        namespace.update(before)

    def fetch(part: str, name: str) -> object:
        return variables[name] if part == "variable" else value if part == "value" else list(figures)

    output, whole = terminal.output.getvalue(), terminal.dialogue.getvalue()
    return Execution(output, tuple(terminal.prompts), whole, terminal.stopped_for, error, tuple(variables), fetch)


def _run_statements(shell: Any, text: str, count: int, given: Mapping[str, object]) -> object:
    """Returns the value of the last expression."""
    python = as_python(_TIME_MAGIC.sub("# %%time", text))
    filename = shell.compile.cache(python, count, raw_code=text)
    body = ast.parse(python, filename).body
    namespace = shell.user_ns
    untouched = set(given)
    missing: set[str] = set()
    value = None
    for node in body:
        tree = ast.Expression(node.value) if isinstance(node, ast.Expr) else ast.Module([node], [])
        code = compile(tree, filename, "eval" if isinstance(node, ast.Expr) else "exec", dont_inherit=True)
        mark(code, Kind.STUDENT)
        try:
            value = eval(code, namespace)
        except Exception as error:
            if not is_skipped_block(error) and not (isinstance(error, NameError) and error.name in missing):
                raise
            value = None
            for name in bound_names([node]):
                missing.add(name)
                namespace.pop(name, None)  # its value from the first run must not pass a test
        if untouched:
            if _assigns_literal(node):
                namespace.update({name: given[name] for name in untouched & bound_names([node])})
            untouched -= bound_names([node])
            if not isinstance(node, ast.FunctionDef):
                untouched -= global_reads(ast.Module([node], []))
    return value


def _assigns_literal(node: ast.stmt) -> bool:
    if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
        return False
    return all(isinstance(part, _LITERAL_PARTS) for part in ast.walk(node.value) if isinstance(part, ast.expr))


@contextlib.contextmanager
def _scripted(shell: Any, terminal: _Terminal) -> Iterator[None]:
    namespace = shell.user_ns
    kernel = getattr(shell, "kernel", None)
    replacements = [
        (builtins, "input", terminal.input),
        (getpass, "getpass", terminal.getpass),
        (sys, "stdin", _Input(terminal)),
        (sys, "stdout", _Output(terminal, is_stdout=True)),
        (sys, "stderr", _Output(terminal, is_stdout=False)),
    ]
    # An earlier `from getpass import getpass` has bound the kernel's own method.
    aliases: list[tuple[object, object]] = [(kernel.getpass, terminal.getpass)] if kernel else []
    with contextlib.ExitStack() as undo:
        for module, name, replacement in replacements:
            aliases.append((vars(module)[name], replacement))
            undo.callback(vars(module).__setitem__, name, vars(module)[name])
            vars(module)[name] = replacement
        for name, each in list(namespace.items()):
            namespace[name] = next((new for old, new in aliases if type(each) is type(old) and each == old), each)
        namespace["exit"] = namespace["quit"] = sys.exit  # IPython's own would end the kernel
        yield


@contextlib.contextmanager
def _collecting_displays(shell: Any, terminal: _Terminal, figures: list[object]) -> Iterator[None]:
    """Collects the figures that the cell shows or leaves open, and counts other displayed values as printed."""
    formatter = shell.display_formatter
    stock = formatter.format

    def collect(value: object, *args: object, **options: object) -> tuple[dict[str, object], dict[str, object]]:
        if not isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
            terminal.show(stock(value, include=["text/plain"])[0].get("text/plain", "") + "\n", is_output=True)
        elif value not in figures:
            figures.append(value)
        return {}, {}

    earlier = dict(_open_figures())
    _open_figures().clear()
    vars(formatter)["format"] = collect
    try:
        yield
    finally:
        del vars(formatter)["format"]
        left_open = [manager.canvas.figure for _, manager in sorted(_open_figures().items())]
        figures += [figure for figure in left_open if figure not in figures]
        if left_open:
            sys.modules["matplotlib.pyplot"].close("all")
        _open_figures().update(earlier)


def _open_figures() -> dict[int, Any]:
    """Pyplot's table of figure managers. It has no public way to set open figures aside."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers: dict[int, Any] = helpers.Gcf.figs if helpers else {}
    return managers
