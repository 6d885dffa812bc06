"""The base class for data that is read from files: frozen dataclasses, which pydantic validates on reading.

Kernels and their supervisors only use these values. pydantic is imported only when data is validated, so they
avoid its import time and memory.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import MISSING, Field, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler, TypeAdapter
    from pydantic_core import CoreSchema

T = TypeVar("T")
KeyPath = tuple[str, ...]  # the keys that lead to a value, such as ("limits", "timeout")


@dataclass(frozen=True)
class Model:
    """A section of a file, which rejects unknown keys. Field `metadata` holds arguments for `pydantic.Field`."""

    __pydantic_config__: ClassVar[dict[str, object]] = {"extra": "forbid"}

    @classmethod
    def key_of(cls, field: Field[object]) -> str:
        """Returns the key under which the field is stored in a file."""
        return str(field.metadata.get("alias", field.name))

    @classmethod
    def fields_by_key(cls) -> dict[str, Field[object]]:
        return {cls.key_of(field): field for field in fields(cls)}

    def tree(self, with_defaults: bool = True, explicit: Collection[KeyPath] = (), at: KeyPath = ()) -> dict[str, Any]:
        """Returns the model as plain data. The `explicit` keys, and those of list entries, are always included."""
        tree = {}
        for key, field in self.fields_by_key().items():
            value = getattr(self, field.name)
            default = field.default if field.default_factory is MISSING else field.default_factory()
            path = (*at, key)
            if with_defaults or value != default or any(each[: len(path)] == path for each in explicit):
                tree[key] = _as_tree(value, with_defaults, explicit, path)
        return tree

    @classmethod
    def checked(cls, tree: object) -> Self:
        """Validates plain data and returns it as a model. Raises pydantic's ValidationError."""
        return adapter(cls).validate_python(tree)


def _as_tree(value: object, with_defaults: bool, explicit: Collection[KeyPath], at: KeyPath) -> object:
    if isinstance(value, Model):
        return value.tree(with_defaults, explicit, at)
    if isinstance(value, tuple):
        return [_as_tree(item, True, (), at) for item in value]
    if isinstance(value, dict):
        return {key: _as_tree(item, with_defaults, explicit, (*at, key)) for key, item in value.items()}
    return value


def adapter(kind: type[T]) -> "TypeAdapter[T]":
    return cast("TypeAdapter[T]", _adapter(cast(type, kind)))


@functools.cache
def _adapter(kind: type) -> object:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@dataclass(frozen=True)
class Before:
    """An `Annotated` marker that converts the raw value before validation, or raises ValueError."""

    convert: Callable[[object], object]

    def __get_pydantic_core_schema__(self, source: type, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(self.convert, handler(source))


@dataclass(frozen=True)
class After:
    """An `Annotated` marker that checks a validated value. `check` also gets the earlier keys named in `beside`."""

    check: Callable[..., object]
    beside: tuple[str, ...] = ()

    def __get_pydantic_core_schema__(self, source: type, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        def check(value: object, info: core_schema.ValidationInfo) -> object:
            if not all(key in info.data for key in self.beside):  # the invalid key has been reported already
                return value
            return self.check(value, *(info.data[key] for key in self.beside))

        return core_schema.with_info_after_validator_function(check, handler(source))


@dataclass(frozen=True)
class Quantity:
    """An `Annotated` marker for a positive number, which may be written as text with a unit."""

    convert: Callable[[object], object]
    most: int

    def __get_pydantic_core_schema__(self, source: type, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        number = core_schema.int_schema if source is int else core_schema.float_schema
        return core_schema.no_info_before_validator_function(self.convert, number(gt=0, le=self.most))

    def __get_pydantic_json_schema__(self, schema: object, handler: object) -> dict[str, object]:
        return {"type": ["number", "string"]}
