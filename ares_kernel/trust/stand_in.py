"""Lets a function of Ares's take the place of one of Python's, without honest code noticing."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


class BuiltinStandIn(staticmethod):  # type: ignore[type-arg]
    """Like a builtin, it is pickled by name and does not become a method in a class: `class Bot: wait = time.sleep`."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self

    def __reduce__(self) -> str:
        return self.__name__


def stand_in_for(original: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        functools.update_wrapper(function, original, updated=())
        del vars(function)["__wrapped__"]  # it would lead around the guard
        return BuiltinStandIn(function) if inspect.isbuiltin(original) or type(original) is BuiltinStandIn else function

    return decorate
