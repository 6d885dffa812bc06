"""The words that rules may use. A name is resolved, and matched against values, without running any student's code."""

import ast
import builtins
import difflib
import functools
import importlib
import importlib.util
import inspect
import keyword
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

from ares_kernel.trust.attribution import is_a

MISSING = object()
_MAX_WRAPPERS = 20
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.MatMult: "@",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.Invert: "~",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "in",
}
CONSTRUCTS = (
    *("for", "while", "loop", "comprehension", "lambda", "recursion", "class", "try", "with", "match", "yield"),
    *("global", "import", "slice", "f-string"),
    *dict.fromkeys(OPERATORS.values()),
)
LOOPS = ("for", "while", "comprehension")


class MisspeltRule(ValueError):
    """A rule is invalid. This is the instructor's error, and says nothing about the student's answer."""


@dataclass(frozen=True)
class CodeRules:
    """The rules of one question."""

    forbid: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    max_steps: int | None = None

    @classmethod
    def of(cls, forbid: Iterable[str], require: Iterable[str], max_steps: int | None = None) -> "CodeRules":
        if max_steps is not None and (type(max_steps) is not int or max_steps < 1):
            raise MisspeltRule(f"max_steps takes a positive whole number, as in max_steps=5000, not {max_steps!r}")
        rules = cls(_words("forbid", forbid), _words("require", require), max_steps)
        for word in rules.require:
            if word in rules.forbid or (word in LOOPS and "loop" in rules.forbid):
                raise MisspeltRule(f"{word!r} is both required and forbidden, so no answer can pass")
        return rules


def _words(key: str, given: Iterable[str]) -> tuple[str, ...]:
    words = (given,) if isinstance(given, str) else tuple(given)
    for word in words:
        if not isinstance(word, str):
            raise MisspeltRule(f'{key} takes names in quotes, as in {key}=["sorted"], not {word!r}')
        is_name = all(part.isidentifier() and not keyword.iskeyword(part) for part in word.split("."))
        if word not in CONSTRUCTS and not is_name:
            raise misspelt(word, known_words())
    return words


def known_words() -> list[str]:
    methods = [f"{kind.__name__}.{name}" for kind in (list, str, dict, set) for name in vars(kind) if name[0] != "_"]
    return [*CONSTRUCTS, *vars(builtins), *methods, *sys.stdlib_module_names, "numpy", "pandas", "scipy"]


def misspelt(word: str, choices: Iterable[str]) -> MisspeltRule:
    nearest = difflib.get_close_matches(word, list(choices), 1, 0)
    advice = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return MisspeltRule(f"the rule {word!r} names no construct, builtin, package or function{advice}")


def member(owner: object, name: str) -> object:
    return MISSING if owner is MISSING else inspect.getattr_static(owner, name, MISSING)


def unbound(value: object) -> object:
    """Returns the function behind a `partial` or a bound method."""
    for _ in range(_MAX_WRAPPERS):
        if is_a(value, functools.partial):
            value = value.func
        elif type(value) is MethodType or type(value) is staticmethod or type(value) is classmethod:
            value = value.__func__
        elif type(value) is BuiltinFunctionType and not is_a(value.__self__, ModuleType) and value.__self__ is not None:
            owner = value.__self__
            found = member(owner if is_a(owner, type) else type(owner), value.__name__)
            return value if found is MISSING else found
        else:
            break
    return value


def code_of(value: object) -> CodeType | None:
    """Returns the code of the innermost wrapped function, because many functions share one decorator's code."""
    for _ in range(_MAX_WRAPPERS):
        inner = member(value := unbound(value), "__wrapped__")
        if inner is MISSING:
            break
        value = inner
    return value.__code__ if type(value) is FunctionType else None


def _defining_modules(value: object) -> Iterator[object]:
    if is_a(value, ModuleType):
        yield vars(value).get("__name__")
    elif type(value) in (FunctionType, BuiltinFunctionType) or is_a(value, type):
        yield value.__module__
    elif inspect.ismethoddescriptor(value) and hasattr(type(value), "__objclass__"):
        yield value.__objclass__.__module__
    elif callable(value):
        yield member(value, "__module__")
        yield type(value).__module__


@dataclass(frozen=True)
class RuleTarget:
    """What a rule's name refers to: a package, one object, or a student's function that may not exist yet."""

    word: str
    is_package: bool = False
    is_own: bool = False
    value: object = MISSING
    code: CodeType | None = None

    @property
    def last_name(self) -> str:
        return self.word.rpartition(".")[2]

    def covers_module(self, name: object) -> bool:
        """Whether the module belongs to this package. A native module such as `_heapq` counts as part of `heapq`."""
        package = self.value.__name__ if is_a(self.value, ModuleType) else self.word
        return self.is_package and type(name) is str and f"{name.removeprefix('_')}.".startswith(f"{package}.")

    def is_value(self, value: object) -> bool:
        if value is MISSING:
            return False
        value = unbound(value)
        return any(map(self.covers_module, _defining_modules(value))) if self.is_package else value is self.value

    def is_own_code(self, code: CodeType) -> bool:
        """Whether this is the student's function. Nested functions and methods are matched by qualified name."""
        return self.is_own and (code is self.code or f".{self.word}." in f".{code.co_qualname}.")


def target_for(word: str, namespace: Mapping[str, object], is_own: Callable[[object], bool]) -> RuleTarget:
    """Resolves a rule's name. `is_own` identifies the student's functions, classes and modules."""
    first, *rest = word.split(".")
    bound = namespace.get(first, MISSING)
    if first in vars(builtins):
        return _follow(word, vars(builtins)[first], first, rest)
    if not is_own(bound) and _is_importable(first):
        if not rest:
            return RuleTarget(word, is_package=True)
        return _follow(word, importlib.import_module(first), first, rest)
    if bound is not MISSING and not is_own(bound) and (callable(bound) or is_a(bound, ModuleType)):
        return _follow(word, bound, first, rest)
    value = unbound(functools.reduce(member, rest, bound))
    return RuleTarget(word, is_own=True, value=value if callable(value) else MISSING, code=code_of(value))


def refuse_misspelt(targets: list[RuleTarget], words: tuple[str, ...]) -> None:
    """Raises MisspeltRule for a name that the student has not defined and that is close to a known word."""
    for target in targets:
        is_undefined = target.word in words and target.is_own and target.value is MISSING
        if is_undefined and difflib.get_close_matches(target.word, known_words(), 1, 0.8):
            raise misspelt(target.word, known_words())


def _is_importable(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _follow(word: str, value: object, path: str, rest: list[str]) -> RuleTarget:
    for name in rest:
        found = getattr(value, name, MISSING) if is_a(value, ModuleType) else member(value, name)
        if found is MISSING and is_a(value, ModuleType) and hasattr(value, "__path__"):
            inner = f"{value.__name__}.{name}"
            found = importlib.import_module(inner) if _is_importable(inner) else MISSING
        if found is MISSING:
            raise misspelt(word, (f"{path}.{other}" for other in dir(value)))
        value = found
        path += f".{name}"
    if is_a(value, ModuleType):
        return RuleTarget(word, is_package=True, value=value)
    return RuleTarget(word, value=unbound(value), code=code_of(value))
