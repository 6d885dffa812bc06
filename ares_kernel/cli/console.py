"""Terminal output. Text from users is printed literally: it is never read as markup, and cannot move the cursor."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from ares_kernel.violations.record import visible

out = Console(highlight=False)
err = Console(highlight=False, stderr=True)


def _text(message: str, style: str = "") -> Text:
    return Text("\n".join(visible(line, 2000) for line in message.split("\n")), style)


def say(message: str = "", style: str = "") -> None:
    out.print(_text(message, style), soft_wrap=True)


def warn(message: str) -> None:
    err.print(_text(f"Warning: {message}", "bold yellow"), soft_wrap=True)


def complain(message: str) -> None:
    err.print(_text(f"Error: {message}", "red"), soft_wrap=True)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    drawn = Table(*(Column(name, overflow="fold") for name in head), box=None, pad_edge=False, header_style="bold")
    for row in rows:
        drawn.add_row(*(_text(str(cell)) for cell in row))
    # In a log, a wrapped line is harder to find than a long one.
    console = out if out.is_terminal else Console(width=1000)
    console.print(drawn)


def progress() -> Progress:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=err, transient=True, disable=not err.is_terminal)


def counted(number: int, thing: str) -> str:
    return f"1 {thing}" if number == 1 else f"{number} {thing}s"


def shown(path: Path | str) -> str:
    """Returns the path relative to the current folder if it is inside that folder, and otherwise the absolute path."""
    whole = Path(os.path.abspath(path))
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)
