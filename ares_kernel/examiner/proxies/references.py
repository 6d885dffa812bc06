"""Encoders and decoders for the objects that both sides send by handle or by name.

The operations that one side performs on such an object, when the other side requests them, come first.
"""

import copy
import dataclasses
import doctest
import enum
import functools
import importlib
import inspect
import logging
import types
import typing
from abc import ABCMeta
from collections import namedtuple
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from ares_kernel.examiner.codec.packing import CannotCross, as_class, as_pairs, as_tuple, exactly
from ares_kernel.examiner.codec.standard_types import ATOMS, Parts
from ares_kernel.examiner.proxies import classes
from ares_kernel.examiner.proxies.classes import OPERATORS, SPECIAL, RemoteClass, is_proxy, own_state, remote_class
from ares_kernel.examiner.proxies.objects import HEAP_TYPE, Objects, Reference, is_plain_class, not_shared
from ares_kernel.language import _
from ares_kernel.trust.attribution import is_a

log = logging.getLogger(__name__)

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
    made = []
    for name, number, default, annotation in map(as_tuple, parameters):
        kind = inspect._ParameterKind(exactly(int, number))
        made.append(inspect.Parameter(exactly(str, name), kind, default=default, annotation=annotation))
    return inspect.Signature(made, return_annotation=returns)


# The encoders and decoders. Each decoder takes the parts that its encoder returns.

_MAX_CLASSES = 10_000
_MAX_FIELDS = 1000
_CONTAINERS = (list, dict, set, tuple)
_namedtuple: Callable[..., type] = namedtuple  # its fields are not known before it runs


def _encode_yours(objects: Objects, value: object) -> Parts | None:
    """A proxy that is sent back to the process that owns its object."""
    if remote := remote_class(value):
        return (remote.handle,)
    if remote_class(type(value)):
        return (own_state(value)["handle"],)
    return None


def _decode_yours(objects: Objects, handle: object) -> object:
    return objects.held[exactly(int, handle)]


def _encode_shared(objects: Objects, value: object) -> Parts | None:
    """A class of a set-up cell, which both sides have."""
    return (value.__name__,) if is_a(value, type) and objects.is_shared(value) else None


def _decode_shared(objects: Objects, name: object) -> type:
    kind = objects.shared_classes().get(exactly(str, name))
    if not isinstance(kind, type):
        raise not_shared(name)
    return kind


def _encode_class(objects: Objects, value: object) -> Parts | None:
    """Every other class. It is described, and the other side makes a stand-in."""
    if not is_a(value, type):
        return None
    if id(value) not in objects.descriptions:
        objects.descriptions[id(value)] = _describe(objects, value)
    return objects.descriptions[id(value)]


def _describe(objects: Objects, kind: type) -> Parts:
    is_library = objects.library_name(kind) is not None or not kind.__flags__ & HEAP_TYPE
    owners = kind.__mro__[:-1] if is_library else [kind]
    entries = [entry for owner in owners for entry in list(vars(owner).items()) if isinstance(entry[0], str)]
    defined = {name for name, member in entries if member is not None or name == "__hash__"}
    names = defined & SPECIAL if is_library else defined
    members = " ".join(sorted(name for name in names if objects.describes(kind, name)))
    has_doc = type(kind.__doc__) is str and not is_library and objects.describes(kind, "__doc__")
    doc = kind.__doc__ if has_doc else None
    has_bases = not is_library or issubclass(kind, BaseException)
    bases = [base for base in kind.__bases__ if has_bases and base is not object]
    return objects.hold(kind), str(kind.__module__), kind.__qualname__, is_library, doc, members, *bases


def _decode_class(objects: Objects, *parts: object) -> object:
    handle, module, qualname, is_library, doc, members, *bases = parts
    if is_library and (own := objects.by_name(exactly(str, module), exactly(str, qualname))):
        return own
    number = exactly(int, handle)
    if number not in objects.stand_ins:
        if len(objects.stand_ins) > _MAX_CLASSES:
            raise CannotCross(_("more than {max_classes:,} classes").format(max_classes=_MAX_CLASSES))
        objects.stand_ins[number] = _stand_in(
            RemoteClass(objects, number, exactly(str, module), exactly(str, qualname), bool(is_library)),
            None if doc is None else exactly(str, doc),
            exactly(str, members).split(),
            [as_class(base) for base in bases],
        )
    return objects.stand_ins[number]


def _stand_in(remote: RemoteClass, doc: str | None, names: list[str], bases: Sequence[type]) -> type:
    local = [remote.peer.real_class(found) if (found := remote_class(base)) else base for base in bases]
    real_bases = [kind for kind in local if kind and _can_derive_from(kind)]
    remote_bases = [base for base in bases if remote_class(base)]
    ancestors = [kind for base in bases if not remote_class(base) for kind in base.__mro__[:-1]]
    inherited = [name for kind in ancestors for name in SPECIAL & vars(kind).keys()]
    if container := next((kind for kind in ancestors if kind in _CONTAINERS), None):
        remote.passes_for = type(remote.qualname.rpartition(".")[2], (container,), {"__module__": remote.module})
    return classes.stand_in(remote, doc, names + inherited, remote_bases, real_bases)


def _can_derive_from(kind: type) -> bool:
    return type(kind) in (type, ABCMeta) and (issubclass(kind, BaseException) or is_plain_class(kind))


