"""The table of resource limits.

To add a limit, add a field to `Limits`, and enforce it where it is measured (supervisor/limits/, room/limits/ or
kernel/output/). The reader, the schema, the card and `ares learn` take everything else from this table.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Annotated, Literal

from ares_kernel.language import N_, _
from ares_kernel.policy.values import Seconds, Size, show_seconds, show_size
from ares_kernel.util.models import After, Model

SMALLEST_MEMORY = 100 * 10**6


@dataclass(frozen=True)
class Unit:
    """How the amount of a limit is displayed."""

    in_file: Callable[[float], object]  # as it is written in ares.yaml
    on_card: Callable[[float], str]


SECONDS = Unit(in_file=lambda value: int(value) if value == int(value) else value, on_card=show_seconds)
BYTES = Unit(in_file=show_size, on_card=show_size)


@dataclass(frozen=True, kw_only=True)
class LimitSpec:
    """Everything about one limit except its type and default, which are those of its field."""

    description: str  # for the JSON Schema
    unit: Unit
    error: Literal["CellTimeout", "LimitExceeded"]
    summary: str  # the card's headline
    hint: str  # the card's advice for the student
    least_learned: int  # the smallest value that `ares learn` writes
    while_learning: int | None = None  # replaces the default while `ares learn` runs the solution

    def metadata(self) -> dict[str, object]:
        return {"description": self.description, "spec": self}


def _enough_for_python(value: int) -> int:
    if value < SMALLEST_MEMORY:
        raise ValueError(_("the kernel itself needs more memory; use at least 100MB"))
    return value


@dataclass(frozen=True, kw_only=True)
class Limits(Model):
    """The resources that a cell or a notebook may use."""

    timeout: Seconds = field(
        default=30,
        metadata=LimitSpec(
            description="Time limit for one cell, in seconds",
            unit=SECONDS,
            error="CellTimeout",
            summary=N_("the cell ran for more than {amount}"),
            hint=N_("Look for a loop that never ends, or try less data."),
            least_learned=10,
        ).metadata(),
    )
    notebook_timeout: Seconds = field(
        default=600,
        metadata=LimitSpec(
            description="Time limit for one notebook during grading, in seconds",
            unit=SECONDS,
            error="CellTimeout",
            summary=N_("the notebook ran for more than {amount}"),
            hint=N_("Cells after that were not run."),
            least_learned=300,
        ).metadata(),
    )
    memory: Annotated[Size, After(_enough_for_python)] = field(
        default=2 * 10**9,
        metadata=LimitSpec(
            description="Memory limit for the kernel and all its child processes",
            unit=BYTES,
            error="LimitExceeded",
            summary=N_("more than {amount} of memory was used"),
            hint=N_("Look for a list or array that keeps growing."),
            least_learned=10**9,
            while_learning=2**50,
        ).metadata(),
    )
    output: Size = field(
        default=20 * 10**6,
        metadata=LimitSpec(
            description="Output limit for one cell",
            unit=BYTES,
            error="LimitExceeded",
            summary=N_("the cell showed more than {amount} of output"),
            hint=N_("Look for a print inside a long loop."),
            least_learned=10**6,
            while_learning=10**9,
        ).metadata(),
    )
    disk: Size = field(
        default=500 * 10**6,
        metadata=LimitSpec(
            description="Limit for the total size of the files written",
            unit=BYTES,
            error="LimitExceeded",
            summary=N_("more than {amount} was written to disk"),
            hint=N_("Look for a loop that keeps writing."),
            least_learned=10**8,
            while_learning=2**50,
        ).metadata(),
    )


LIMITS: dict[str, LimitSpec] = {each.name: each.metadata["spec"] for each in fields(Limits)}
