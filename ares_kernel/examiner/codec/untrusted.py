"""Type checks for the untrusted data that arrives from the other process.

The student's code can write any bytes to the bridge. They arrive as `Untrusted`, and the codec turns them into values
of type `object`, so the type checker rejects any use before a check. `isinstance` is not a safe check, because it
trusts a proxy's `__class__`.
"""

from dataclasses import dataclass
from typing import TypeGuard, TypeVar

from ares_kernel.language import _

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Untrusted:
    """The encoded values of a message. They are decoded on the thread that will use them."""

    clock: int  # how many messages the sender says it has sent, this one included
    data: bytes | memoryview


class CannotCross(Exception):
    """A value cannot be sent, or a received value was rejected. The message describes the value."""

    @property
    def what(self) -> str:
        """The description of the value. Unlike `str(error)`, it keeps the English original of a translated message."""
        return self.args[0] if self.args and isinstance(self.args[0], str) else str(self)


def exactly(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        raise CannotCross(
            _("a {type} came where a {kind} belongs").format(type=type(value).__name__, kind=kind.__name__)
        )
    return value


def is_a(value: object, kind: type[T]) -> TypeGuard[T]:
    """Like `isinstance`, but ignores the value's `__class__`, so none of its code runs."""
    return issubclass(type(value), kind)


def as_tuple(value: object) -> tuple[object, ...]:
    return exactly(tuple, value)


def as_class(value: object) -> type:
    if not is_a(value, type):
        raise CannotCross(_("a {type} came where a class belongs").format(type=type(value).__name__))
    return value


def as_pairs(value: object) -> list[tuple[object, object]]:
    return [(first, second) for first, second in map(as_tuple, as_tuple(value))]