def _encode_error(objects: Objects, error: object) -> Parts | None:
    """An exception. It is rebuilt if the other side has its class, and is a proxy if not."""
    if not is_a(error, BaseException):
        return None
    try:
        text = str(error)
    except Exception:
        log.debug("An exception crosses without its text", exc_info=True)
        text = ""
    arguments = vars(BaseException)["args"].__get__(error)
    if isinstance(error, OSError) and error.filename is not None and len(arguments) == 2:
        arguments = (*arguments, error.filename)
    state = tuple(item for item in vars(error).items() if type(item[1]) in ATOMS and not item[0].startswith("__"))
    cause = None if error.__cause__ is error else error.__cause__
    return objects.hold(error), type(error), arguments, state, text, objects.frames_of(error), cause


def _decode_error(objects: Objects, *parts: object) -> object:
    handle, kind, arguments, state, text, frames, cause = parts
    if not is_a(kind, type) or not issubclass(kind, BaseException):
        raise CannotCross(_("an exception whose class is not an exception class"))
    if remote_class(kind):
        error = objects.proxy(exactly(int, handle), kind)
        own_state(error)["text"] = exactly(str, text)
    else:
        objects.release(exactly(int, handle))
        error = _rebuild_error(kind, as_tuple(arguments))
        attributes = {exactly(str, name): value for name, value in as_pairs(state)}
        vars(error).update({name: value for name, value in attributes.items() if not name.startswith("__")})
    vars(BaseException)["__traceback__"].__set__(error, objects.traceback_from(as_tuple(frames)))
    if cause is not None:
        vars(BaseException)["__cause__"].__set__(error, cause)
    return error


def _rebuild_error(kind: type[BaseException], arguments: Parts) -> BaseException:
    """Rebuilds an exception. Only the constructor of its built-in base class runs."""
    native: type[BaseException] = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error = native.__new__(kind, *arguments)
    try:
        native.__init__(error, *arguments)
    except TypeError:
        error.args = arguments
    return error


def _encode_member(objects: Objects, value: object) -> Parts | None:
    """A member of a set-up cell's enum."""
    return (type(value), value.value) if is_a(value, enum.Enum) and objects.is_shared(type(value)) else None


def _decode_member(objects: Objects, kind: object, value: object) -> object:
    if not is_a(kind, type) or not objects.is_shared(kind) or not issubclass(kind, enum.Enum):
        raise not_shared()
    return kind(value)


def _encode_named_tuple(objects: Objects, value: object) -> Parts | None:
    """A named tuple that is shared, or has no operators or attributes of its own."""
    if not is_a(value, tuple):
        return None
    kind = type(value)
    fields: object = getattr(kind, "_fields", None)
    if type(fields) is not tuple or not hasattr(kind, "_make"):
        return None
    has_operators = any(OPERATORS & vars(base).keys() for base in kind.__mro__[:-2])
    if not objects.is_shared(kind) and (has_operators or kind.__dictoffset__):
        return None
    return vars(kind).get("_ares_origin", kind), kind.__name__, fields, *value


def _decode_named_tuple(objects: Objects, origin: object, name: object, fields: object, *items: object) -> object:
    if len(as_tuple(fields)) != len(items) or len(items) > _MAX_FIELDS:
        raise CannotCross(_("a named tuple whose fields do not match"))
    kind = as_class(origin)
    if not remote_class(kind) and issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    return _tuple_class(objects, kind, exactly(str, name), as_tuple(fields))(*items)


@functools.cache
def _tuple_class(objects: Objects, origin: type, name: str, fields: Parts) -> type:
    def ask_for(value: object, attribute: str) -> object:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return objects.ask("getattr", value, attribute)

    names = [exactly(str, field) for field in fields]
    # `rename` replaces invalid identifiers before namedtuple uses them in generated code.
    made = _namedtuple(name if name.isidentifier() else "Tuple", names, rename=True)
    type.__setattr__(made, "_ares_origin", origin)
    type.__setattr__(made, "__getattr__", ask_for)
    return made


def _encode_library(objects: Objects, value: object) -> Parts | None:
    """A library's function or module. The receiver uses its own if that is allowed, and a proxy otherwise."""
    name = objects.library_name(value)
    return (*name, objects.hold(value), type(value)) if name else None


def _decode_library(objects: Objects, module: object, qualname: object, handle: object, kind: object) -> object:
    own = objects.by_name(exactly(str, module), exactly(str, qualname))
    return objects.proxy(exactly(int, handle), as_class(kind)) if own is None else own


def _encode_object(objects: Objects, value: object) -> Parts:
    """Any other object, as a proxy."""
    hash_code = None  # it may be a key, which is hashed as it is decoded
    if getattr(type(value), "__hash__", None) not in (None, vars(object)["__hash__"]):
        try:
            hash_code = hash(value)
        except Exception:
            log.debug("An object crosses without its hash", exc_info=True)
    return objects.hold(value), type(value), hash_code


def _decode_object(objects: Objects, handle: object, kind: object, hash_code: object = None) -> object:
    return objects.proxy(exactly(int, handle), as_class(kind), None if hash_code is None else exactly(int, hash_code))


YOURS = Reference("yours", _encode_yours, _decode_yours)
OBJECT = Reference("object", _encode_object, _decode_object)
# A value is sent by the first encoder that accepts it.
BOTH_WAYS = (
    YOURS,
    Reference("shared", _encode_shared, _decode_shared),
    Reference("class", _encode_class, _decode_class),
    Reference("error", _encode_error, _decode_error),
    Reference("member", _encode_member, _decode_member),
    Reference("named tuple", _encode_named_tuple, _decode_named_tuple),
    Reference("library", _encode_library, _decode_library),
)
