"""Finds the constructs and names that a piece of code uses, from its source or else from its bytecode."""

import ast
import dis
import functools
import inspect
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from types import CodeType

from ares_kernel.assignment.scopes import COMPREHENSIONS, DEFINITIONS, FUNCTIONS, bound_by, first_line
from ares_kernel.rules.names import CONSTRUCTS, LOOPS, MISSING, OPERATORS, RuleTarget, member

_CONSTRUCTS: dict[type[ast.AST], str] = {
    **dict.fromkeys((ast.For, ast.AsyncFor), "for"),
    **dict.fromkeys(COMPREHENSIONS, "comprehension"),
    **dict.fromkeys((ast.Try, ast.TryStar), "try"),
    **dict.fromkeys((ast.With, ast.AsyncWith), "with"),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), "yield"),
    **dict.fromkeys((ast.Import, ast.ImportFrom), "import"),
    ast.While: "while",
    ast.Lambda: "lambda",
    ast.ClassDef: "class",
    ast.Match: "match",
    ast.Global: "global",
    ast.Slice: "slice",
    ast.JoinedStr: "f-string",
}
UNNAMED: dict[str, type[ast.expr]] = {
    "<lambda>": ast.Lambda,
    "<listcomp>": ast.ListComp,
    "<setcomp>": ast.SetComp,
    "<dictcomp>": ast.DictComp,
    "<genexpr>": ast.GeneratorExp,
}
Path = tuple[str, ...]  # np.linalg.norm is three names
NameUse = tuple[str, int]  # a construct or name from a rule, and a line on which it is used


@dataclass
class Contents:
    """The constructs and names in one function (excluding nested function bodies), or in some top-level statements."""

    constructs: list[NameUse] = field(default_factory=list)
    mentions: list[tuple[Path, int]] = field(default_factory=list)
    imports: list[tuple[Path, int]] = field(default_factory=list)
    aliases: dict[str, Path] = field(default_factory=dict)  # what its imports bind
    bound: set[str] = field(default_factory=set)
    callees: list[Path] = field(default_factory=list)  # a path that starts at an expression begins with ""

    def add(self, construct: str, line: int) -> None:
        self.constructs.append((construct, line))
        if construct in LOOPS:
            self.constructs.append(("loop", line))

    def values(self, path: Path, local: Mapping[str, object], outer: Mapping[str, object]) -> list[object]:
        """Returns the current value of each prefix of a dotted path."""
        first, *rest = path
        if first in self.aliases:
            return _imported((*self.aliases[first], *rest))
        value = local.get(first, MISSING if first in self.bound else outer.get(first, MISSING))
        return list(accumulate(rest, member, initial=value))

    def uses(
        self, targets: Sequence[RuleTarget], local: Mapping[str, object], outer: Mapping[str, object]
    ) -> Iterator[NameUse]:
        yield from self.constructs
        for target in targets:
            for path, line in self.imports:
                if target.covers_module(".".join(path)) or any(map(target.is_value, _imported(path))):
                    yield target.word, line
            for path, line in self.mentions:
                if any(map(target.is_value, self.values(path, local, outer))):
                    yield target.word, line


def _imported(path: Path) -> list[object]:
    return list(accumulate(path[1:], member, initial=sys.modules.get(path[0], MISSING)))


@functools.lru_cache(maxsize=64)
def parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # its warnings were shown when it was compiled
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def path_of(node: ast.AST) -> Path:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, name) | ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]):
            return (*path_of(owner), name)
    return ("",)


def _children(node: ast.AST, with_bodies: bool) -> list[ast.AST]:
    """Returns the child nodes, except annotations and the types in type checks, which do not count as uses."""
    match node:
        case ast.Call(ast.Name("isinstance" | "issubclass"), [value, _]):
            return [node.func, value]
        case ast.Compare(ast.Call(ast.Name("type")) as left):
            return [left]
        case ast.MatchClass():
            return [*node.patterns, *node.kwd_patterns]
    children = []
    for name, part in ast.iter_fields(node):
        is_body = name == "body" and isinstance(node, (*FUNCTIONS, ast.ClassDef))
        if name not in ("annotation", "returns") and (with_bodies or not is_body):
            children += part if isinstance(part, list) else [part]
    return [child for child in children if isinstance(child, ast.AST)]


