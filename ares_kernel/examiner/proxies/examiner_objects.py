"""Decides which objects the examiner sends, what the student's code may do with them, and what it accepts in return."""

import datetime
import importlib
import inspect
import io
import logging
import numbers
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from types import CodeType, FrameType, FunctionType, MethodType, TracebackType
from typing import Any

from ares_kernel.examiner.codec import standard_types
from ares_kernel.examiner.codec.packing import CannotCross, exactly
from ares_kernel.examiner.codec.standard_types import ATOMS, Parts
from ares_kernel.examiner.proxies import classes
from ares_kernel.examiner.proxies.classes import Ask, RemoteClass, is_proxy, remote_class
from ares_kernel.examiner.proxies.objects import Objects, Reference, find, is_plain_class
from ares_kernel.examiner.proxies.student_objects import rebuild_traceback
from ares_kernel.kernel.sandbox import Sandbox
from ares_kernel.language import _
from ares_kernel.trust.attribution import Kind, is_a, kind_of
from ares_kernel.violations.errors import Reported

log = logging.getLogger(__name__)

_INTERNAL_TYPES = (FrameType, CodeType, TracebackType)
_STREAMS = (io.IOBase, sqlite3.Connection, sqlite3.Cursor)
_ITERATING = ("__iter__", "__next__", "__len__", "__contains__")
_MOCK_INTERNALS = ("configure_mock", "attach_mock", "mock_add_spec")
_DESCRIBING = ("__name__", "__qualname__")
_HARMLESS_CLASSES = (object, type(None), inspect.Parameter.empty, datetime.tzinfo)


def _is_callback(value: object) -> bool:
    if not callable(value) or is_proxy(value):
        return False
    function = inspect.unwrap(getattr(value, "__func__", value))
    return type(function) is FunctionType and kind_of(function.__code__) is Kind.CALLBACK


def _is_offered_class(kind: type) -> bool:
    return issubclass(kind, Exception) or _is_callback(vars(kind).get("__init__"))


def is_offered(value: object, module: str) -> bool:
    """Whether the student's code may import this member of a trusted module."""
    if isinstance(value, type) and not is_proxy(value) and value.__module__ == module:
        return _is_offered_class(value)
    return inspect.isfunction(value) and _is_callback(value)


def _is_function(value: object) -> bool:
    return inspect.isroutine(value) or type(value).__module__ == "functools"


def _is_mock(value: object) -> bool:
    return any(kind.__module__ == "unittest.mock" for kind in type(value).__mro__)


