"""Answers a front end's questions about the stack and the variables, whose `__repr__` may be slow or broken."""

import ast
import inspect
import itertools
import json
import os
import reprlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from ipykernel.jsonutil import encode_images, json_clean

from ares_kernel.kernel.debugger.protocol import DebugRequest, Json, Refused, failure, success
from ares_kernel.kernel.debugger.tracer import Sources, is_visible
from ares_kernel.kernel.execution.trusted_cells import split_last_expression
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.language import _
from ares_kernel.trust.attribution import Kind, mark, responsible, stack
from ares_kernel.violations.errors import Reported, error_for
from ares_kernel.watch.limit import time_limit

T = TypeVar("T")

FILENAME = "<debugger>"  # of code that the user types at a breakpoint, which runs as student code
MAX_SHOWN = 300  # variables of one scope, or parts of one value
MAX_CHARACTERS = 200
_MAX_RESULT = 10_000  # characters of a result or an error
_SECONDS_FOR_ONE = 1
_SECONDS_FOR_ALL = 2  # after this time, the rest of a listing shows only types
_SCALARS = (type(None), bool, float, complex, str)

Attempt = Callable[[Callable[[], Any], float], Any]  # runs a function with a timeout, or raises Refused
Named = Iterable[tuple[str, object]]


class VariableScope(NamedTuple):
    """A namespace, which is listed by its names and not as a dictionary."""

    names: Mapping[str, object]
    hidden: Mapping[str, object]

    def named(self) -> Named:
        for name, value in list(self.names.items()):
            is_the_shells = name in self.hidden and self.hidden[name] is value
            if not is_the_shells and not str(name).startswith("__"):
                yield str(name), value


class Variables:
    """Assigns a number to each value that a front end may expand. It is used only on the watched thread."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._numbers = itertools.count(1)
        self._values: dict[int, object] = {}

    def forget(self) -> None:
        """Drops all references before the code resumes, so that the debugger keeps no object alive."""
        self._values.clear()

    def refer_to(self, value: object) -> int:
        number = next(self._numbers)
        self._values[number] = value
        return number

    def parts_of(self, reference: int) -> list[Json]:
        value = self._values.get(reference)
        parts = self._attempt(lambda: list(itertools.islice(_parts(value), MAX_SHOWN + 1)), _SECONDS_FOR_ONE)
        deadline = time.monotonic() + _SECONDS_FOR_ALL
        listing = [self._describe(name, part, time.monotonic() < deadline) for name, part in parts[:MAX_SHOWN]]
        if len(parts) > MAX_SHOWN:
            note = _("Only the first {count} are shown.").format(count=MAX_SHOWN)
            listing.append({"name": "...", "value": note, "type": "", "variablesReference": 0})
        return listing

    def _describe(self, name: str, value: object, has_time: bool) -> Json:
        kind = type(value).__name__
        text = f"<{kind}>"
        unfolds = False
        if type(value) in _SCALARS:
            text = _SHORT.repr(value)
        elif has_time:
            try:
                text, unfolds = self._attempt(lambda: (_SHORT.repr(value), any(_parts(value))), _SECONDS_FOR_ONE)
            except Refused as refusal:
                text = f"<{kind}: {refusal}>"
        return {
            "name": name[:MAX_CHARACTERS],
            "evaluateName": name[:MAX_CHARACTERS],
            "value": text[:MAX_CHARACTERS],
            "type": kind[:MAX_CHARACTERS],
            "variablesReference": self.refer_to(value) if unfolds else 0,
        }


def is_opaque(value: object) -> bool:
    """Whether a value is an Ares object. Some are proxies, and inspecting one would call the examiner."""
    return any(str(kind.__module__).startswith("ares_kernel.") for kind in type(value).__mro__)


def _parts(value: Any) -> Named:
    if isinstance(value, VariableScope):
        return value.named()
    if is_opaque(value) or inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value):
        return ()
    if isinstance(value, Mapping):
        return ((_SHORT.repr(key), part) for key, part in value.items())
    is_array = hasattr(type(value), "__array_interface__") and getattr(value, "shape", ()) != ()
    if is_array or isinstance(value, list | tuple | set | frozenset | deque):
        return ((str(index), part) for index, part in enumerate(value))
    slots = [name for name, member in vars(type(value)).items() if inspect.ismemberdescriptor(member)]
    attributes = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return VariableScope(attributes | getattr(value, "__dict__", {}), {}).named()


class _Short(reprlib.Repr):
    """A shortened `repr` that takes no longer for a list of millions than for a list of twenty."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = self.maxdeque = self.maxdict = 20
        self.maxstring = self.maxlong = self.maxother = MAX_CHARACTERS

    def repr1(self, x: object, level: int) -> str:
        return f"<{type(x).__name__}>" if is_opaque(x) else super().repr1(x, level)

    def repr_dict(self, x: dict[object, object], level: int) -> str:
        """Keeps the dictionary's own order, which `reprlib` would sort."""
        if x and level <= 0:
            return "{...}"
        pairs = itertools.islice(x.items(), self.maxdict)
        texts = [f"{self.repr1(key, level - 1)}: {self.repr1(value, level - 1)}" for key, value in pairs]
        return "{" + ", ".join(texts + ["..."] * (len(x) > self.maxdict)) + "}"


