"""`code_rules` and `check_rules`, which tests call, and the code that answers them in the student's process."""

import ast
import builtins
import contextlib
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from types import TracebackType
from typing import get_args

from ares_kernel.assignment.scopes import DEFINITIONS, bound_names, global_reads, own_nodes, root_name
from ares_kernel.rules import host
from ares_kernel.rules.authors import Authors, source_of
from ares_kernel.rules.names import CONSTRUCTS, MISSING, CodeRules, MisspeltRule, refuse_misspelt, target_for
from ares_kernel.rules.syntax import contents_of, parse
from ares_kernel.rules.tracing import Recording
from ares_kernel.rules.verdict import Action, Breach, Seen, Verdict
from ares_kernel.violations.record import Place

# Checks the top-level statements that built a variable. They have already run, so they are parsed and not traced.

_CHANGING_METHODS = {
    *("append", "appendleft", "extend", "insert", "remove", "pop", "clear", "sort", "reverse"),
    *("add", "discard", "update", "setdefault"),
}


def _top_level(source: str) -> Iterator[ast.stmt]:
    for node in parse(source).body:
        match node:
            case ast.Expr(
                ast.Call(ast.Attribute(attr=method), [ast.Constant("time"), *_, ast.Constant(str(body))])
            ) if method in ("run_cell_magic", "run_line_magic"):
                yield from parse("\n" * (node.lineno - (method == "run_line_magic")) + body).body
            case _:
                yield node


def _changes(node: ast.AST, name: str) -> bool:
    """Whether the node modifies the variable's object in place."""
    match node:
        case ast.Subscript(owner, ctx=ast.Store() | ast.Del()) | ast.Attribute(owner, ctx=ast.Store()):
            return root_name(owner) == name
        case ast.Call(ast.Attribute(owner, method)) if method in _CHANGING_METHODS:
            return root_name(owner) == name
    return False


def makers_of(name: str, cells: list[tuple[str, str]]) -> list[tuple[str, ast.stmt]]:
    """Returns the last statement that bound the name from scratch, and the later statements that modified it.

    Each cell is a pair of a file name and its source.
    """
    found: list[tuple[str, ast.stmt]] = []
    for filename, source in cells:
        for node in _top_level(source):
            binds = name in bound_names([node])
            if any(_changes(each, name) for each in own_nodes([node])):
                found.append((filename, node))
            elif binds and (isinstance(node, DEFINITIONS) or name not in global_reads(ast.Module([node], []))):
                found = [(filename, node)]
            elif binds:
                found.append((filename, node))
    return found


def judge_name(name: str, rules: CodeRules, authors: Authors) -> Verdict:
    if name not in authors.namespace:
        raise NameError(f"name {name!r} is not defined", name=name)
    words = [word for word in (*rules.forbid, *rules.require) if word not in CONSTRUCTS]
    targets = [target_for(word, authors.namespace, authors.is_students_value) for word in words]
    refuse_misspelt(targets, tuple(words))
    makers = makers_of(name, [(filename, source_of(filename)) for filename in authors.cells()])
    outer = ChainMap(authors.namespace, vars(builtins))
    missing = set(rules.require)
    for filename, node in makers:
        contents = contents_of([node], with_bodies=True)
        local = {name: authors.namespace[name]} if name in contents.bound else {}
        for word, line in contents.uses(targets, local, outer):
            if word in rules.forbid:
                return Verdict(Breach("forbid", word, authors.places.at(filename, line)))
            missing.discard(word)
        # In `line.strip().split()` the receiver's type is unknown, so the student gets the benefit of the doubt.
        methods = [path for path in contents.callees if len(path) > 1]
        unknown = {path[-1] for path in methods if contents.values(path, {}, outer)[-1] is MISSING}
        missing -= {target.word for target in targets if "." in target.word and target.last_name in unknown}
    place = authors.places.at(makers[0][0], makers[0][1].lineno) if makers else None
    return Verdict(next((Breach("require", word, place) for word in rules.require if word in missing), None))


# In isolated mode, rules are checked in the student's process, where the code runs. The verdict is untrusted.

_ACTIONS: dict[str, Action] = {action: action for action in get_args(Action)}


