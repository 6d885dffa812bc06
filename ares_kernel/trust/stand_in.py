"""Lets an Ares function replace one of Python's without affecting ordinary code."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, Self, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class BuiltinStandIn(staticmethod):  # type: ignore[type-arg]
    """Like a builtin, it is pickled by name and does not become a method in a class: `class Bot: wait = time.sleep`."""

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self

    def __reduce__(self) -> str:
        return self.__name__


def stand_in_for(original: Callable[..., object]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        functools.update_wrapper(function, original, updated=())
        del vars(function)["__wrapped__"]  # it would let code bypass the guard
        return BuiltinStandIn(function) if inspect.isbuiltin(original) or type(original) is BuiltinStandIn else function

    return decorate