_SHORT = _Short()


class Namespaces(NamedTuple):
    """The global and local namespaces of a paused frame, or of the notebook."""

    globals: dict[str, object]
    locals: dict[str, object]

    def merged(self) -> dict[str, object]:
        """Returns the globals plus the locals, because an evaluated comprehension or lambda sees only globals."""
        return self.globals if self.locals is self.globals else {**self.globals, **self.locals}


def evaluate(statements: list[ast.stmt], namespaces: Namespaces) -> object:
    """Returns the value of the last statement, if that is an expression."""
    names = namespaces.merged()
    before = dict(names)
    try:
        for part in split_last_expression(ast.Module(statements, [])):
            code = compile(part, FILENAME, "exec" if isinstance(part, ast.Module) else "eval", dont_inherit=True)
            mark(code, Kind.STUDENT)
            result = eval(code, names)
        return result
    finally:
        for name, value in list(names.items()):
            if name not in before or before[name] is not value:
                namespaces.locals[name] = value


class Inspector:
    """Answers debug requests on the watched thread, at a breakpoint or between two cells."""

    def __init__(self, sandbox: Sandbox, sources: Sources) -> None:
        self._sandbox = sandbox
        self._variables = Variables(self._attempt)
        self._sources = sources
        self._frames: dict[int, tuple[FrameType, Namespaces]] = {}  # by number, newest first
        self._handlers: dict[str, Callable[[DebugRequest], Json]] = {
            "stackTrace": self._stack_trace,
            "scopes": self._scopes,
            "variables": lambda request: self._listing(request.number("variablesReference")),
            "inspectVariables": lambda request: self._listing(self._scope(sandbox.shell.user_ns)),
            "richInspectVariables": self._render,
            "copyToGlobals": self._copy_to_globals,
            "evaluate": self._evaluate,
            "source": lambda request: {"content": sources.text(request.text("source", "path"))},
            "modules": lambda request: {"modules": sources.own_modules()},
        }

    def select_stack(self, newest: FrameType | None) -> None:
        """Sets the stack to inspect. Locals are read only once, since reading them again would undo an assignment."""
        self._variables.forget()
        frames = enumerate(filter(is_visible, stack(newest)), start=1)
        self._frames = {number: (frame, Namespaces(frame.f_globals, frame.f_locals)) for number, frame in frames}

    def answer(self, request: DebugRequest) -> bytes:
        """Handles a request and returns the outcome as JSON."""
        cards = self._sandbox.cards
        cards.muted = request.command != "evaluate"  # the panel inspects things that the user did not ask for
        try:
            outcome = json.dumps(success(self._handlers[request.command](request)))
            if len(outcome) > self._sandbox.config.policy.limits.output:
                raise Refused(_("This is too large to show."))
        except Refused as refusal:
            outcome = json.dumps(failure(str(refusal)))
        finally:
            cards.muted = False
        return outcome.encode()

    def _attempt(self, function: Callable[[], T], seconds: float) -> T:
        """Calls a function that may run notebook code. Only an interrupt or a stop of the whole cell propagates."""
        try:
            with time_limit(seconds):
                try:
                    return function()
                except Exception as error:  # converting it to text can run notebook code too
                    raise Refused(_one_line(error)) from None
        except (Reported, SystemExit) as error:
            if (job := self._sandbox.watcher.job) and job.stop:
                raise
            raise Refused(_one_line(error)) from None

    @property
    def _timeout(self) -> float:
        return self._sandbox.config.rules[self._sandbox.cell.policy].limits.timeout

    def _namespaces(self, number: int) -> Namespaces:
        if number in self._frames:
            return self._frames[number][1]
        return Namespaces(self._sandbox.shell.user_global_ns, self._sandbox.shell.user_ns)

    def _scope(self, names: dict[str, object]) -> int:
        return self._variables.refer_to(VariableScope(names, self._sandbox.shell.user_ns_hidden))

    def _listing(self, reference: int) -> Json:
        return {"variables": self._variables.parts_of(reference)}

    def _stack_trace(self, request: DebugRequest) -> Json:
        frames = [self._describe(number, frame) for number, (frame, _names) in self._frames.items()]
        return {"stackFrames": frames, "totalFrames": len(frames)}

    def _describe(self, number: int, frame: FrameType) -> Json:
        code = frame.f_code
        source = self._sources.of(code.co_filename)
        name = os.path.basename(self._sandbox.places.origin(code.co_filename))
        return {
            "id": number,
            "name": code.co_name,
            "line": (frame.f_lineno or code.co_firstlineno) + source.offset,
            "column": 1,
            "source": {"name": name, "path": source.path, "sourceReference": 0},
        }

    def _scopes(self, request: DebugRequest) -> Json:
        """Lists a frame's scopes. Front ends expect the names "Locals" and "Globals"."""
        namespaces = self._namespaces(request.number("frameId"))
        scopes = {"Locals": self._scope(namespaces.locals), "Globals": self._scope(namespaces.globals)}
        return {"scopes": [{"name": name, "variablesReference": scopes[name], "expensive": False} for name in scopes]}

    def _variable(self, name: str, frame: int) -> object:
        names = self._namespaces(frame).merged()
        if name not in names:
            raise Refused(_("There is no variable {name} here.").format(name=name))
        return names[name]

    def _render(self, request: DebugRequest) -> Json:
        value = self._variable(request.text("variableName"), request.number("frameId"))
        formatter = self._sandbox.shell.display_formatter
        if formatter is None or is_opaque(value):
            return {"data": {"text/plain": f"<{type(value).__name__}>"}, "metadata": {}}

        def render() -> Json:
            data, metadata = formatter.format(value)
            return dict(json_clean({"data": encode_images(data), "metadata": metadata}))

        return self._attempt(render, self._timeout)

    def _copy_to_globals(self, request: DebugRequest) -> Json:
        value = self._variable(request.text("srcVariableName"), request.number("srcFrameId"))
        name = request.text("dstVariableName")
        if not name.isidentifier():
            raise Refused(_("A variable cannot be called {name}.").format(name=name))
        self._sandbox.shell.user_ns[name] = value
        return {}

    def _evaluate(self, request: DebugRequest) -> Json:
        """Evaluates the user's code. Errors are returned as results, as JupyterLab does not show failed requests."""
        namespaces = self._namespaces(request.number("frameId"))

        def run() -> str:
            statements = ast.parse(request.text("expression").strip(), FILENAME).body
            policy = responsible().origin.policy
            if violation := self._sandbox.check_cell(statements, FILENAME, policy):
                violation.place = None
                self._sandbox.cards.show(violation)
                raise error_for(violation)
            value = evaluate(statements, namespaces)
            return "" if value is None else repr(value)

        try:
            result = self._attempt(run, self._timeout)
        except Refused as refusal:
            result = str(refusal)
        return {"result": result[:_MAX_RESULT], "variablesReference": 0}


def _one_line(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:_MAX_RESULT]
    except Exception:  # its class has a broken __str__
        return type(error).__name__