def contents_of(roots: Iterable[ast.AST], with_bodies: bool = False) -> Contents:
    contents = Contents()
    pending = list(roots)[::-1]
    while pending:
        node = pending.pop()
        pending += reversed(_children(node, with_bodies))
        _note(node, contents)
    return contents


def _note(node: ast.AST, contents: Contents) -> None:
    line = getattr(node, "lineno", 0)
    if construct := _CONSTRUCTS.get(type(node)):
        contents.add(construct, line)
    if name := bound_by(node):
        contents.bound.add(name)
    match node:
        case ast.BinOp(ast.Constant(str() | bytes()) | ast.JoinedStr(), ast.Mod()):
            pass  # string formatting, not arithmetic
        case ast.BinOp(op=operator) | ast.AugAssign(op=operator) | ast.UnaryOp(op=ast.Invert() as operator):
            contents.add(OPERATORS[type(operator)], line)
        case ast.Compare(ops=comparisons):
            contents.constructs += [(OPERATORS[type(each)], line) for each in comparisons if type(each) in OPERATORS]
        case ast.arg(name):
            contents.bound.add(name)
        case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
            contents.mentions.append((path_of(node), line))
        case ast.Call(callee):
            contents.callees.append(path_of(callee))
            contents.mentions.append((path_of(node), line))
        case ast.Import(aliases):
            for alias in aliases:
                path = tuple(alias.name.split("."))
                contents.imports.append((path, line))
                contents.aliases[alias.asname or path[0]] = path if alias.asname else path[:1]
        case ast.ImportFrom(str(module), aliases, 0):
            for alias in aliases:
                path = (*module.split("."), alias.name)
                contents.imports.append((path, line))
                contents.aliases[alias.asname or alias.name] = path


def _contains(node: ast.stmt | ast.expr, line: int, column: int) -> bool:
    return (node.lineno, node.col_offset) <= (line, column) < (node.end_lineno or 0, node.end_col_offset or 0)


def roots_of(code: CodeType, tree: ast.Module) -> Sequence[ast.AST] | None:
    """Returns the nodes that the code was compiled from, or None if they are not in this tree."""
    starts = [
        (line, column)
        for line, end_line, column, end_column in code.co_positions()
        if line and column is not None and (line, column) != (end_line, end_column)
    ]
    if code.co_name == "<module>":
        return [node for node in tree.body if any(_contains(node, *start) for start in starts)] or None
    if kind := UNNAMED.get(code.co_name):
        nodes = [node for node in ast.walk(tree) if isinstance(node, kind) and node.lineno == code.co_firstlineno]
        parts = [node.body if isinstance(node, ast.Lambda) else node for node in nodes]
        # If several are on one line, choose the innermost one that contains the most instructions.
        best = max(parts[::-1], key=lambda part: sum(_contains(part, *start) for start in starts), default=None)
        return None if best is None else [best]
    for node in ast.walk(tree):
        if isinstance(node, DEFINITIONS) and node.name == code.co_name and first_line(node) == code.co_firstlineno:
            return node.body
    return None


# Finds constructs and names in code that has no source, such as an `eval` string. Ambiguous cases are skipped.

_BY_OPCODE = {
    "LOAD_BUILD_CLASS": "class",
    "IMPORT_NAME": "import",
    "CONTAINS_OP": "in",
    "UNARY_INVERT": "~",
    **dict.fromkeys(("BUILD_SLICE", "BINARY_SLICE", "STORE_SLICE"), "slice"),
    **dict.fromkeys(("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"), "match"),
    **dict.fromkeys(("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"), "f-string"),
    "WITH_EXCEPT_START": "with",
}
_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


