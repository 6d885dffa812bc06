"""The private names of pandas."""

from typing import Any


def update_in_place(target: Any, new: object) -> None:
    """Replaces the content of a Series or a DataFrame, as pandas's own `inplace=True` does."""
    target._update_inplace(new)
