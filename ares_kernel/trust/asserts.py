"""Explains a failed `assert` of a visible test: which values it compared, and where they first differ.

The operands pass through a function that only remembers them, so nothing is evaluated twice or in another order, and
the error stays as it is. pytest's rewriting is not used, because students need not have pytest.
"""

import ast
import contextlib
import itertools
import math
import reprlib
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ares_kernel.language import N_, _
from ares_kernel.violations.record import Violation

_EQUAL = N_("{code} was {value}, and the test expected {expected}")
_CLOSE = N_("{code} was {value}, and the test expected about {expected}")
_CALLS = {"isclose": _CLOSE, "allclose": _CLOSE, "array_equal": _EQUAL, "equals": _EQUAL}
_MAX_ITEMS = 100_000  # that are compared, so that an explanation never exceeds a limit itself
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = _SHORT.maxlong = 150
_SHORT.maxlist = _SHORT.maxtuple = _SHORT.maxset = _SHORT.maxdict = 12


@dataclass
class _Probe:
    """One condition. The first operand is the student's."""

    filename: str
    lines: range
    codes: list[str]
    template: str | None
    values: dict[int, object] = field(default_factory=dict)


class Asserts:
    """Remembers the operands of the condition that is being checked."""

    def __init__(self, own_node: Callable[[], ast.expr]) -> None:
        """`own_node` returns the expression by which a trusted cell reaches this object."""
        self._own_node = own_node
        self._probes: list[_Probe] = []
        self._last: _Probe | None = None

    def keep(self, number: int, side: int, value: object) -> object:
        if self._last is not self._probes[number]:
            self.forget()
        self._last = self._probes[number]
        self._last.values[side] = value
        return value

    def forget(self) -> None:
        """Runs after each assert, since a test may check that an object is freed."""
        if self._last:
            self._last.values = {}

    def _call(self, method: str, *arguments: ast.expr) -> ast.Call:
        return ast.Call(ast.Attribute(self._own_node(), method, ast.Load()), list(arguments), [])

    def instrumented(self, tree: ast.Module, text: str, filename: str) -> ast.Module:
        """Changes the tree in place. Hidden parts stay as they are."""
        lines = text.lstrip("\n").split("\n")
        steps = (("BEGIN HIDDEN TESTS" in line) - ("END HIDDEN TESTS" in line) for line in lines)
        hidden = {number for number, depth in enumerate(itertools.accumulate(steps), 1) if depth}
        blocks = (getattr(node, name, None) for node in list(ast.walk(tree)) for name in ("body", "orelse"))
        for block in (block for block in blocks if isinstance(block, list)):
            for at, node in reversed(list(enumerate(block))):
                if isinstance(node, ast.Assert) and node.lineno not in hidden:
                    node.test = self._probed(node.test, filename, range(node.lineno, (node.end_lineno or 0) + 1))
                    # It is not an expression statement, which would become the value of the cell.
                    block.insert(at + 1, ast.copy_location(ast.If(self._call("forget"), [ast.Pass()], []), node))
        return ast.fix_missing_locations(tree)

    def _probed(self, test: ast.expr, filename: str, lines: range) -> ast.expr:
        def probe(template: str | None, *operands: ast.expr) -> list[ast.expr]:
            sides = list(range(len(operands)))
            if len(operands) == 2 and _is_literal(operands[0]) and template:
                sides.reverse()
            self._probes.append(_Probe(filename, lines, [ast.unparse(operands[side]) for side in sides], template))
            number = ast.Constant(len(self._probes) - 1)
            calls = (
                self._call("keep", number, ast.Constant(side), each) for side, each in zip(sides, operands, strict=True)
            )
            return list(map(ast.copy_location, calls, operands))

        has_star = isinstance(test, ast.Call) and any(isinstance(each, ast.Starred) for each in test.args)
        match test:
            case ast.BoolOp(ast.And()):
                test.values = [self._probed(each, filename, lines) for each in test.values]
            case ast.UnaryOp(ast.Not()):
                (test.operand,) = probe(None, test.operand)
            case ast.Compare(ast.Call(ast.Name("abs"), [ast.BinOp(op=ast.Sub()) as gap]), [ast.Lt() | ast.LtE()]):
                gap.left, gap.right = probe(_CLOSE, gap.left, gap.right)
            case ast.Compare():
                is_equality = len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq | ast.Is)
                test.left, *test.comparators = probe(_EQUAL if is_equality else None, test.left, *test.comparators)
            case ast.Call(ast.Attribute(ast.Compare() as inner, "all")) | ast.Call(args=[ast.Compare() as inner]):
                self._probed(inner, filename, lines)
            case ast.Call(ast.Attribute(frame, "equals") as method, [other]) if not has_star:
                method.value, test.args[0] = probe(_EQUAL, frame, other)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [_, _, *_]) if name in _CALLS and not has_star:
                test.args[:2] = probe(_CALLS[name], *test.args[:2])
            case ast.Call(ast.Name("isinstance"), [first, _, *_]) if not has_star:
                test.args[:1] = probe(None, first)
            case _:
                return probe(None, test)[0]
        return test

    def explanation(self, error: BaseException) -> Violation | None:
        probe, self._last = self._last, None
        frames = list(traceback.walk_tb(error.__traceback__))
        if not probe or type(error) is not AssertionError or not frames:
            return None
        values, probe.values = probe.values, {}
        if frames[-1][0].f_code.co_filename != probe.filename or frames[-1][1] not in probe.lines:
            return None
        with contextlib.suppress(Exception):  # a student's object may fail to show itself
            lines = [
                _("{code} was {value}").format(code=probe.codes[side], value=_shown(value))
                for side, value in sorted(values.items())
                if not _is_literal(ast.parse(f"({probe.codes[side]})", mode="eval").body)
            ]
            if probe.template and len(values) == 2:
                actual, expected = values[0], values[1]
                summary = _(probe.template).format(code=probe.codes[0], value=_shown(actual), expected=_shown(expected))
                lines = [summary, _difference(actual, expected, "", probe.template == _CLOSE, iter(range(_MAX_ITEMS)))]
            return Violation("Notice", "tests", "assert", "", lines[0], "\n".join(lines[1:]))
        return None