def contents_of_code(code: CodeType) -> Contents:
    contents = Contents(callees=[("",)])
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    is_comprehension = code.co_name in UNNAMED and code.co_name != "<lambda>"
    inlined = 0  # where the current comprehension ends; since Python 3.12 it has no code of its own
    for index, step in enumerate(steps):
        line = (step.positions and step.positions.lineno) or code.co_firstlineno
        name = step.opname
        if name in _BY_OPCODE:
            contents.add(_BY_OPCODE[name], line)
        elif name == "PUSH_EXC_INFO" and steps[index + 1].opname != "WITH_EXCEPT_START":
            contents.add("try", _first_line_under(step, code) or line)
        elif name == "FOR_ITER":
            contents.add("comprehension" if is_comprehension or inlined else "for", line)
        elif name == "LOAD_FAST_AND_CLEAR":
            inlined = next((later.argval for later in steps[index:] if later.opname == "FOR_ITER"), 0)
        elif name in ("BINARY_OP", "COMPARE_OP"):
            sign = step.argrepr.removesuffix("=") if name == "BINARY_OP" else step.argval
            if sign in CONSTRUCTS:
                contents.add(sign, line)
        elif name == "YIELD_VALUE" and code.co_flags & inspect.CO_GENERATOR and not is_comprehension:
            contents.add("yield", line)
        elif name == "STORE_GLOBAL" and code.co_name != "<module>":
            contents.add("global", line)
        elif name == "STORE_NAME":
            contents.bound.add(step.argval)
        elif name in _LOADS:
            attributes = takewhile(lambda after: after.opname in _ATTRIBUTES, steps[index + 1 :])
            contents.mentions.append(((step.argval, *(each.argval for each in attributes)), line))
        elif name == "LOAD_CONST" and type(step.argval) is slice:
            contents.add("slice", line)
        elif name == "LOAD_CONST" and type(step.argval) is CodeType and step.argval.co_name in UNNAMED:
            contents.add("lambda" if step.argval.co_name == "<lambda>" else "comprehension", line)
        elif _closes_a_while(step, steps):
            contents.add("while", line)
        if name == "IMPORT_NAME":
            contents.imports.append((tuple(step.argval.split(".")), line))
        if step.offset >= inlined:
            inlined = 0
    return contents


def is_annotation_scope(code: CodeType) -> bool:
    """Whether the compiler generated this function to evaluate annotations or a type alias, as it does since 3.14.

    A student can reuse the name `__annotate__`, but only the compiler loads this exception as a constant.
    """
    steps = dis.get_instructions(code)
    return any((step.opname, step.argrepr) == ("LOAD_COMMON_CONSTANT", "NotImplementedError") for step in steps)


def silent_jumps(code: CodeType) -> set[int]:
    """Returns the offsets of jumps to themselves, as in `while True: pass`. Python 3.11 reports no line for them."""
    steps = dis.get_instructions(code) if sys.version_info < (3, 12) else ()
    return {step.offset for step in steps if step.opname == "JUMP_BACKWARD" and step.argval == step.offset}


def _first_line_under(handler: dis.Instruction, code: CodeType) -> int | None:
    """Returns the first line of the handler's `try` body, which runs even if the handler does not."""
    table = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    starts = [entry.start for entry in table if entry.target == handler.offset]
    return next((line for first, end, line in code.co_lines() if starts and first <= starts[0] < end), None)


def _closes_a_while(step: dis.Instruction, steps: list[dis.Instruction]) -> bool:
    """Whether this is a backward jump that neither repeats a `for` nor returns from an exception handler.

    Handlers are placed after the last return, so they also jump backwards.
    """
    if "JUMP_BACKWARD" not in step.opname or step.opname.endswith("NO_INTERRUPT"):
        return False
    between = [other.opname for other in steps if step.argval <= other.offset < step.offset]
    if not between:
        return True
    return between[0] not in ("FOR_ITER", "GET_ANEXT") and not {"PUSH_EXC_INFO", "CLEANUP_THROW"} & set(between)
