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
    """Replaces `isinstance` with a version that sees through proxies.

    Native code casts an object whose `__class__` is a native type, and crashes if that object is a proxy. So a proxy's
    `__class__` is never a native type. Only Python code, which calls this builtin, sees through the proxy.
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
    """Replaces `type`, so that `type(model) is LinearRegression` is true for a proxy."""
    remote = remote_class(type(value))
    if remote and remote.is_large:
        return remote.passes_for
    return (remote and remote.peer.real_class(remote)) or vars(type(value)).get("_ares_origin", type(value))


def _id(value: object) -> int:
    """Replaces `id`. It keeps the proxy alive, because the next proxy could otherwise reuse its address."""
    if is_proxy(value):
        _numbered[id(value)] = value
    return id(value)


def _issubclass(kind: type, bases: type | tuple[type, ...]) -> bool:
    """Replaces `issubclass`. It also asks the other side, because a stand-in cannot derive from `Enum` or `tuple`."""
    remote = remote_class(kind)
    return issubclass(kind, bases) or bool(remote and remote.peer.ask("forward", "builtins", "issubclass", kind, bases))


_CALLS = {("type", 1), ("id", 1), ("issubclass", 2)}
_IN_PLACE_OF = {id(type): _type, id(id): _id, id(issubclass): _issubclass}


def see_through_proxies(tree: ast.Module, namespace: dict[str, object]) -> None:
    """Redirects calls of `type`, `id` and `issubclass`. The name is still looked up, because a test may rebind it."""
    namespace["__in_place_of__"] = lambda function: _IN_PLACE_OF.get(id(function), function)
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Call) and (getattr(node.func, "id", ""), len(node.args)) in _CALLS:
            node.func = ast.copy_location(ast.Call(ast.Name("__in_place_of__", ast.Load()), [node.func], []), node.func)
