"""Traces the student's code while a `code_rules` block runs.

A search of the source would miss aliases, and would report functions that are never called. So a trace function records
which functions run. Each one is parsed on its first call, and its names are looked up in its frame. That misses a
computed callee, as in `table[key](xs)`, so calls are checked too: Python calls by the trace function, and native calls
by a profile function. Profiling is slow, so it is enabled only when a function has such a callee. `sys.monitoring`
would be faster, but Python 3.11 lacks it.

A forbidden use is only recorded. The error is raised when the block ends, where the student's code cannot catch it.
Exceeding `max_steps` has to stop the code, and does so in the same way as a timeout.

Code can remove the trace function, and CPython does so if the stack overflows inside it. Nothing is known after that,
so the block fails. A thread that started before the block is not traced.
"""

import _thread
import inspect
import sys
import threading
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any

from ares_kernel.rules import syntax
from ares_kernel.rules.authors import Authors, is_dataclass_method, source_of
from ares_kernel.rules.names import CONSTRUCTS, MISSING, CodeRules, RuleTarget, refuse_misspelt, target_for
from ares_kernel.rules.verdict import Action, Breach, Verdict
from ares_kernel.trust.attribution import module_of, stack
from ares_kernel.violations.record import Place
from ares_kernel.watch.raising import Relentless

Tracer = Callable[[FrameType, str, Any], Any]  # as sys.settrace takes it

_COMMON_METHODS = {name for kind in (list, str, dict, set) for name in vars(kind)}
_SWITCHES = {"settrace", "setprofile", "f_trace", "f_trace_lines"}
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR

_open: list["Recording"] = []  # blocks can nest
_native_names: set[str] = set()  # the native function names that any open block looks for


@dataclass(slots=True)
class _Function:
    """A piece of the student's code that has run in the block."""

    code: CodeType  # kept alive, so that its identity is not reused
    weight: int  # the depth that a call adds, which is 0 for a comprehension
    required: dict[int, list[str]]  # by line, until that line has run
    hides_callees: bool
    silent_jumps: set[int]  # each counts as a step, so a function that has one is traced by instruction