def _is_literal(node: ast.expr) -> bool:
    return not any(isinstance(each, ast.Name) for each in ast.walk(node))


def _shown(value: Any) -> str:
    if type(value).__module__.startswith("pandas") and hasattr(value, "shape") and value.shape:
        return f"{type(value).__name__} {value.shape}"
    if type(value).__module__ == "numpy" and hasattr(value, "tolist") and value.size <= _MAX_ITEMS:
        value = value.tolist()
    return " ".join(_SHORT.repr(value).split("\n"))


def _plain(value: Any) -> Any:
    """Turns an array into lists, and a frame into dictionaries."""
    package = type(value).__module__.partition(".")[0]
    if package in ("numpy", "torch", "pandas") and math.prod(getattr(value, "shape", ())) > _MAX_ITEMS:
        return None
    if package == "pandas" and hasattr(value, "to_dict"):
        return value.to_dict()
    return value.tolist() if package in ("numpy", "torch", "pandas") and hasattr(value, "tolist") else value


def _difference(actual: Any, expected: Any, path: str, is_approximate: bool, steps: Iterator[int]) -> str:
    """Describes the first difference inside two collections, or returns nothing."""
    actual, expected = _plain(actual), _plain(expected)
    is_same_type = type(actual) is type(expected)
    if is_same_type and isinstance(actual, dict | set):
        for one, other, template in (
            (expected, actual, _("{item} is missing.")),
            (actual, expected, _("{item} should not be there.")),
        ):
            for key in (key for key in one if key not in other):
                return template.format(item=f"{path}[{_shown(key)}]" if path else _shown(key))
        keys = list(expected) if isinstance(expected, dict) else []
    elif is_same_type and (isinstance(actual, list | tuple) or (isinstance(actual, str) and not path)):
        keys = list(range(min(len(actual), len(expected), _MAX_ITEMS)))
    else:
        are_floats = all(isinstance(each, int | float) for each in (actual, expected))
        is_close = are_floats and (
            (is_approximate and math.isclose(actual, expected, rel_tol=1e-5, abs_tol=1e-8))
            or (actual != actual and expected != expected)
        )
        if not path or is_close or actual == expected:
            return ""
        message = _("The first difference is at {path}: {value} instead of {expected}.")
        return message.format(path=path, value=_shown(actual), expected=_shown(expected))
    for key, _step in zip(keys, steps, strict=False):
        if found := _difference(actual[key], expected[key], f"{path}[{_shown(key)}]", is_approximate, steps):
            return found
    if len(actual) == len(expected):
        return ""
    lengths = _("The length is {length} instead of {expected}.").format(length=len(actual), expected=len(expected))
    return f"{path} {lengths}".strip()
