"""Computes a checksum of each notebook variable, so that a restore can tell which ones came back different.

A checksum is that of the value's pickle, which is never stored or loaded. Pickle stores functions and classes only by
name, so they are described here. The notebook must not notice any of this. So a value gets no checksum if pickling it
would run the notebook's code or that of an unknown library, or would take long.
"""

import contextlib
import functools
import gc
import io
import pickle
import sys
import time
import types
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ares_kernel.protocol.state import DELETED, NO_CHECKSUM

_MAX_BYTES = 32 * 2**20  # of one variable
_MAX_SECONDS = 0.05  # of CPU time, for one variable
_MAX_TOTAL_SECONDS = 0.2  # this must fit into the margin that the supervisor adds to a cell's timeout
_GROUP_SIZE = 25  # checking small variables in groups takes a third of the time
_MAX_SECONDS_IN_GROUP = 0.0005

# The packages whose pickling methods have no side effects. Those of itertools warn that they are deprecated.
_KNOWN_PACKAGES = sys.stdlib_module_names - {"itertools"} | {"numpy", "pandas", "pyarrow", "scipy", "sklearn"}
_HOOKS = {"__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__", "__getnewargs_ex__"}
_HOOKS |= {"__class__", "__getattr__", "__getattribute__"}
_CONTAINER_HOOKS = _HOOKS | {"__iter__", "__getitem__", "items"}
_WRAPPERS: tuple[type, ...] = (
    *(property, staticmethod, classmethod, types.MethodType, types.CellType, types.MappingProxyType),
    *(type({}.keys()), type({}.values()), type({}.items()), type(functools.cache(len))),
)


class Checksums:
    """Remembers the checksums that this process has reported."""

    def __init__(
        self,
        namespace: Mapping[str, object],
        hidden: Mapping[str, object],
        is_own: Callable[[str], bool] = lambda name: False,
    ) -> None:
        """`is_own` says whether the module of this name is the student's."""
        self._is_own = functools.cache(is_own)
        self._namespace = namespace
        self._hidden = hidden  # what IPython itself has put there
        self._module_count = 0
        self._own: list[str] = []
        self._reported: dict[str, str] = {}
        self._seconds: dict[str, float] = {}  # what each variable took the last time
        self._slow_ids: dict[str, int] = {}  # the values that took too long to be tried again
        self._groups: dict[tuple[str, ...], str] = {}  # the checksums that the groups had the last time

    def changes(self) -> Iterator[tuple[str, str]]:
        """Yields the name and the checksum of each variable that has changed since the last call."""
        found = self._measure()
        for name, checksum in (dict.fromkeys(self._reported, DELETED) | found).items():
            if self._reported.get(name) != checksum:
                yield name, checksum
        self._reported = found

    def _measure(self) -> dict[str, str]:
        end = time.thread_time() + _MAX_TOTAL_SECONDS
        variables = {
            name: value
            for name, value in dict(self._namespace).items()
            if type(name) is str and name != "_" and not name.startswith(("__", "_VSCODE"))
            if value is not self._hidden.get(name, self)
        }
        variables |= self._in_own_modules()
        found = dict.fromkeys(variables, NO_CHECKSUM)
        for name in self._unchanged(variables, end):
            found[name] = self._reported[name]
            del variables[name]
        for name in sorted(variables, key=lambda name: self._seconds.get(name, 0)):
            start = time.thread_time()
            if start < end and self._slow_ids.get(name) != id(variables[name]):
                found[name] = checksum_of(variables[name])
                self._seconds[name] = time.thread_time() - start
                self._slow_ids[name] = id(variables[name]) if self._seconds[name] >= _MAX_SECONDS else 0
        return found

    def _in_own_modules(self) -> dict[str, object]:
        """Returns their variables, and the attributes of their classes, under dotted names."""
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            self._own = [
                name for name in list(sys.modules) if name != "__main__" and self._is_own(name.partition(".")[0])
            ]
        found = {}
        pending: list[tuple[str, object]] = [(name, sys.modules[name]) for name in self._own if name in sys.modules]
        for prefix, owner in pending:
            for name, value in list(vars(owner).items()):
                if type(name) is not str or name.startswith(("__", "_abc_")):
                    continue
                if issubclass(type(value), type):
                    if vars(value).get("__module__") == prefix:
                        pending.append((f"{prefix}.{name}", value))
                elif not issubclass(type(value), (types.ModuleType, types.FunctionType, *_WRAPPERS)):
                    found[f"{prefix}.{name}"] = value
        return found

    def _unchanged(self, variables: Mapping[str, object], end: float) -> list[str]:
        """Returns the small variables whose whole group has the same checksum as the last time."""
        small = [
            name
            for name, checksum in self._reported.items()
            if name in variables and checksum != NO_CHECKSUM and self._seconds[name] < _MAX_SECONDS_IN_GROUP
        ]
        before, self._groups = self._groups, {}
        for index in range(_GROUP_SIZE, len(small) + 1, _GROUP_SIZE):
            group = tuple(small[index - _GROUP_SIZE : index])
            if time.thread_time() < end:
                self._groups[group] = checksum_of([variables[name] for name in group])
        return [
            name for group, new in self._groups.items() if before.get(group) == new != NO_CHECKSUM for name in group
        ]