class RuleServer:
    """Serves one test's rule requests, on the watched thread of the student's process."""

    def __init__(self) -> None:
        self._blocks: list[Recording] = []

    def serve(
        self, verb: str, forbid: tuple[str, ...], require: tuple[str, ...], steps: int | None, name: str
    ) -> object:
        """Returns the verdict as a tuple, or an error message if the instructor's rule is invalid."""
        rules = CodeRules(forbid, require, steps)
        try:
            if verb == "check":
                return astuple(judge_name(name, rules, Authors(None)))
            if verb == "begin":
                self._blocks.append(Recording(rules, Authors(None), None))
                self._blocks[-1].begin()
                return astuple(Verdict(None))
            block = self._blocks.pop()
            verdict = block.end()
            block.refuse_misspelt_requirement(verdict)
            return astuple(verdict)
        except MisspeltRule as error:
            return str(error)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Surrounds each call. One that the examiner cancels loses the trace function through no fault of its own."""
        if self._blocks:
            self._blocks[-1].resume()
        is_cancelled = False
        try:
            yield
        except BaseException as error:
            is_cancelled = not isinstance(error, Exception)
            raise
        finally:
            for block in [] if is_cancelled else self._blocks:
                block.require_tracer()

    def close(self) -> None:
        """Ends the blocks that a stopped test has left open."""
        while self._blocks:
            self._blocks.pop().end()


def _ask(verb: str, rules: CodeRules, name: str = "") -> Verdict:
    """Asks the student's process for a verdict, and validates its answer. It runs in the examiner."""
    assert host.ask_student
    match host.ask_student("rules", verb, rules.forbid, rules.require, rules.max_steps, name):
        case str(text):
            raise MisspeltRule(text)
        case (None, int(steps), int(depth)):
            return Verdict(None, steps, depth)
        case ((str(action), str(word), place), int(steps), int(depth)) if action in _ACTIONS:
            return Verdict(Breach(_ACTIONS[action], word, _read_place(place)), steps, depth)
    raise AssertionError("the student's process gave no verdict on the rules")


def _read_place(parts: object) -> Place | None:
    match parts:
        case (str(origin), int(line), str(source), str(function), _):
            return Place(origin, line, source, function)
    return None


# The functions that tests call.


class code_rules:
    """`with code_rules(...) as seen:` raises RuleBroken if the student's code that runs in the block breaks a rule."""

    def __init__(
        self,
        *,
        forbid: Iterable[str] = (),
        require: Iterable[str] = (),
        max_steps: int | None = None,
        message: str = "",
    ) -> None:
        self._rules = CodeRules.of(forbid, require, max_steps)
        self._message = str(message)
        self._blocks: list[tuple[Seen, Recording | None]] = []

    def __enter__(self) -> Seen:
        seen = Seen()
        if host.ask_student:
            _ask("begin", self._rules)
            self._blocks.append((seen, None))
        else:
            test = sys._getframe(1)
            recording = Recording(self._rules, Authors(test), test)
            self._blocks.append((seen, recording))
            recording.begin()
        return seen

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        seen, recording = self._blocks.pop()
        is_stopped = error is not None and not isinstance(error, Exception)
        verdict = recording.end() if recording else _ask("end", self._rules)
        seen.steps = verdict.steps
        seen.depth = verdict.depth
        # Code that failed part-way may not have reached the required construct, and its own error is more useful.
        breach = verdict.breach
        if is_stopped or breach is None or (error is not None and breach.action in ("require", "untraced")):
            return
        if recording:
            recording.refuse_misspelt_requirement(verdict)
        raise breach.error(self._message) from None

    def __del__(self) -> None:
        # A timeout can occur between the block and `__exit__`.
        for _, recording in getattr(self, "_blocks", ()):
            if recording:
                recording.end()


def check_rules(name: str, *, forbid: Iterable[str] = (), require: Iterable[str] = (), message: str = "") -> None:
    """Raises RuleBroken if the top-level statements that last built the variable `name` break a rule."""
    if not isinstance(name, str) or not name.isidentifier():
        raise MisspeltRule('check_rules takes a variable\'s name in quotes, as in check_rules("squares", ...)')
    rules = CodeRules.of(forbid, require)
    refuse_recursion(rules)
    verdict = _ask("check", rules, name) if host.ask_student else judge_name(name, rules, Authors(sys._getframe(1)))
    if verdict.breach:
        raise verdict.breach.error(str(message))


def refuse_recursion(rules: CodeRules) -> None:
    if "recursion" in (*rules.forbid, *rules.require):
        raise MisspeltRule("recursion shows only while code runs; call the function under `with code_rules(...):`")