class Recording:
    """The trace of one block. It covers the block's thread and every thread that is started during the block."""

    def __init__(self, rules: CodeRules, authors: Authors, test: FrameType | None) -> None:
        self._rules = rules
        self._authors = authors
        words = [word for word in (*rules.forbid, *rules.require) if word not in CONSTRUCTS]
        self._targets = [target_for(word, authors.namespace, authors.is_students_value) for word in words]
        self._foreign = [target for target in self._targets if not target.is_own]
        refuse_misspelt(self._targets, rules.forbid)
        self._missing = set(rules.require)
        self._breach: Breach | None = None
        self._entry: Place | None = None  # the first function that ran
        self._functions: dict[int, _Function] = {}
        self._others: dict[int, CodeType] = {}
        self._depths: dict[FrameType, int] = {test: 0} if test else {}
        self._seeks_recursion = "recursion" in (*rules.forbid, *rules.require)
        self._stops: list[Relentless] = []
        self._before = sys.gettrace(), sys.getprofile(), threading.gettrace()
        self.on_call, self._finish = self._make_tracers()

    def begin(self) -> None:
        _open.append(self)
        _native_names.update("*" if target.is_package else _native_name(target) for target in self._foreign)
        threading.settrace(_on_first_call)
        _trace_this_thread()

    def resume(self) -> None:
        """Reinstalls the trace function, which is removed when a call from the examiner is cancelled."""
        if not self._stops:
            _trace_this_thread()

    def require_tracer(self) -> None:
        if getattr(sys.gettrace(), "__module__", None) != __name__:
            self._breach = self._breach or Breach("untraced", "", self._entry)

    def end(self) -> Verdict:
        self.require_tracer()
        trace, profile, for_threads = self._before
        _open.remove(self)
        for stop in self._stops:
            stop.end()
        stopping = getattr(sys.gettrace(), "__self__", None)
        if not (isinstance(stopping, Relentless) and stopping.active):  # keep a tracer that is stopping the cell
            sys.settrace(trace)
        if not _open:
            sys.setprofile(profile)
            threading.settrace(for_threads)
            _native_names.clear()
        steps, depth = self._finish()
        self._depths.clear()
        unmet = [Breach("require", word, self._entry) for word in self._rules.require if word in self._missing]
        return Verdict(self._breach or next(iter(unmet), None), steps, depth)

    def refuse_misspelt_requirement(self, verdict: Verdict) -> None:
        """Raises if an unmet requirement looks misspelt. Until the block ends, it could be a nested function's name."""
        if verdict.breach and verdict.breach.action == "require":
            refuse_misspelt(self._targets, (verdict.breach.word,))

    def _make_tracers(self) -> tuple[Tracer, Callable[[], tuple[int, int]]]:
        """Builds the tracers as closures, because they run for every line and variables are faster than attributes."""
        functions = self._functions
        others = self._others
        depths = self._depths
        missing = self._missing
        foreign = self._foreign
        limit = self._rules.max_steps or sys.maxsize
        steps = 0
        deepest = 0
        latest: _Function | None = None

        def on_line(frame: FrameType, event: str, argument: object) -> Tracer | None:
            nonlocal steps
            if event == "line" or (event == "opcode" and frame.f_lasti in functions[id(frame.f_code)].silent_jumps):
                steps += 1
                if steps > limit:
                    self._stop(frame)
            elif event == "return":
                depths.pop(frame, None)
            return None  # None leaves the frame's tracer unchanged

        def on_line_with_requirements(frame: FrameType, event: str, argument: object) -> Tracer | None:
            if missing and event == "line":
                missing.difference_update(functions[id(frame.f_code)].required.pop(frame.f_lineno, ()))
            return on_line(frame, event, argument)

        def on_call(frame: FrameType, event: str, argument: object) -> Tracer | None:
            nonlocal deepest, latest
            code = frame.f_code
            function = latest  # `id` is an audit event, which costs as much as all the rest
            if function is None or function.code is not code:
                key = id(code)
                function = functions.get(key)
                if function is None and (key in others or (function := self._analyse(frame)) is None):
                    if self not in _open:
                        _trace_this_thread()
                    elif foreign:
                        self._on_library_call(frame)
                    return None
                latest = function
            below = frame.f_back
            while below is not None and below not in depths:
                below = below.f_back
            depth = depths[frame] = function.weight + (0 if below is None else depths[below])
            if depth > deepest:
                deepest = depth
            if self._seeks_recursion and depth > 1 and function.weight:
                self._look_for_recursion(frame)
            if function.hides_callees and self in _open and sys.getprofile() is not _on_native_call:
                sys.setprofile(_on_native_call)
            if function.silent_jumps:
                frame.f_trace_opcodes = True
            return on_line_with_requirements if function.required and missing else on_line

        def finish() -> tuple[int, int]:
            nonlocal limit
            limit = 0  # a thread that is still running then reaches `_stop`, which stops tracing it
            return steps, deepest

        return on_call, finish

    def _analyse(self, frame: FrameType) -> _Function | None:
        """Analyses a code object on its first call. Returns None if it is not to be traced."""
        code = frame.f_code
        if self not in _open or not self._authors.is_students_frame(frame) or syntax.is_annotation_scope(code):
            self._others[id(code)] = code
            if is_dataclass_method(code) and frame.f_globals is self._authors.namespace:
                self._missing.discard("class")
            return None
        roots = syntax.roots_of(code, syntax.parse(source_of(code.co_filename)))
        contents = syntax.contents_of_code(code) if roots is None else syntax.contents_of(roots)
        contents.bound.update(code.co_varnames, code.co_cellvars, code.co_freevars)
        local = dict(frame.f_locals) if code.co_flags & inspect.CO_OPTIMIZED or roots is None else {}
        outer = ChainMap(frame.f_globals, frame.f_builtins)
        self._entry = self._entry or self._place(frame, code.co_firstlineno)
        if not _SWITCHES.isdisjoint(code.co_names):  # it could put the trace function back before the block ends
            self._break("untraced", "", frame, code.co_firstlineno)
        for word in self._words_matching_function(code):
            self._found(word, frame, code.co_firstlineno)
        required: dict[int, list[str]] = {}
        called = {target.word for target in self._targets if target.is_own and target.code}
        for word, line in sorted(contents.uses(self._targets, local, outer), key=lambda use: use[1]):
            if word in self._rules.forbid or word == "global":  # a declaration never gets a line event
                self._found(word, frame, line)
            elif word in self._missing and word not in called:
                required.setdefault(line, []).append(word)
        is_call = code.co_name == "<lambda>" or not code.co_name.startswith("<")
        hides_callees = self._hides_callees(contents, outer)
        self._functions[id(code)] = _Function(code, int(is_call), required, hides_callees, syntax.silent_jumps(code))
        return self._functions[id(code)]

    def _words_matching_function(self, code: CodeType) -> list[str]:
        """Returns the rule words that match the function itself, such as its name or `lambda`, and not its body."""
        words = [target.word for target in self._targets if target.is_own_code(code) or target.code is code]
        words += [target.word for target in self._targets if target.is_own and _is_module(target.word, code)]
        if code.co_name == "<lambda>":
            words.append("lambda")
        owner = code.co_qualname.rpartition(".")[0]
        if owner and not owner.endswith(">"):
            words.append("class")
        return words

    def _hides_callees(self, contents: syntax.Contents, outer: Mapping[str, object]) -> bool:
        """Whether the code may call a native function from a rule in a way that its source does not show."""
        if not self._foreign:
            return False
        plain = set() if "*" in _native_names else _COMMON_METHODS - _native_names
        return any(
            contents.values(path, {}, outer)[-1] is MISSING and not (len(path) > 1 and path[-1] in plain)
            for path in contents.callees
        )

    def _on_library_call(self, frame: FrameType) -> None:
        caller = frame.f_back
        if caller is not None and id(caller.f_code) in self._functions:
            code = frame.f_code
            for target in self._foreign:
                # Printing or indexing an object calls private code that the student did not ask for.
                if code is target.code or (code.co_name[0] not in "_<" and target.covers_module(module_of(frame))):
                    self._found(target.word, caller, caller.f_lineno)

    def on_native_call(self, frame: FrameType, callee: object) -> None:
        if id(frame.f_code) in self._functions:
            for target in self._foreign:
                if target.is_value(callee):
                    self._found(target.word, frame, frame.f_lineno)

    def _look_for_recursion(self, frame: FrameType) -> None:
        code = frame.f_code
        callers = []
        for below in stack(frame.f_back):
            if id(below.f_code) in self._functions:
                callers.append(below)
                if below.f_code is code and _is_same_function(frame, callers):
                    self._seeks_recursion = False
                    self._found("recursion", callers[0], callers[0].f_lineno)
                    return
            elif below in self._depths:
                return

    def _found(self, word: str, frame: FrameType, line: int) -> None:
        self._missing.discard(word)
        if word in self._rules.forbid:
            self._break("forbid", word, frame, line)

    def _break(self, action: Action, word: str, frame: FrameType, line: int) -> Breach:
        self._breach = self._breach or Breach(action, word, self._place(frame, line))
        return self._breach

    def _place(self, frame: FrameType, line: int) -> Place:
        """Returns the location to report. An `eval` string has no line to show, so the calling line is used."""
        for each in stack(frame):
            if (each is frame or id(each.f_code) in self._functions) and source_of(each.f_code.co_filename):
                line = line if each is frame else each.f_lineno
                return self._authors.places.at(each.f_code.co_filename, line, each.f_code.co_name)
        return self._authors.places.at(frame.f_code.co_filename, line, frame.f_code.co_name)

    def _stop(self, frame: FrameType) -> None:
        if self not in _open:
            frame.f_trace = None
            _trace_this_thread()
            return
        breach = self._break("max_steps", str(self._rules.max_steps), frame, frame.f_lineno)
        stop = Relentless(_thread.get_ident(), breach.error(), lambda each: id(each.f_code) in self._functions)
        self._stops.append(stop)
        stop.arm()
        raise stop.error


