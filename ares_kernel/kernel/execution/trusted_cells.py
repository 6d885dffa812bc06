"""Runs a trusted cell exactly as it was written, bypassing the parts of the shell that a student can change."""

import __future__

import ast
import contextlib
import inspect
import logging
import numbers
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from types import CodeType
from typing import Any, SupportsFloat, cast

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from ares_kernel.assignment.sealing import as_python
from ares_kernel.kernel.execution.tracebacks import below_own_frames
from ares_kernel.trust.attribution import TrustedTop, cache_source
from ares_kernel.trust.names import Names
from ares_kernel.violations.errors import GraderFault
from ares_kernel.violations.record import as_notice

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_compile = compile
_eval = eval
AroundCell = Callable[[str], contextlib.AbstractContextManager[object]]  # takes the cell's text
log = logging.getLogger(__name__)


@dataclass
class TrustedCell:
    """One run of a trusted cell."""

    text: str
    policy: str | None
    begun: bool = False
    finished: bool = False  # it ran to its end
    failed: bool = False  # a part of it that a magic ran has failed
    has_value: bool = False  # its last expression was shown
    number: str | None = None  # that value, if it can count as partial credit
    is_false: bool = False  # that value is the result of a comparison that has failed


class TrustedRunner:
    """Runs trusted cells on the watched thread."""

    def __init__(self, shell: InteractiveShell, names: Names, around: AroundCell) -> None:
        self.names = names
        self._shell = shell
        self._around = around
        self._displayhook = shell.displayhook

    def parse(self, text: str, filename: str) -> ast.Module:
        with warnings.catch_warnings(action="ignore"):  # IPython has already parsed it and shown the warnings
            return ast.parse(as_python(text), filename)

    async def run(
        self, tree: ast.Module, filename: str, cell: TrustedCell, result: ExecutionResult, shows: bool
    ) -> bool:
        """Returns whether it raised, as IPython's `run_ast_nodes` does."""
        is_whole = not cell.begun
        cell.begun = True
        finished = False
        try:
            with self._around(cell.text) if is_whole else contextlib.nullcontext():
                tree = self.names.before_cell(self.names.asserts.instrumented(tree, cell.text, filename))
                value = None
                for part in split_last_expression(tree):
                    with TrustedTop(code := self._compiled(part, filename), cell.policy):
                        value = _eval(code, self.names.namespace)
                        if code.co_flags & inspect.CO_COROUTINE:
                            value = await value
                if shows and value is not None:
                    self._show(value, cell, is_whole)
            finished = True
        except BaseException as error:
            result.error_in_exec = error
            cell.failed = True
            self.show_error(error, cell.policy)
        self.names.after_cell(tree, cell.text, finished)
        cell.finished = is_whole and finished and not cell.failed
        return not finished

    def run_statements(self, text: str, policy: str | None) -> None:
        """Runs each statement of a cell, and continues after one that fails."""
        with contextlib.suppress(SyntaxError):  # the student's process shows the error
            filename = self._shell.compile.cache(text, self._shell.execution_count, raw_code=text)
            tree = self.names.before_cell(self.parse(text, filename))
            for statement in tree.body:
                code = self._compiled(ast.Module([statement], []), filename)
                try:
                    with TrustedTop(code, policy):
                        _eval(code, self.names.namespace)
                except (Exception, GraderFault) as error:
                    log.debug("Line %s of a set-up cell has failed in the examiner: %s", statement.lineno, type(error))
            self.names.after_cell(tree, text, finished=True)

    def check(self, text: str, name: str, policy: str | None) -> float | None:
        """Runs a test inside the running cell, and raises its error. Returns its partial credit, if it gives any."""
        filename = f"<{name}>"
        cache_source(text, filename)
        tree = self.names.before_cell(self.names.asserts.instrumented(self.parse(text, filename), text, filename))
        value = None
        for part in split_last_expression(tree):
            with TrustedTop(code := self._compiled(part, filename), policy):
                value = _eval(code, self.names.namespace)
        self.names.after_cell(tree, text, finished=True)
        number = _as_partial_credit(value)
        return 0 if _is_false(value) else None if number is None else float(number)

    def show_error(self, error: BaseException, policy: str | None) -> None:
        """Shows what a failed assert has compared, and then the traceback."""
        with TrustedTop(code := _compile("explain(error)", "<assert>", "eval"), policy):
            card = _eval(code, {"explain": self.names.asserts.explanation, "error": error})
        if card:
            self._shell.display_pub.publish(as_notice(card))
        error.__traceback__ = below_own_frames(error.__traceback__)
        self._shell.showtraceback(
            (type(error), error, error.__traceback__),
            tb_offset=0,
            exception_only=isinstance(error, SystemExit),
            running_compiled_code=True,
        )

    def _compiled(self, part: ast.Module | ast.Expression, filename: str) -> CodeType:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | self._shell.compile.flags & _FUTURE_FLAGS
        code = _compile(part, filename, "exec" if isinstance(part, ast.Module) else "eval", flags, dont_inherit=True)
        self._shell.compile.flags |= code.co_flags & _FUTURE_FLAGS
        return self.names.bind(code)

    def _show(self, value: object, cell: TrustedCell, is_whole: bool) -> None:
        # A value may read a file in order to show itself, as an Image does.
        show = _compile("show(value)", "<display>", "eval")
        with TrustedTop(show, cell.policy):
            _eval(show, {"show": self._displayhook if is_whole else sys.displayhook, "value": value})
        if is_whole and not self._displayhook.semicolon_at_end_of_expression(cell.text):
            cell.has_value = True
            cell.number = _as_partial_credit(value)
            cell.is_false = _is_false(value)


def _is_false(value: object) -> bool:
    """Covers the comparisons of NumPy, pandas, PyTorch and SymPy. An array is false if one of its elements is."""
    if isinstance(value, tuple):  # `x == 1, "message"`, as if an assert stood before it
        return bool(value) and not isinstance(value[0], tuple) and _is_false(value[0])
    is_frame = hasattr(type(value), "dtypes")
    if not (is_frame or hasattr(type(value), "dtype")):
        return value is False or type(value).__name__ == "BooleanFalse"
    array: Any = value
    kinds = list(array.dtypes) if is_frame and array.ndim > 1 else [array.dtype]
    return all("bool" in str(kind) for kind in kinds) and not (array.all(axis=None) if is_frame else array.all())


def _as_partial_credit(value: object) -> str | None:
    """Formats a real number so that nbgrader can parse it. It cannot parse NumPy's `np.int64(0)`, for example."""
    if getattr(type(value), "shape", None) and getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()  # a NumPy scalar, or an array or tensor with no dimensions
    is_real = isinstance(value, numbers.Real | Decimal) or getattr(type(value), "is_Float", None) is True
    if not is_real or isinstance(value, bool):
        return None
    return repr(value if type(value) is int else float(cast(SupportsFloat, value)))


def split_last_expression(tree: ast.Module) -> list[ast.Module | ast.Expression]:
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        return [ast.Module(tree.body[:-1], []), ast.Expression(last.value)]
    return [tree]
