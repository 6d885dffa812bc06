"""Decides whether the student or the instructor is responsible for what the running code does.

A test calls the student's function, which calls the instructor's helper, which calls a library. A flag that says
"trusted code is running" cannot follow that, and would lend its rights to every thread left running. File names and
`__module__` cannot either: `compile` takes any name. So code objects are marked by identity when they are first run,
and each question is answered by walking the stack.

What still fails: a callable with no frame of its own, such as `functools.partial(os.remove, path)`, leaves no trace
on the stack. When trusted code calls one that a student handed over, it runs with the trusted rights.
"""

import functools
import inspect
import linecache
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from traceback import walk_tb
from types import CodeType, FrameType, TracebackType
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, Self, TypeVar

from ares_kernel.violations.record import Place

if TYPE_CHECKING:
    from typing_extensions import TypeIs

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., object])


class BuiltinStandIn(staticmethod):  # type: ignore[type-arg]
    """Like a builtin, it is pickled by name and does not become a method in a class: `class Bot: wait = time.sleep`."""

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self

    def __reduce__(self) -> str:
        return self.__name__


def stand_in_for(original: Callable[..., object]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Lets an Ares function replace one of Python's without affecting ordinary code."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        functools.update_wrapper(function, original, updated=())
        del vars(function)["__wrapped__"]  # it would let code bypass the guard
        return BuiltinStandIn(function) if inspect.isbuiltin(original) or type(original) is BuiltinStandIn else function

    return decorate


class Kind(Enum):
    """The owner of a piece of code. Unmarked code belongs to a library."""

    STUDENT = auto()
    GENERATED = auto()  # written by a library on the student's behalf
    TRUSTED = auto()
    CALLBACK = auto()  # trusted, and stays so when student code calls it
    TOP = auto()  # the top level of a trusted cell or module, while it runs


STUDENT_KINDS = (Kind.STUDENT, Kind.GENERATED)


class Origin(NamedTuple):
    """On whose behalf, and under which named policy, a stack or a thread runs."""

    trusted: bool = False
    policy: str | None = None


class _Mark(NamedTuple):
    """What is known of one code object, for as long as it lives."""

    kind: Kind
    code: "weakref.ref[CodeType]"
    policy: str | None  # for TOP: the named policy that applies
    globals: object  # for CALLBACK: the globals that the function was defined with


class Responsibility(NamedTuple):
    """The result of one walk down a thread's stack."""

    origin: Origin
    libraries: list[FrameType]  # the library frames above the newest other frame, newest first
    frame: FrameType | None  # the frame that decided


_marks: dict[int, _Mark] = {}
_threads = threading.local()
_tasks: "weakref.WeakKeyDictionary[object, Origin]" = weakref.WeakKeyDictionary()


def _set(code: CodeType, kind: Kind, policy: str | None = None, globals: object = None) -> None:
    key = id(code)
    forget = _marks.pop
    _marks[key] = _Mark(kind, weakref.ref(code, lambda _: forget(key, None)), policy, globals)


def mark(code: CodeType, kind: Kind) -> None:
    """Marks a code object and all code nested in it. An existing mark is never replaced."""
    if id(code) not in _marks:
        _set(code, kind)
        for constant in code.co_consts:
            if type(constant) is CodeType:
                mark(constant, kind)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield constant
            yield from nested_code(constant)


def call_as_student(function: Callable[..., R], args: Sequence[object], options: Mapping[str, object]) -> R:
    """While this frame is on the stack, the guard applies the student's rights."""
    return function(*args, **options)


mark(call_as_student.__code__, Kind.GENERATED)


class TrustedTop:
    """Marks trusted code as the top level of a cell or module for the duration of a `with` block."""

    def __init__(self, code: CodeType, policy: str | None) -> None:
        self._code = code
        self._policy = policy

    def __enter__(self) -> None:
        mark(self._code, Kind.TRUSTED)
        _set(self._code, Kind.TOP, self._policy)

    def __exit__(self, *_: object) -> None:
        _set(self._code, Kind.TRUSTED)


def kind_of(code: CodeType) -> Kind | None:
    """Returns None for library code."""
    found = _marks.get(id(code))
    return found.kind if found else None


def is_a(value: object, kind: type[R]) -> "TypeIs[R]":
    """Like `isinstance`, but ignores the value's `__class__`, so none of its code runs."""
    return issubclass(type(value), kind)


def is_students(value: object) -> bool:
    code = getattr(value, "__code__", None) if inspect.isfunction(value) else None
    return code is not None and kind_of(code) in STUDENT_KINDS


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    name = frame.f_globals.get("__name__")
    return name if type(name) is str else ""


def responsible(newest: FrameType | None = None) -> Responsibility:
    """Walks the stack from `newest` or the caller. The nearest student, callback or trusted top-level frame decides."""
    libraries: list[FrameType] = []
    decided: FrameType | None = None
    trusted = False
    above = True
    for frame in stack(newest or sys._getframe(1)):
        found = _marks.get(id(frame.f_code))
        if found is None:
            if above:
                libraries.append(frame)
            continue
        above = False
        if decided is None and found.kind is not Kind.TRUSTED:
            decided = frame
            trusted = found.kind is Kind.TOP or (found.kind is Kind.CALLBACK and frame.f_globals is found.globals)
        if found.kind is Kind.TOP:
            return Responsibility(Origin(trusted, found.policy), libraries, decided)
    starter = _starter()
    return Responsibility(Origin(trusted, starter.policy) if decided else starter, libraries, decided)


def _starter() -> Origin:
    if _tasks and (loop := sys.modules["asyncio"]._get_running_loop()):
        task = sys.modules["asyncio"].current_task(loop)
        if task is not None and task.get_coro() in _tasks:
            return _tasks[task.get_coro()]
    return thread_origin() or Origin()


def thread_origin() -> Origin | None:
    """Returns the current thread's origin, or None on a thread that belongs to the shell."""
    return getattr(_threads, "origin", None)


def adopt_thread(origin: Origin) -> None:
    _threads.origin = origin


def adopt_task(coroutine: object, origin: Origin) -> None:
    if inspect.iscoroutine(coroutine) and (origin != Origin() or thread_origin() != Origin()):
        _tasks.setdefault(coroutine, origin)


def callback(function: F) -> F:
    """Lets a function of a trusted cell or module keep the trusted rights when student code calls it.

    Anywhere else the decorator changes nothing.
    """
    inner = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(inner):
        raise TypeError(f"@callback marks a function or a method, not {type(function).__name__}; put it next to `def`")
    trusted = (Kind.TRUSTED, Kind.CALLBACK, Kind.TOP)
    if kind_of(sys._getframe(1).f_code) in trusted and kind_of(inner.__code__) in trusted:
        _set(inner.__code__, Kind.CALLBACK, globals=inner.__globals__)
    return function


# Finds the notebook line that a stack or a traceback points to.


def cache_source(source: str, filename: str) -> None:
    """Caches the source, so that tracebacks and `inspect` show the code that runs and need no access to the file."""
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)


