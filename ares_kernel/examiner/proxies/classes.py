"""Proxy classes. Each remote class gets a local stand-in class, which also acts as the proxy of the class itself."""

import functools
from abc import ABCMeta
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from ares_kernel.examiner.proxies.objects import Objects

_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor".split()  # noqa: SIM905
_COMPARING = "eq ne lt le gt ge contains hash neg pos abs invert round floor ceil trunc"
_FORWARDED = """call iter next reversed len getitem setitem delitem enter exit bool int float complex index bytes fspath
    array await aiter anext repr str format dir copy deepcopy"""
OPERATORS = frozenset(
    f"__{name}__" for name in [*_COMPARING.split(), *(side + op for op in _BINARY for side in ("", "r", "i"))]
)
SPECIAL = OPERATORS | {f"__{name}__" for name in _FORWARDED.split()}
# Python keeps these on an exception itself.
_LOCAL = {
    "__traceback__",
    "__cause__",
    "__context__",
    "__suppress_context__",
    "__notes__",
    "with_traceback",
    "add_note",
}
# Never forwarded, because native code would trust the result: a memory address, or a function to call.
_NEVER_FORWARDED = ("__array_", "__dlpack", "__cuda", "__arrow", "__reduce", "__buffer", "_as_parameter_", "_ipython_")


class Ask(Protocol):
    """Makes a remote call and waits for it. The result is untrusted."""

    def __call__(self, verb: str, /, *args: object, **options: object) -> object: ...


@dataclass(eq=False)
class RemoteClass:
    """The description of a remote class, as stored on its stand-in."""

    peer: "Objects"  # through which a proxy reaches the other process
    handle: int
    module: str
    qualname: str
    is_library: bool
    passes_for: type | None = None  # for `isinstance(stack, list)`; a real list base would make the proxy an empty list
    is_large: bool = False  # its instances would be sent by value if they were smaller


def remote_class(kind: object) -> RemoteClass | None:
    return vars(kind)["_ares"] if type(kind) is RemoteType else None


def is_proxy(value: object) -> bool:
    return type(type(value)) is RemoteType or type(value) is RemoteType


def own_state(proxy: object) -> dict[str, Any]:
    state: dict[str, Any] = object.__getattribute__(proxy, "__dict__")
    return state


def peer_of(proxy: object) -> "Objects":
    found = remote_class(proxy) or remote_class(type(proxy))
    assert found
    return found.peer


def apparent_class(proxy: object) -> type:
    """Returns the local class that matches the remote object's class, or else the proxy's own class."""
    remote: RemoteClass = vars(type(proxy))["_ares"]
    return remote.peer.real_class(remote) or remote.passes_for or type(proxy)


def _get(proxy: object, name: str) -> object:
    if name.startswith(_NEVER_FORWARDED) and name != "__array_priority__":
        raise AttributeError(name)
    return peer_of(proxy).ask("getattr", proxy, name)