def checksum_of(value: object) -> str:
    sink = _Sink()
    pickler = _Pickler(sink)
    try:
        if type(value) is str:
            sink.check(len(value))  # before pickle makes an encoded copy
        pickler.dump(value)
    except Exception:
        return NO_CHECKSUM
    finally:
        pickler.clean_up()
    return f"{sink.size:x}-{sink.crc:x}"


class _Sink:
    """A file that keeps only the size and the checksum of what is written to it."""

    def __init__(self) -> None:
        self.size = 0
        self.crc = 0
        self._end = time.thread_time() + _MAX_SECONDS

    def check(self, more: int = 0) -> None:
        if self.size + more > _MAX_BYTES or time.thread_time() > self._end:
            raise pickle.PicklingError("the value is too large")

    def write(self, data: bytes) -> None:
        raw = pickle.PickleBuffer(data).raw()
        self.check(len(raw))
        self.size += len(raw)
        self.crc = zlib.crc32(raw, self.crc)


class _Pickler(pickle.Pickler):
    def __init__(self, sink: _Sink) -> None:
        super().__init__(sink, protocol=5)
        self._sink = sink
        self._had_slot_names: dict[type, bool] = {}  # for each class that was checked

    def reducer_override(self, obj: Any) -> Any:
        """Pickle calls this for every object except plain numbers, strings and containers."""
        if obj is tuple:
            return NotImplemented
        kind = type(obj)
        if kind is types.FunctionType:
            return tuple, (), _describe_function(obj)  # as the state, because that may refer back to the object
        if hasattr(kind if issubclass(kind, type) else type(kind), "is_remote"):
            raise pickle.PicklingError("it is a proxy, and the examiner does not answer between cells")
        if (description := _describe(obj)) is not None:
            return tuple, (), description
        self._sink.check()
        if kind not in self._had_slot_names:
            _check_hooks(kind)
            self._had_slot_names[kind] = "__slotnames__" in vars(kind)
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
            self._sink.check(obj.nbytes)  # before numpy makes a copy
        return NotImplemented

    def clean_up(self) -> None:
        """Removes the attribute that pickle adds to classes."""
        for kind, had_slot_names in self._had_slot_names.items():
            if not had_slot_names:
                with contextlib.suppress(AttributeError, TypeError):
                    type.__delattr__(kind, "__slotnames__")


def _check_hooks(kind: type) -> None:
    hooks = _CONTAINER_HOOKS if issubclass(kind, list | tuple | dict | set | frozenset | deque) else _HOOKS
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] not in _KNOWN_PACKAGES and not hooks.isdisjoint(vars(base)):
            raise pickle.PicklingError("pickling it would run unknown code")


def _describe(obj: Any) -> object:
    """Returns a substitute for an object that pickle refuses or stores only by name, and otherwise None."""
    kind = type(obj)
    if issubclass(kind, types.ModuleType):
        return object.__getattribute__(obj, "__name__")
    if issubclass(kind, type):
        if _is_importable(obj):
            return obj.__module__, obj.__qualname__
        own = {key: value for key, value in vars(obj).items() if callable(value) or not key.startswith(("__", "_abc_"))}
        return obj.__qualname__, obj.__bases__, own
    if kind is types.CodeType:
        return _describe_code(obj)
    if kind is types.BuiltinFunctionType:
        return obj.__qualname__, obj.__self__
    if kind.__name__ == "cython_function_or_method":
        return obj.__module__, obj.__qualname__
    if kind in _WRAPPERS:
        return gc.get_referents(obj)
    if kind in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom) and obj.closed:
        return "a closed file"
    return None


def _describe_function(function: types.FunctionType) -> object:
    if _is_importable(function):
        return function.__module__, function.__qualname__
    state = function.__defaults__, function.__kwdefaults__, function.__closure__, vars(function)
    return function.__qualname__, _describe_code(function.__code__), state


def _describe_code(code: types.CodeType) -> object:
    return code.co_code, code.co_consts, code.co_names, code.co_varnames


def _is_importable(obj: type | types.FunctionType) -> bool:
    return obj.__module__ != "__main__" and "<locals>" not in obj.__qualname__
