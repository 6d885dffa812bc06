"""The value types of a policy, with the forms in which users write them, and the table of resource limits.

To add a limit, add a field to `Limits`, and enforce it where it is measured (supervisor/deadlines.py, room/meter.py or
kernel/output/). The reader, the schema, the card and `ares learn` take everything else from this table.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, TypeVar

from ares_kernel.language import N_, _, ngettext
from ares_kernel.util.models import After, Before, Model, Quantity, setting

T = TypeVar("T")

_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "seconds": 1}
_SECONDS |= {"m": 60, "min": 60, "minute": 60, "minutes": 60, "h": 3600, "hour": 3600, "hours": 3600}


def _quantity(value: object, units: Mapping[str, float], example: str) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d[\d_]{0,20}(?:\.\d+)?)\s*([a-zA-Z]*)\s*", value)
    if not match or (match[2] and match[2].lower() not in units):
        raise ValueError(_("{value!r} is not understood; write it like {example}").format(value=value, example=example))
    return float(match[1]) * units.get(match[2].lower(), 1)


def _size(value: object) -> object:
    if isinstance(value, str) and value.isdigit() and int(value) < 10_000:
        raise ValueError(_("{value} has no unit; write it like {value}MB").format(value=value))
    size = _quantity(value, _BYTES, _("500MB, 2 GB or 512MiB"))
    return round(size) if isinstance(size, float) else size


def show_size(size: float) -> str:
    for unit in ("GB", "MB", "KB", "GiB", "MiB", "KiB"):
        if size % _BYTES[unit.lower()] == 0:
            return f"{size // _BYTES[unit.lower()]}{unit}"
    return f"{size}B"


def show_seconds(seconds: float) -> str:
    """gettext chooses plural forms by whole numbers, so a fraction uses the form for two."""
    count = int(seconds) if seconds == int(seconds) else 2
    return ngettext("{count:g} second", "{count:g} seconds", count).format(count=seconds)


def _path(value: str) -> str:
    if not value.strip():
        raise ValueError(_("the path is empty; write . for the notebook's folder"))
    if any(character < " " for character in value):
        message = _("{value!r} contains a control character; in double quotes a backslash is an escape, so use /")
        raise ValueError(message.format(value=value))
    if "*" in value:
        message = _("{value!r} is a pattern; name a file, or name a folder to include everything in it")
        raise ValueError(message.format(value=value))
    return value.replace("\\", "/")


def _dotted(value: str) -> str:
    if value != "*" and not all(part.isidentifier() for part in value.split(".")):
        message = _("{value!r} is not a Python name; write the name that is imported, like sklearn or os.path")
        raise ValueError(message.format(value=value))
    return value


def _host(value: str) -> str:
    if value != "*" and (not re.fullmatch(r"[\w.-]+|[\da-fA-F:.]*:[\da-fA-F.]*:[\da-fA-F:.]*", value)):
        message = _('{value!r} is not a host; write a name or address with no scheme, port or pattern, or "*"')
        raise ValueError(message.format(value=value))
    return value.lower().rstrip(".")


def _one_as_list(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _words_as_list(value: object) -> object:
    return [word.strip() for word in value.split(",")] if isinstance(value, str) else value


Many = Annotated[tuple[T, ...], Before(_one_as_list)]
Words = Annotated[tuple[T, ...], Before(_words_as_list)]
Size = Annotated[int, Quantity(_size, most=2**60)]
Seconds = Annotated[float, Quantity(lambda value: _quantity(value, _SECONDS, _("30, 0.5 or 2 min")), most=10**6)]
PathText = Annotated[str, After(_path)]
DottedName = Annotated[str, After(_dotted)]
Host = Annotated[str, After(_host)]


@dataclass(frozen=True, kw_only=True)
class LimitSpec:
    """Everything about one limit except its type, which is that of its field."""

    default: int
    description: str  # for the JSON Schema
    is_time: bool = False  # in seconds; any other limit is a size in bytes
    summary: str  # the card's headline
    hint: str  # the card's advice for the student
    least_learned: int  # the smallest value that `ares learn` writes
    while_learning: int | None = None  # replaces the default while `ares learn` runs the solution

    def as_field(self) -> Any:
        return setting(self.description, default=self.default, spec=self)

    def in_file(self, amount: float) -> object:
        """Returns the amount as it is written in ares.yaml."""
        if self.is_time:
            return int(amount) if amount == int(amount) else amount
        return show_size(amount)


def _enough_for_python(value: int) -> int:
    if value < 100 * 10**6:
        raise ValueError(_("the kernel itself needs more memory; use at least 100MB"))
    return value


class Limits(Model):
    """The resources that a cell or a notebook may use."""

    timeout: Seconds = LimitSpec(
        default=30,
        description="Time limit for one cell, in seconds",
        is_time=True,
        summary=N_("the cell ran for more than {amount}"),
        hint=N_("Look for a loop that never ends, or try less data."),
        least_learned=10,
    ).as_field()
    notebook_timeout: Seconds = LimitSpec(
        default=600,
        description="Time limit for one notebook during grading, in seconds",
        is_time=True,
        summary=N_("the notebook ran for more than {amount}"),
        hint=N_("Cells after that were not run."),
        least_learned=300,
    ).as_field()
    memory: Annotated[Size, After(_enough_for_python)] = LimitSpec(
        default=2 * 10**9,
        description="Memory limit for the kernel and all its child processes",
        summary=N_("more than {amount} of memory was used"),
        hint=N_("Look for one huge array, a list that keeps growing, or a recursion that never ends."),
        least_learned=10**9,
        while_learning=2**50,
    ).as_field()
    output: Size = LimitSpec(
        default=20 * 10**6,
        description="Output limit for one cell",
        summary=N_("the cell showed more than {amount} of output"),
        hint=N_("Look for a print inside a long loop."),
        least_learned=10**6,
        while_learning=10**9,
    ).as_field()
    disk: Size = LimitSpec(
        default=500 * 10**6,
        description="Limit for the total size of the files written",
        summary=N_("more than {amount} was written to disk"),
        hint=N_("Look for a loop that keeps writing."),
        least_learned=10**8,
        while_learning=2**50,
    ).as_field()


LIMITS: dict[str, LimitSpec] = {each.name: each.metadata["spec"] for each in fields(Limits)}
