"""Describes values for the Variables panel. That runs their `__repr__`, which may be slow, broken or endless."""

import inspect
import itertools
import reprlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ares_kernel.kernel.debugger.protocol import Json, Refused
from ares_kernel.language import _

MAX_SHOWN = 300  # variables of one scope, or parts of one value
MAX_CHARACTERS = 200
_SECONDS_FOR_ONE = 1
_SECONDS_FOR_ALL = 2  # after this time, the rest of a listing shows only types
_SCALARS = (type(None), bool, float, complex, str)

Attempt = Callable[[Callable[[], Any], float], Any]  # runs a function with a timeout, or raises Refused
Named = Iterable[tuple[str, object]]


class VariableScope:
    """A namespace, which is listed by its names and not as a dictionary."""

    def __init__(self, names: Mapping[str, object], hidden: Mapping[str, object]) -> None:
        self._names = names
        self._hidden = hidden

    def named(self) -> Named:
        for name, value in list(self._names.items()):
            is_the_shells = name in self._hidden and self._hidden[name] is value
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