def cached_lines(filename: str) -> list[str]:
    """Unlike `linecache.getlines`, this never opens a file."""
    entry = linecache.cache.get(filename, ())
    return entry[2] if len(entry) == 4 else []


class Places:
    """Maps frames to lines of cells and modules. Each kernel has one instance, and any thread may call it."""

    def __init__(self, folder: str, cell_number: Callable[[str], int | None]) -> None:
        self._folder = folder
        self._cell_number = cell_number
        self.typed: dict[str, str] = {}  # cells as they were typed, before IPython turned magics into calls

    def origin(self, filename: str) -> str:
        number = self._cell_number(filename)
        return f"Cell {number}" if number is not None else filename.removeprefix(self._folder + os.sep)

    def at(self, filename: str, line: int, function: str = "", trusted: bool = False) -> Place:
        lines = cached_lines(filename)
        source = lines[line - 1].strip() if 0 < line <= len(lines) else ""
        if "get_ipython()." in source and filename in self.typed:
            source = "".join(self.typed[filename].lstrip("\n").splitlines()[line - 1 : line]).strip()
        return Place(self.origin(filename), line, source, "" if function.startswith("<") else function, trusted)

    def of_stack(self, newest: FrameType | None) -> Place | None:
        return self._pick([(frame, frame.f_lineno) for frame in stack(newest)])

    def of_traceback(self, traceback: TracebackType) -> Place | None:
        return self._pick(list(walk_tb(traceback))[::-1])

    def _pick(self, newest_first: list[tuple[FrameType, int]]) -> Place | None:
        """Returns the newest line of student code or, if there is none, the newest line of trusted code."""
        lines = [(frame.f_code, line) for frame, line in newest_first if frame.f_code.co_filename in linecache.cache]
        lines = [(code, line) for code, line in lines if kind_of(code) not in (None, Kind.GENERATED)]
        if not lines:
            return None
        code, line = next((pair for pair in lines if kind_of(pair[0]) is Kind.STUDENT), lines[0])
        return self.at(code.co_filename, line or code.co_firstlineno, code.co_name, kind_of(code) is not Kind.STUDENT)
