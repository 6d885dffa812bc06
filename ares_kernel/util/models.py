"""The base class for data that is read from files: frozen dataclasses, which pydantic validates on reading.

Kernels and their supervisors only use these values. pydantic is imported only when data is validated, so they
avoid its import time and memory.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast, dataclass_transform

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler, TypeAdapter
    from pydantic_core import CoreSchema

KeyPath = tuple[str, ...]  # the keys that lead to a value, such as ("limits", "timeout")


def setting(description: str, *, default: object = MISSING, key: str | None = None, **rules: object) -> Any:
    """Returns a field of a policy. `key` replaces its name in the file. `rules` are arguments for `pydantic.Field`."""
    return field(default=default, metadata={"description": description, "alias": key, **rules})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field, setting))
@dataclass(frozen=True)
class Model:
    """A section of a file, which rejects unknown keys. Each subclass is a frozen, keyword-only dataclass."""

    __pydantic_config__: ClassVar[dict[str, object]] = {"extra": "forbid"}

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def fields_by_key(cls) -> dict[str, Field[object]]:
        """Returns the fields by the keys under which they are stored in a file."""
        return {each.metadata.get("alias") or each.name: each for each in fields(cls)}

    def tree(self, with_defaults: bool = True, explicit: Collection[KeyPath] = (), at: KeyPath = ()) -> dict[str, Any]:
        """Returns the model as plain data. The `explicit` keys, and those of list entries, are always included."""
        tree = {}
        for key, each in self.fields_by_key().items():
            value = getattr(self, each.name)
            default = each.default if each.default_factory is MISSING else each.default_factory()
            path = (*at, key)
            if with_defaults or value != default or any(each[: len(path)] == path for each in explicit):
                tree[key] = _as_tree(value, with_defaults, explicit, path)
        return tree

    @classmethod
    def checked(cls, tree: object) -> Self:
        """Validates plain data and returns it as a model. Raises pydantic's ValidationError."""
        return cast(Self, adapter(cast(type, cls)).validate_python(tree))


def _as_tree(value: object, with_defaults: bool, explicit: Collection[KeyPath], at: KeyPath) -> object:
    if isinstance(value, Model):
        return value.tree(with_defaults, explicit, at)
    if isinstance(value, tuple):
        return [_as_tree(item, True, (), at) for item in value]
    if isinstance(value, dict):
        return {key: _as_tree(item, with_defaults, explicit, (*at, key)) for key, item in value.items()}
    return value


@functools.cache
def adapter(kind: type) -> "TypeAdapter[Any]":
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
