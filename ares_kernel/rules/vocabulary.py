"""The words that rules may use, and the error for a misspelt one."""

import ast
import builtins
import difflib
import keyword
import sys
from collections.abc import Iterable
from dataclasses import dataclass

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
        if word not in CONSTRUCTS and not is_name(word):
            raise misspelt(word, known_words())
    return words


def is_name(word: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in word.split("."))


def known_words() -> list[str]:
    methods = [f"{kind.__name__}.{name}" for kind in (list, str, dict, set) for name in vars(kind) if name[0] != "_"]
    return [*CONSTRUCTS, *vars(builtins), *methods, *sys.stdlib_module_names, "numpy", "pandas", "scipy"]


def is_near_a_known_word(word: str) -> bool:
    return bool(difflib.get_close_matches(word, known_words(), 1, 0.8))


def misspelt(word: str, choices: Iterable[str]) -> MisspeltRule:
    nearest = difflib.get_close_matches(word, list(choices), 1, 0)
    advice = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return MisspeltRule(f"the rule {word!r} names no construct, builtin, package or function{advice}")
