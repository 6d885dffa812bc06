"""Tracks objects that are not sent by value: handles for local objects, and proxies for remote ones.

It also lets `isinstance`, `type`, `id` and `issubclass` in a test answer for the student's object, not for its proxy.
"""

import ast
import builtins
import contextlib
import functools
import itertools
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ares_kernel.examiner.codec.packing import CannotCross, as_class
from ares_kernel.examiner.codec.standard_types import Mutable, Parts, decode_attributes, encode_attributes
from ares_kernel.examiner.proxies import classes
from ares_kernel.examiner.proxies.classes import Ask, RemoteClass, RemoteType, is_proxy, own_state, remote_class
from ares_kernel.language import _
from ares_kernel.trust.attribution import BuiltinStandIn, is_a, stand_in_for
from ares_kernel.trust.pristine import PRISTINE

_numbered: dict[int, object] = {}


def replace_isinstance() -> None:
    """Replaces `isinstance` with a version that sees through proxies.

    Native code casts an object whose `__class__` is a native type, and crashes if that object is a proxy. So a proxy's
    `__class__` is never a native type. Only Python code, which calls this builtin, sees through the proxy.
    """
    real = builtins.isinstance

    @stand_in_for(real)
    def isinstance(value: object, kinds: Any, /) -> bool:
        if real(value, kinds):
            return True
        kind = type(value)
        if type(kind) is RemoteType:
            with contextlib.suppress(TypeError):  # a protocol with attributes, which `real` has checked already
                return issubclass(classes.apparent_class(value), kinds)
        return kind is classes.RemoteMember and isinstance(value.entry, kinds)  # type: ignore[attr-defined]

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


HEAP_TYPE = 1 << 9  # in `__flags__`
_IMMUTABLE_TYPE = 1 << 8  # only a class that is written in C has this flag
_NAMED = (type, FunctionType, BuiltinFunctionType, BuiltinStandIn)
_NAMELESS = {
    kind.__name__: kind
    for kind in [*vars(types).values(), *map(type, ({}.keys(), {}.values(), {}.items()))]
    if type(kind) is type
}


class Reference(NamedTuple):
    """An encoder and decoder for objects that are not sent by value. Both take an `Objects` as first argument."""

    tag: str
    encode: Callable[..., Parts | None]  # None for a value of another kind
    decode: Callable[..., object]


def find(module: str, qualname: str) -> object:
    """Looks up a name in a module that is already imported, without running any `__getattr__`."""
    if module == "builtins" and qualname in _NAMELESS:
        return _NAMELESS[qualname]
    found: object = sys.modules.get(module)
    for name in filter(None, qualname.split(".")):
        found = vars(found).get(name) if issubclass(type(found), ModuleType | type) else None
    return found


def is_plain_class(kind: type) -> bool:
    """Whether the class and its bases are pure Python, so that an instance is fully described by its attributes."""
    return all(
        base.__flags__ & HEAP_TYPE and not base.__flags__ & _IMMUTABLE_TYPE and "__new__" not in vars(base)
        for base in kind.__mro__[:-1]
    )


def not_shared(name: object = "") -> CannotCross:
    what = _("the class {name!s:.80} of a set-up cell, which could be made on one side only")
    return CannotCross(what.format(name=name))


