"""The operations that one side performs on its own objects when the other side requests them."""

import copy
import dataclasses
import doctest
import importlib
import inspect
import types
import typing
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.codec.untrusted import as_tuple, exactly
from ares_kernel.examiner.proxies.classes import SPECIAL, is_proxy

# These inspect an object in ways that a proxy cannot forward, so for a proxy they run in the other process.
FORWARDED = [
    *((inspect, name) for name in ("getsourcelines", "isabstract", "signature")),
    *((dataclasses, name) for name in ("fields", "asdict", "astuple", "replace")),
    (typing, "get_type_hints"),
    (importlib, "reload"),
    (doctest, "testmod"),
]
_BUILTIN: dict[str, Callable[..., object]] = {
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "__call__": lambda function, /, *args, **options: function(*args, **options),
    "__copy__": copy.copy,
    "__deepcopy__": copy.deepcopy,
    "__dir__": dir,
    "__hash__": hash,
    "__await__": lambda awaitable: Awaited(awaitable),
    "entry": inspect.getattr_static,
    "set member": lambda owner, name, value: setattr(owner, name, _as_member(value)),
    "inherited": lambda owner, instance, name: inspect.getattr_static(owner, name).__get__(instance, type(instance)),
}


@dataclass(frozen=True, slots=True)
class Awaited:
    """A result that is still to be awaited, which only the outermost call can do."""

    awaitable: Awaitable[object]


def operation(verb: str) -> Callable[..., object]:
    if verb in _BUILTIN:
        return _BUILTIN[verb]
    if verb not in SPECIAL:
        raise TypeError(f"there is no operation {verb!s:.40}")

    def special(value: object, /, *args: object, **options: object) -> object:
        method = getattr(type(value), verb, None)
        if method is None:
            raise TypeError(f"{type(value).__name__!r} object has no {verb}")
        return method(value, *args, **options)

    return special


def _as_member(value: object) -> object:
    """Wraps a function's proxy in a real function, because the proxy would not bind as a method."""
    if is_proxy(value) and inspect.isfunction(value):
        return lambda *args, **options: value(*args, **options)
    return value


def subclass(name: str, bases: tuple[type, ...], members: tuple[tuple[str, object], ...]) -> type:
    """Creates a class that a test has defined. Its methods run in the examiner."""
    body = {key: _as_member(value) for key, value in members}
    return types.new_class(name, bases, exec_body=lambda namespace: namespace.update(body, __module__="__main__"))


def encode_signature(function: Callable[..., object]) -> Parts:
    found = inspect.signature(function)
    return found.return_annotation, *((p.name, int(p.kind), p.default, p.annotation) for p in found.parameters.values())


def decode_signature(returns: object, *parameters: object) -> inspect.Signature:
    made = [
        inspect.Parameter(
            exactly(str, name), inspect._ParameterKind(exactly(int, kind)), default=default, annotation=annotation
        )
        for name, kind, default, annotation in map(as_tuple, parameters)
    ]
    return inspect.Signature(made, return_annotation=returns)
