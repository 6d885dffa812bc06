"""Encodes SymPy expressions as trees of tuples, because functions such as `simplify` cannot work on a proxy.

SymPy evaluates string arguments as code, so constructors only receive objects that this module has already built.
"""

import itertools
import logging
import re
from collections.abc import Iterator

import sympy
from sympy.core.alphabets import greeks
from sympy.core.function import Application, AppliedUndef
from sympy.core.relational import Relational
from sympy.core.singleton import Singleton
from sympy.functions.elementary.piecewise import ExprCondPair

from ares_kernel.examiner.codec.packing import CannotCross, exactly
from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.language import _

log = logging.getLogger(__name__)

_MAX_NODES = 20_000
_MAX_DEPTH = 100
# `lambdify` writes these names into code, and runs it.
_SYMBOL = re.compile(r"(?!.*__)[\w\\{}^]{1,40}")
_FUNCTION = re.compile(r"[^\W\d_](_?\d+)?|" + "|".join(greeks))
_UNEVALUATED = (sympy.Add, sympy.Mul, sympy.Pow, Application, Relational)
_OTHERS = "Tuple Lambda Derivative Subs Integral Sum Product Limit Order FiniteSet Interval Union Intersection ImageSet"
_CLASSES = {
    kind.__name__: kind
    for kind in [*vars(sympy).values(), ExprCondPair]
    if isinstance(kind, type) and (issubclass(kind, (*_UNEVALUATED, ExprCondPair)) or kind.__name__ in _OTHERS.split())
    if kind not in (sympy.Function, sympy.WildFunction)  # these take a name
}
_MATRICES = {kind.__name__: kind for kind in (sympy.Matrix, sympy.ImmutableMatrix)}


def encode(value: object) -> Parts | None:
    """Returns None if decoding would not reproduce the value. It is then sent as a proxy."""
    try:
        tree = _encode_tree(value, itertools.count(), 0)
        if type(copy := decode(tree)) is type(value) and copy == value:
            return tree
    except Exception:
        log.debug("An expression stays a proxy", exc_info=True)
    return None


def _encode_tree(value: sympy.Basic, nodes: Iterator[int], depth: int) -> Parts:
    kind = type(value)
    if next(nodes) > _MAX_NODES or depth > _MAX_DEPTH:
        raise CannotCross(_("a large expression"))
    if isinstance(kind, Singleton):
        return "constant", kind.__name__
    if kind in (sympy.Integer, sympy.Rational):
        return "fraction", int(value.p), int(value.q)
    if kind is sympy.Float:
        return "float", value._prec, _encode_tree(sympy.Rational(value), nodes, depth)
    if kind in (sympy.Symbol, sympy.Dummy):
        return "symbol", value.name, getattr(value, "dummy_index", None), *value.assumptions0.items()
    is_matrix = kind in _MATRICES.values()
    parts = [_encode_tree(part, nodes, depth + 1) for part in (value if is_matrix else value.args)]
    if is_matrix:
        return "matrix", kind.__name__, value.rows, value.cols, *parts
    return "function" if isinstance(value, AppliedUndef) else "node", kind.__name__, *parts


def _name(pattern: re.Pattern[str], value: object) -> str:
    name = exactly(str, value)
    if not pattern.fullmatch(name):
        raise CannotCross(_("a name that SymPy could take for code"))
    return name


def decode(tree: object) -> sympy.Basic:
    match exactly(tuple, tree):
        case "constant", name if isinstance(type(constant := getattr(sympy.S, exactly(str, name))), Singleton):
            return constant
        case "fraction", p, q:
            return sympy.Rational(exactly(int, p), exactly(int, q))
        case "float", bits, number:
            return sympy.Float(decode(number), precision=exactly(int, bits))
        case "symbol", name, index, *facts:
            known = {exactly(str, fact): exactly(bool, holds) for fact, holds in facts}
            if index is None:
                return sympy.Symbol(_name(_SYMBOL, name), **known)
            return sympy.Dummy(_name(_SYMBOL, name), exactly(int, index), **known)
        case "matrix", name, rows, columns, *items if exactly(int, rows) * exactly(int, columns) == len(items):
            return _MATRICES[name](rows, columns, list(map(decode, items)))
        case "function", name, *parts:
            return sympy.Function(_name(_FUNCTION, name))(*map(decode, parts))
        case "node", name, *parts:
            kind = _CLASSES[name]
            return kind(*map(decode, parts), **({"evaluate": False} if issubclass(kind, _UNEVALUATED) else {}))
    raise CannotCross(_("an expression that cannot be read"))