class ExaminerObjects(Objects):
    """The handles and proxies of the examiner's process."""

    def __init__(
        self,
        ask: Ask,
        sandbox: Sandbox,
        fault: Callable[[CannotCross], BaseException],
        *,
        sends: Sequence[Reference],
        accepts: Sequence[Reference],
    ) -> None:
        def is_own_module(module: str) -> bool:
            return module in self._trusted or sandbox.modules.is_own(module)

        super().__init__(ask, is_own_module, sends, accepts)
        self.classes: dict[str, type] = {}  # of set-up cells
        self.asked_for = set(sandbox.config.seal.solution("classes"))  # the student's classes with trusted operators
        self.adopted: dict[int, tuple[object, object]] = {}  # by identity: an original, and the proxy of its copy
        self.sandbox = sandbox
        self._fault = fault
        self._trusted = {
            *sandbox.config.modules,
            *(name.removesuffix(".py").replace("/", ".") for name in sandbox.config.grading.test_files),
        }
        self._imports = sandbox.config.seal.solution("imports")

    def shared_classes(self) -> Mapping[str, object]:
        return self.classes

    def is_instructors(self, kind: type) -> bool:
        return kind.__module__ == "__main__" or kind.__module__ in self._trusted

    # Sending to the student's process.

    def may_have_proxy(self, value: object) -> bool:
        """Whether the value may be sent as a proxy. Otherwise it is sent as a copy, or not at all."""
        kind = type(value)
        if issubclass(kind, _INTERNAL_TYPES):
            raise CannotCross(_("a {kind} of the examiner's").format(kind=kind.__name__))
        has_state = self.is_instructors(kind) or _is_mock(value) or issubclass(kind, (*_STREAMS, Iterator, MappingView))
        if self.sends_read_only and (has_state or kind is MethodType):
            raise CannotCross(_("an object of the test's that the student's code could change"))
        return _is_function(value) or has_state

    def adopt(self, handle: int, proxy: object) -> None:
        """Makes the test's object forward to the student's copy, after the student's code has changed that copy."""
        value = self.held[handle]
        kind = type(value)
        if not is_proxy(proxy) or self.encode_as("copy", value) is None:
            raise CannotCross(_("a change to an object that was not handed over as a copy"))
        members: dict[str, object] = {
            name: _forwarding_method(proxy, name) for name in classes.SPECIAL if hasattr(type(proxy), name)
        }
        members["__getattribute__"] = lambda _, name: kind if name == "__class__" else getattr(proxy, name)
        members["__setattr__"] = lambda _, name, new: setattr(proxy, name, new)
        members["__slots__"] = ()
        metaclass: type[type] = type(kind)
        try:
            value.__class__ = metaclass(kind.__name__, (kind,), members)
        except TypeError:
            what = _("a {kind} that the student's code has changed in place")
            raise CannotCross(what.format(kind=kind.__name__)) from None
        self.adopted[id(value)] = (value, proxy)

    def describes(self, kind: type, name: str) -> bool:
        return name in classes.SPECIAL and not self._is_guarded(kind)

    def _is_guarded(self, kind: type) -> bool:
        """Whether the student's code may access only the callbacks of this class."""
        members = (member for base in kind.__mro__[:-1] for member in vars(base).values())
        return any(base.__module__ in self._trusted for base in kind.__mro__) or any(map(_is_callback, members))

    def permits(self, verb: str, value: object, name: object = None, *_: object) -> bool:
        """Whether the student's code may perform this operation on an object in the examiner."""
        kind = type(value)
        if is_proxy(value) or standard_types.kind_of(kind) or kind in ATOMS:
            return False
        if verb == "getattr" and name in _DESCRIBING and (inspect.isroutine(value) or isinstance(value, type)):
            return True
        if isinstance(value, type):
            is_open = not self._is_guarded(value) or _is_offered_class(value)
            return verb == "__call__" and self.is_instructors(value) and is_open
        if self.is_instructors(kind) and self._is_guarded(kind):
            if isinstance(value, BaseException) and verb == "getattr":
                return bool(name == "args")
            return verb == "getattr" and _is_callback(inspect.getattr_static(kind, exactly(str, name), None))
        if self.is_instructors(kind) or _is_mock(value) or issubclass(kind, _STREAMS):
            if verb.endswith("attr"):
                return not exactly(str, name).startswith("_") and name not in _MOCK_INTERNALS
            return verb in classes.SPECIAL - {"__await__"}
        if issubclass(kind, Iterator | MappingView):
            return verb in _ITERATING or (verb == "getattr" and name in ("send", "close"))
        return verb == "__call__" and _is_function(value) and not self.library_name(value)

    # Receiving from the student's process.

    def by_name(self, module: str, qualname: str) -> object:
        """Resolves a name, but only if the object is harmless to call or the instructor's solution imports it."""
        if (module, qualname) in (("matplotlib.pyplot", ""), ("pylab", "")):
            return None  # its figures are in the student's process
        found = find(module, qualname)
        if is_a(found, type) and not remote_class(found):
            is_error = issubclass(found, BaseException) and not issubclass(found, Reported)
            if (is_error and not self.is_instructors(found)) or _is_safe_to_call(found):
                return found
        for source, _colon, name in (entry.partition(":") for entry in self._imports):
            if source.partition(".")[0] != module.partition(".")[0] or self.is_own_module(source):
                continue
            if qualname and qualname == name:
                return getattr(importlib.import_module(source), name)
            if not qualname and (f"{source}.".startswith(f"{module}.") or module == f"{source}.{name}"):
                return importlib.import_module(module)
        return None

    def real_class(self, remote: RemoteClass) -> type | None:
        if remote.handle == 0 and remote.module == "__main__":
            return self.classes.get(remote.qualname)
        found = super().real_class(remote)
        if found is None or found in ATOMS or standard_types.kind_of(found) or self.is_instructors(found):
            return None
        return None if issubclass(found, (type, Reported)) else found

    def may_pass_for(self, kind: type) -> bool:
        return is_plain_class(kind)

    def traceback_from(self, frames: Parts) -> TracebackType | None:
        return rebuild_traceback(frames, self.sandbox.shell)

    def _has_operators(self, kind: type) -> bool:
        remote = remote_class(kind)
        assert remote
        if remote.is_library:
            return not remote.module.startswith(("unittest", "mock", "pytest", "_pytest"))
        return kind.__name__ in self.asked_for

    def operate(self, name: str, proxy: Any, *args: object) -> object:
        is_equality = name in ("__eq__", "__ne__")
        if not self._has_operators(type(proxy)):
            if name == "__hash__" or (is_equality and (self.is_decoding or args[0] is None or args[0] is proxy)):
                return classes.default_operator(name, proxy, *args)
            if name == "__contains__":
                return any(item is args[0] or item == args[0] for item in proxy)
            what = _("the operator {name} of the class {type}, which your solution does not define")
            raise self._fault(CannotCross(what.format(name=name, type=type(proxy).__name__)))
        answer = super().operate(name, proxy, *args)
        says_equal = is_equality and not self.is_decoding and answer is (name == "__eq__")
        if says_equal and not is_proxy(args[0]) and self._equals_anything(proxy, args[0]):
            what = _("an object of the class {type} that says it is equal to anything")
            raise self._fault(CannotCross(what.format(type=type(proxy).__name__)))
        return answer

    def _equals_anything(self, proxy: object, like: object) -> bool:
        noise = os.urandom(4)  # every other source is seeded
        decoy = 10**9 + int.from_bytes(noise) if isinstance(like, numbers.Number) else (noise.hex(),)
        try:
            return self.ask("__eq__", proxy, decoy) is True
        except Exception:
            log.debug("An object cannot be compared with a decoy", exc_info=True)
            return False


def _is_safe_to_call(kind: type) -> bool:
    """Most classes that are sent by value are safe. Path's methods and numpy.memmap can open files."""
    opens_files = str(kind.__module__).partition(".")[0] == "pathlib" or kind.__name__ == "memmap"
    return kind in _HARMLESS_CLASSES or kind in ATOMS or (bool(standard_types.kind_of(kind)) and not opens_files)


def _forwarding_method(proxy: object, name: str) -> Callable[..., object]:
    return lambda _, /, *args, **options: getattr(proxy, name)(*args, **options)
