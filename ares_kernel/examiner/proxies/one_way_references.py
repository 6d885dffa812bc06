"""Encoders for types that are sent in one direction only, and the complete list of encoders for each direction.

A side decodes only the tags in the list that it accepts, so the examiner never unpickles anything.
"""

import copy
import enum
import functools
import io
import math
import pickle
import sys
from collections import UserDict, UserList, UserString
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from ares_kernel.examiner.codec.packing import CannotCross, as_class, exactly
from ares_kernel.examiner.codec.standard_types import Mutable, Parts, kind_of
from ares_kernel.examiner.proxies import classes
from ares_kernel.examiner.proxies.classes import OPERATORS, RemoteClass, is_proxy, peer_of, remote_class
from ares_kernel.examiner.proxies.examiner_objects import ExaminerObjects
from ares_kernel.examiner.proxies.objects import Objects, Reference
from ares_kernel.examiner.proxies.references import BOTH_WAYS, OBJECT, YOURS
from ares_kernel.examiner.proxies.student_objects import Copy, StudentObjects, fingerprint
from ares_kernel.language import _, english, translated
from ares_kernel.trust.attribution import is_a
from ares_kernel.violations.errors import PolicyViolation, error_for
from ares_kernel.violations.record import Violation

# Proxies for the student's arrays, frames and containers that are too large to copy with every call.
#
# Such a proxy appears to have the value's own class, so a test trusts its `==` like that of a plain value. Its
# operators are therefore evaluated in the examiner, on a copy that is fetched on demand, and the other operand is never
# sent.

_SLICE_BYTES = 16 * 10**6
_IN_PLACE = {name for name in OPERATORS if name.replace("__i", "__r", 1) in OPERATORS - {name}}
_ON_A_COPY = (OPERATORS - _IN_PLACE - {"__contains__", "__hash__"}) | {"__iter__", "__array__"}


def _decode_large(objects: Objects, handle: object, claimed: object) -> object:
    kind = as_class(claimed)
    is_container = isinstance(kind_of(kind), Mutable)  # unlike a set-up cell's class, or numpy.memmap
    return objects.proxy(exactly(int, handle), _large_stand_in(objects, kind) if is_container else kind)


@functools.cache
def _large_stand_in(peer: Objects, kind: type) -> type:
    remote = RemoteClass(peer, 0, kind.__module__, kind.__qualname__, is_library=True, passes_for=kind, is_large=True)
    made = classes.stand_in_for_local(remote, kind)
    for name in vars(made).keys() & _ON_A_COPY:
        type.__setattr__(made, name, _on_a_copy(name))
    return made


def _on_a_copy(name: str) -> Callable[..., object]:
    def method(proxy: object, /, *args: object, **options: object) -> object:
        return getattr(_fetch(proxy), name)(*map(_fetch, args), **options)

    return method


def _fetch(value: object) -> object:
    remote = remote_class(type(value))
    if not remote or not remote.is_large or not remote.passes_for:
        return value
    if remote.module == "numpy" and issubclass(remote.passes_for, sys.modules["numpy"].ndarray):
        return _fetch_array(value)
    return exactly(remote.passes_for, peer_of(value).ask("whole", value))


def _fetch_array(proxy: Any) -> object:
    """Fetches an array in slices, because one message would use several times the array's size on both sides."""
    np = sys.modules["numpy"]
    shape = [exactly(int, length) for length in exactly(tuple, proxy.shape)]
    source = proxy.flat
    flat = np.zeros(math.prod(shape), exactly(np.ndarray, source[:0]).dtype)
    step = max(1, _SLICE_BYTES // max(1, flat.itemsize))
    for start in range(0, flat.size, step):
        flat[start : start + step] = exactly(np.ndarray, source[start : start + step])
    return flat.reshape(shape)


# The other types that only the student's process sends.

_PLAIN: dict[type, Callable[[Any], object]] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: lambda value: bytes(memoryview(value)),
    list: list.copy,
    tuple: lambda value: tuple(tuple.__iter__(value)),
    dict: lambda value: dict(dict.items(value)),
    set: lambda value: set(set.__iter__(value)),
    UserDict: dict,
    UserList: list,
    UserString: str,
}


def _encode_violation(objects: StudentObjects, value: object) -> Parts | None:
    """A violation, whose card that side shows."""
    if is_proxy(value) or not is_a(value, PolicyViolation) or not value.violation:
        return None
    objects.sandbox.cards.ensure_shown(value.violation)
    summary = value.violation.summary
    return summary[:500], english(summary)[:500], isinstance(value, FileNotFoundError), isinstance(value, ImportError)


def _decode_violation(objects: ExaminerObjects, *parts: object) -> BaseException:
    shown, in_english, is_missing, is_import = parts
    summary = translated(exactly(str, shown)[:500], exactly(str, in_english)[:500])
    violation = Violation("PolicyViolation", "examiner", "import" if is_import else "shown", "", summary)
    objects.sandbox.cards.take_as_shown(violation)
    return error_for(violation, missing=bool(is_missing))