def _is_module(word: str, code: CodeType) -> bool:
    return code.co_name != "<module>" and code.co_filename.replace("\\", "/").endswith(f"/{word}.py")


def _native_name(target: RuleTarget) -> str:
    return target.value.__name__ if type(target.value) is BuiltinFunctionType else target.last_name


def _is_same_function(frame: FrameType, callers: list[FrameType]) -> bool:
    """Whether the last caller, which has the same code as the frame, is really the same function."""
    code = frame.f_code
    if code.co_flags & _RESUMABLE:  # in `double(double(xs))` one generator only reads from another
        return any(code.co_name in (*each.f_code.co_names, *each.f_code.co_freevars) for each in callers)
    # Two functions with the same decorator share the wrapper's code, but have different functions in their closures.
    inner = frame.f_locals if code.co_freevars else {}
    outer = callers[-1].f_locals if code.co_freevars else {}
    return all(inner.get(name) is outer.get(name) for name in code.co_freevars if callable(inner.get(name)))


def _trace_this_thread() -> Tracer | None:
    tracers = [recording.on_call for recording in _open]
    tracer = _together(tracers)
    sys.settrace(tracer)
    if tracer is None and sys.getprofile() is _on_native_call:
        sys.setprofile(None)
    return tracer


def _together(tracers: list[Tracer]) -> Tracer | None:
    if len(tracers) < 2:
        return tracers[0] if tracers else None

    def tell_each(frame: FrameType, event: str, argument: object) -> Tracer | None:
        answers = [tracer(frame, event, argument) for tracer in tracers]
        return _together([answer for answer in answers if answer])

    return tell_each


def _on_first_call(frame: FrameType, event: str, argument: object) -> Tracer | None:
    tracer = _trace_this_thread()
    return tracer(frame, event, argument) if tracer else None


def _on_native_call(frame: FrameType, event: str, callee: Any) -> None:
    if event == "c_call" and (callee.__name__ in _native_names or "*" in _native_names):
        for recording in _open:
            recording.on_native_call(frame, callee)