class Proxy:
    """The base of every stand-in. An instance stores only a handle, and forwards everything else to the other side."""

    def __init_subclass__(cls, **options: object) -> None:
        """Prevents a real base class's `__init_subclass__` from running for a stand-in."""

    def __getattribute__(self, name: str) -> object:
        if name == "__class__":  # lets isinstance recognise a library's class
            kind = apparent_class(self)
            return kind if peer_of(self).may_pass_for(kind) else type(self)
        if name in SPECIAL or (name in _LOCAL and issubclass(type(self), BaseException)):
            return object.__getattribute__(self, name)
        return _get(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _LOCAL and issubclass(type(self), BaseException):
            object.__setattr__(self, name, value)
        else:
            peer_of(self).ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        peer_of(self).ask("delattr", self, name)

    def __del__(self) -> None:
        state = own_state(self)
        if "handle" in state:
            peer_of(self).release(state["handle"])


def _special(name: str) -> Callable[..., object]:
    def forward(self: object, /, *args: object, **options: object) -> object:
        if name == "__str__" and "text" in own_state(self):
            return own_state(self)["text"]
        if name in OPERATORS:
            return peer_of(self).operate(name, self, *args)
        if name == "__exit__":
            args = (*args[:2], None)  # tracebacks are not sent
        answer = peer_of(self).ask(name, self, *(() if name == "__deepcopy__" else args), **options)
        return _already_finished(answer) if name == "__await__" else answer

    forward.__name__ = name
    return forward


def _already_finished(result: object) -> Generator[None, None, object]:
    return result
    yield


_SPECIAL_METHODS = {name: _special(name) for name in SPECIAL}
for _name in ("__repr__", "__str__", "__dir__", "__format__", "__copy__", "__deepcopy__"):
    setattr(Proxy, _name, _SPECIAL_METHODS[_name])


class RemoteMember:
    """An entry of a remote class's own dict, for `vars(cls)` and for `super()` in a test's subclass."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.owner: type | None = None  # set later, because the class is created from its members

    @functools.cached_property
    def entry(self) -> Any:
        """The raw entry in the remote class's dict, such as a `staticmethod` and not the function that it wraps."""
        return peer_of(self.owner).ask("entry", self.owner, self._name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.entry.__class__

    def __getattr__(self, name: str) -> object:
        return getattr(self.entry, name)

    def __call__(self, /, *args: object, **options: object) -> object:
        return self.entry(*args, **options)

    def __get__(self, instance: object, kind: object = None) -> object:
        if instance is None:
            return _get(kind, self._name)
        return peer_of(instance).ask("inherited", self.owner, instance, self._name)


class RemoteType(ABCMeta):
    """The metaclass of stand-ins, which makes each one a proxy of its class."""

    is_remote = True

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        """Creates the class in the other process when a `class` statement has a remote base."""
        cell = members.pop("__classcell__", None)
        kept = tuple((key, value) for key, value in members.items() if key in SPECIAL | {"__init__"} or key[:2] != "__")
        made = peer_of(next(filter(remote_class, bases))).ask("subclass", name, bases, kept)
        if cell:
            cell.cell_contents = made
        return made

    def __call__(cls, /, *args: object, **options: object) -> object:
        return peer_of(cls).ask("__call__", cls, *args, **options)

    def __getattr__(cls, name: str) -> object:
        if name in SPECIAL or name.startswith("_abc_"):
            raise AttributeError(name)
        return _get(cls, name)

    @property
    def __annotations__(cls) -> object:  # type: ignore[override]
        return _get(cls, "__annotations__")

    @property  # type: ignore[misc]
    def __mro__(cls) -> tuple[type, ...]:
        """The MRO without `Proxy`. A library class that appears beside its own stand-in is listed only once."""
        line = [base for base in vars(type)["__mro__"].__get__(cls) if base is not Proxy]
        return cls, *(base for at, base in enumerate(line[1:], 2) if base not in line[at:])

    def __setattr__(cls, name: str, value: object) -> None:
        if type(member := vars(cls).get(name)) is RemoteMember:
            original = member.entry  # fetched now, because `mock.patch` will restore the member
            value = original if value is member else value
        peer_of(cls).ask("set member", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        peer_of(cls).ask("delattr", cls, name)

    def __instancecheck__(cls, value: object) -> bool:
        origin = vars(type(value)).get("_ares_origin", type(value))  # of a named tuple
        return cls.__subclasscheck__(origin)

    def __subclasscheck__(cls, other: type) -> bool:
        real = peer_of(cls).real_class(vars(cls)["_ares"])
        if real and (remote := remote_class(other)):
            other = remote.peer.real_class(remote) or other
        return type.__subclasscheck__(cls, other) or bool(real and type.__subclasscheck__(real, other))

    def __eq__(cls, other: object) -> bool:
        return cls is other or (
            type(other) is not RemoteType and peer_of(cls).real_class(vars(cls)["_ares"]) is other is not None
        )

    def __bool__(cls) -> bool:
        return True

    __hash__ = type.__hash__


for _name in ("__iter__", "__len__", "__getitem__", "__contains__", "__dir__"):  # for an Enum
    setattr(RemoteType, _name, lambda cls, *args, _name=_name: peer_of(cls).ask(_name, cls, *args))


def stand_in(remote: RemoteClass, doc: str | None, names: Iterable[str], bases: list[type], real: list[type]) -> type:
    """Creates a stand-in class. `real` lists the remote class's local bases, whose code never runs for a proxy."""
    members: dict[str, object] = {name: RemoteMember(name) for name in names if name == "__init__" or name[:2] != "__"}
    inherited = {name for base in real for kind in base.__mro__[:-1] for name in vars(kind)}
    members |= {name: _SPECIAL_METHODS[name] for name in SPECIAL & {*names, *inherited}}
    members |= {"_ares": remote, "__module__": remote.module, "__qualname__": remote.qualname, "__doc__": doc}
    if "__eq__" in members:
        members.setdefault("__hash__", _SPECIAL_METHODS["__hash__"])
    name = remote.qualname.rpartition(".")[2]
    first = bases or [Proxy]
    try:
        made: type = type.__new__(RemoteType, name, (*first, *real), members)
    except TypeError:  # they cannot be combined here
        errors = [base for base in real[:1] if issubclass(base, BaseException)]
        made = type.__new__(RemoteType, name, (first[0], *errors), members)
    for member in members.values():
        if type(member) is RemoteMember:
            member.owner = made
    return made


def stand_in_for_local(remote: RemoteClass, kind: type) -> type:
    """Creates the stand-in for remote objects whose class also exists in this process."""
    return stand_in(remote, None, {name for base in kind.__mro__[:-1] for name in vars(base)} & SPECIAL, [], [])


def make_proxy(kind: type, handle: int) -> object:
    native = next(base for base in kind.__mro__ if base.__module__ == "builtins" and not remote_class(base))
    proxy = native.__new__(kind)  # type: ignore[call-overload]
    own_state(proxy)["handle"] = handle
    return proxy


def default_operator(name: str, proxy: object, *args: object) -> object:
    """Applies Python's default `==`, `!=` or hash, as for an object that does not define the operator."""
    if name == "__eq__":
        return proxy is args[0]
    if name == "__ne__":
        return proxy is not args[0]
    return object.__hash__(proxy)
