"""Lets `isinstance`, `type`, `id` and `issubclass` in a test answer for the student's object, not for its proxy."""

import ast
import builtins
import contextlib
from typing import Any

from ares_kernel.examiner.proxies.classes import RemoteMember, RemoteType, apparent_class, is_proxy, remote_class
from ares_kernel.trust.pristine import PRISTINE
from ares_kernel.trust.stand_in import stand_in_for

_numbered: dict[int, object] = {}


def replace_isinstance() -> None:
    """Native code casts an object once `__class__` names a native type, and crashes if that was a proxy.

    So a proxy's `__class__` never names one. Only Python code, which calls this builtin, sees through the proxy.
    """
    real = builtins.isinstance

    @stand_in_for(real)
    def isinstance(value: object, classes: Any, /) -> bool:
        if real(value, classes):
            return True
        kind = type(value)
        if type(kind) is RemoteType:
            with contextlib.suppress(TypeError):  # a protocol with attributes, which `real` has checked already
                return issubclass(apparent_class(value), classes)
        return kind is RemoteMember and isinstance(value.entry, classes)  # type: ignore[attr-defined]

    PRISTINE.replace(builtins, "isinstance", isinstance)


def _type(value: object) -> object:
    """So that `type(model) is LinearRegression` holds for a proxy."""
    remote = remote_class(type(value))
    if remote and remote.is_large:
        return remote.passes_for
    return (remote and remote.peer.real_class(remote)) or vars(type(value)).get("_ares_origin", type(value))


def _id(value: object) -> int:
    """A proxy that is let go would pass its address on to the next one."""
    if is_proxy(value):
        _numbered[id(value)] = value
    return id(value)


def _issubclass(kind: type, bases: type | tuple[type, ...]) -> bool:
    """A stand-in cannot derive from a class such as `Enum` or `tuple`."""
    remote = remote_class(kind)
    return issubclass(kind, bases) or bool(remote and remote.peer.ask("forward", "builtins", "issubclass", kind, bases))


_CALLS = {("type", 1), ("id", 1), ("issubclass", 2)}
_IN_PLACE_OF = {id(type): _type, id(id): _id, id(issubclass): _issubclass}


def see_through_proxies(tree: ast.Module, namespace: dict[str, object]) -> None:
    """The name is still looked up as written, because a test may have an `id` of its own."""
    namespace["__in_place_of__"] = lambda function: _IN_PLACE_OF.get(id(function), function)
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Call) and (getattr(node.func, "id", ""), len(node.args)) in _CALLS:
            node.func = ast.copy_location(ast.Call(ast.Name("__in_place_of__", ast.Load()), [node.func], []), node.func)