def _encode_plain(objects: StudentObjects, value: object) -> Parts | None:
    """A subclass of a plain type that the exercise does not ask for. It loses its operators."""
    kind = type(value)
    base = next((base for base in kind.__mro__ if base in _PLAIN), None)
    if base is None or kind.__module__ != "__main__":
        return None
    if kind.__name__ in objects.asked_for or objects.is_shared(kind) or isinstance(value, enum.Enum):
        return None
    return (_PLAIN[base](value),)


def _encode_expression(objects: Objects, value: object) -> Parts | None:
    """A SymPy expression. SymPy is imported only when one is sent."""
    if objects.has_handle(value) or not any(str(base.__module__).startswith("sympy.") for base in type(value).__mro__):
        return None
    from ares_kernel.examiner.codec import sympy_types

    tree = sympy_types.encode(value)
    return (tree,) if tree else None


def _decode_expression(objects: Objects, tree: object) -> object:
    from ares_kernel.examiner.codec import sympy_types

    return sympy_types.decode(tree)


# The types that only the examiner sends.


def _encode_module(objects: Objects, value: object) -> Parts | None:
    """A module. The student's process imports it separately."""
    return (value.__name__,) if is_a(value, ModuleType) else None


def _decode_module(objects: Objects, name: object) -> object:
    module = objects.by_name(exactly(str, name), "")
    if module is None:
        raise CannotCross(_("the module {name}, which the student's process cannot import").format(name=name))
    return module


class _CopyPickler(pickle.Pickler):
    """Pickles a copy in the examiner. The instructor's and the student's objects are skipped, and sent separately."""

    def __init__(self, file: io.BytesIO, objects: ExaminerObjects, whole: object) -> None:
        super().__init__(file)
        self.external: list[object] = []
        self._objects = objects
        self._whole = whole

    def persistent_id(self, part: object) -> int | None:
        objects = self._objects
        is_ours = is_proxy(part) or objects.is_instructors(part if isinstance(part, type) else type(part))
        if part is not self._whole and (is_ours or (type(part) is FunctionType and not objects.library_name(part))):
            self.external.append(part)
            return len(self.external) - 1
        return None


class _CopyUnpickler(pickle.Unpickler):
    """Unpickles a copy in the student's process. The data comes from the examiner, and is trusted."""

    def __init__(self, data: bytes, external: Sequence[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._external = external

    def persistent_load(self, index: int) -> object:
        return self._external[index]


def _encode_copy(objects: ExaminerObjects, value: object) -> Parts | None:
    """A library object, as a copy. A proxy would let the student's code use the library in the examiner."""
    if objects.may_have_proxy(value):
        return None
    file = io.BytesIO()
    pickler = _CopyPickler(file, objects, value)
    try:
        pickler.dump(value)
    except Exception as error:
        cause = error.what if isinstance(error, CannotCross) else str(error)
        what = _("a {type} that the test made ({error})")
        raise CannotCross(what.format(type=type(value).__name__, error=cause)) from None
    # The student's changes to a copy are applied to the object that is held.
    held = copy.copy(value) if objects.sends_read_only else value
    return objects.hold(held), file.getvalue(), *pickler.external


def _decode_copy(objects: StudentObjects, handle: object, data: object, *external: object) -> object:
    value = _CopyUnpickler(exactly(bytes, data), external).load()
    objects.copies[id(value)] = Copy(exactly(int, handle), value, fingerprint(value))
    return value


def _encode_original(objects: StudentObjects, value: object) -> Parts | None:
    """An unchanged copy, which the student's process sends back as its original."""
    known = objects.copies.get(id(value))
    return (known.handle,) if known else None


def _encode_adopted(objects: ExaminerObjects, value: object) -> Parts | None:
    """An original whose copy the student's code has changed. The examiner sends it as that copy."""
    if id(value) not in objects.adopted:
        return None
    _, proxy = objects.adopted[id(value)]
    return YOURS.encode(objects, proxy)


# A value is sent by the first encoder that accepts it.
FROM_STUDENT = (
    Reference("original", _encode_original, YOURS.decode),
    Reference("violation", _encode_violation, _decode_violation),
    *BOTH_WAYS,
    Reference("plain", _encode_plain, lambda objects, value: value),
    Reference("expression", _encode_expression, _decode_expression),
    OBJECT,
    Reference("large", lambda objects, value: None, _decode_large),  # only `Objects.encode_large` sends this
)
FROM_EXAMINER = (
    Reference("module", _encode_module, _decode_module),
    Reference("adopted", _encode_adopted, YOURS.decode),
    *BOTH_WAYS,
    Reference("copy", _encode_copy, _decode_copy),
    OBJECT,
)