class Objects:
    """The handles and proxies of one process. Each side's subclass decides what it sends and what it trusts."""

    keeps_large_values = False  # whether large values are sent as proxies

    def __init__(
        self, ask: Ask, is_own_module: Callable[[str], bool], sends: Sequence[Reference], accepts: Sequence[Reference]
    ) -> None:
        self.ask: Ask = ask
        self.is_own_module = functools.lru_cache(1024)(is_own_module)
        self.instance = Mutable(
            "instance",
            encode=encode_attributes,
            decode_into=decode_attributes,
            encode_head=type,
            decode_head=self._new_instance,
            fill_order=0,
        )
        self.clock = 0  # messages sent
        self.heard = 0  # the other side's clock in its latest message
        self.decoding_thread: int | None = None
        self.sends_read_only = False  # the message being encoded must not let the other side change anything
        self.stand_ins: dict[int, type] = {}  # for the other side's classes, by handle
        self.descriptions: dict[int, Parts] = {}  # of this side's classes, by identity
        self._sends = sends
        self._decoders = {reference.tag: reference.decode for reference in accepts}
        self._numbers = itertools.count(1)
        self.held: dict[int, object] = {}  # by handle
        self._handles: dict[int, tuple[int, int]] = {}  # by identity: the handle, and when it was last sent
        self._released: list[tuple[int, int]] = []  # the other side's handle, and its clock at that time
        self._proxies: dict[int, weakref.ref[object]] = {}
        self._own_stand_ins: dict[int, type] = {}  # for this side's classes, by identity

    @property
    def is_decoding(self) -> bool:
        return self.decoding_thread == threading.get_ident()

    # Methods that the codec calls.

    def encode(self, value: object) -> Parts:
        for tag, encode, _decode in self._sends:
            if (parts := encode(self, value)) is not None:
                return tag, *parts
        raise CannotCross(_("a {type}").format(type=type(value).__name__))

    def encode_as(self, tag: str, value: object) -> Parts | None:
        """Encodes the value with one particular encoder. Returns None if that encoder does not accept it."""
        return next(reference for reference in self._sends if reference.tag == tag).encode(self, value)

    def encode_large(self, value: object) -> Parts:
        """Encodes a large value as a proxy. It is called only if `keeps_large_values` is set."""
        return "large", self.hold(value), type(value)

    def decode(self, tag: str, *parts: object) -> object:
        return self._decoders[tag](self, *parts)

    # Methods that each side overrides.

    def shared_classes(self) -> Mapping[str, object]:
        """Maps names to objects, including the classes that set-up cells define in both processes."""
        raise NotImplementedError

    def by_name(self, module: str, qualname: str) -> object:
        """Returns the local library object with this name, or None if a proxy must be used."""
        raise NotImplementedError

    def operate(self, name: str, proxy: object, *args: object) -> object:
        if self.is_decoding and name == "__hash__":
            return own_state(proxy).get("hash") or 0
        if self.is_decoding and name in ("__eq__", "__ne__"):
            return classes.default_operator(name, proxy, *args)
        return self.ask(name, proxy, *args)

    def describes(self, kind: type, name: str) -> bool:
        """Whether the other side may learn that the class has this member."""
        return True

    def frames_of(self, error: BaseException) -> Parts:
        """Returns the part of the error's traceback that the other side may see."""
        return ()

    def traceback_from(self, frames: Parts) -> types.TracebackType | None:
        return None

    def may_pass_for(self, kind: type) -> bool:
        """Whether a proxy's `__class__` may be this class."""
        return True

    def real_class(self, remote: RemoteClass) -> type | None:
        """Returns the local class that a proxy may claim to be an instance of, if any."""
        found = find(remote.module, remote.qualname) if remote.is_library else None
        return found if is_a(found, type) and not remote_class(found) else None

    # Handles.

    def hold(self, value: object) -> int:
        known = self._handles.get(id(value))
        handle = known[0] if known else next(self._numbers)
        self.held[handle] = value
        self._handles[id(value)] = (handle, self.clock + 1)
        return handle

    def has_handle(self, value: object) -> bool:
        return id(value) in self._handles

    def drop(self, handle: int, heard: int) -> None:
        """Drops a handle, unless it was sent again after the other side released it. Classes are never dropped."""
        if handle not in self.held or isinstance(self.held[handle], type):
            return
        identity = id(self.held[handle])
        _, last_sent = self._handles[identity]
        if last_sent <= heard:
            del self._handles[identity]
            del self.held[handle]

    # Proxies.

    def proxy(self, handle: int, kind: type, hash_code: int | None = None) -> object:
        known = self._proxies.get(handle)
        if known is None or (proxy := known()) is None:
            proxy = classes.make_proxy(kind if remote_class(kind) else self._stand_in_for(kind), handle)
            self._proxies[handle] = weakref.ref(proxy, lambda _: self._proxies.pop(handle, None))
        own_state(proxy)["hash"] = hash_code
        return proxy

    def _stand_in_for(self, kind: type) -> type:
        if id(kind) not in self._own_stand_ins:
            remote = RemoteClass(self, 0, kind.__module__, kind.__qualname__, is_library=True)
            self._own_stand_ins[id(kind)] = classes.stand_in_for_local(remote, kind)
        return self._own_stand_ins[id(kind)]

    def release(self, handle: int) -> None:
        self._released.append((handle, self.heard))

    def take_released(self) -> tuple[tuple[int, int], ...]:
        """Returns the released handles, except those that have a proxy again.

        The garbage collector may free a proxy while a message that contains the same object is being decoded.
        """
        released = self._released
        self._released = []
        return tuple(entry for entry in released if entry[0] not in self._proxies)

    # Classes and library objects that both sides have.

    def is_shared(self, kind: type) -> bool:
        return self.shared_classes().get(kind.__name__) is kind and kind.__module__ == "__main__"

    def is_shared_instance(self, value: object) -> bool:
        kind = type(value)
        return type(kind) is not RemoteType and self.is_shared(kind) and is_plain_class(kind)

    def _new_instance(self, head: object) -> object:
        kind = as_class(head)
        if not self.is_shared(kind) or not is_plain_class(kind):
            raise not_shared()
        return object.__new__(kind)

    def library_name(self, value: object) -> tuple[str, str] | None:
        if is_a(value, ModuleType):
            module = value.__name__
            qualname = ""
        elif issubclass(type(value), _NAMED) or type(value).__module__.startswith("numpy"):
            module = getattr(value, "__module__", None) or type(value).__module__
            qualname = getattr(value, "__qualname__", "") or getattr(value, "__name__", "?")
        else:
            return None
        is_library = isinstance(module, str) and module != "__main__" and find(module, qualname) is value
        return (module, qualname) if is_library and not self.is_own_module(module) else None
