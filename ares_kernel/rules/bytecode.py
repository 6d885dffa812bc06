"""Finds constructs and names in code that has no source, such as an `eval` string. Ambiguous cases are skipped."""

import dis
import inspect
import sys
from itertools import takewhile
from types import CodeType

from ares_kernel.rules.syntax import UNNAMED, Contents
from ares_kernel.rules.vocabulary import CONSTRUCTS

_CONSTRUCTS = {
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
        if name in _CONSTRUCTS:
            contents.add(_CONSTRUCTS[name], line)
        elif name == "PUSH_EXC_INFO" and steps[index + 1].opname != "WITH_EXCEPT_START":
            contents.add("try", _first_line_under(step, code) or line)
        elif name == "FOR_ITER":
            contents.add("comprehension" if is_comprehension or inlined else "for", line)
        elif name == "LOAD_FAST_AND_CLEAR":
            inlined = _end_of_loop(steps[index:])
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


def _end_of_loop(steps: list[dis.Instruction]) -> int:
    return next((int(step.argval) for step in steps if step.opname == "FOR_ITER"), 0)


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
