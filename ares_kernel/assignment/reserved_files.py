"""Finds files that are rejected because their names are reserved."""

from collections.abc import Iterator
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.trusted_modules import is_file_of
from ares_kernel.language import _
from ares_kernel.policy.reserved import ReservedNames


def reserved_files(config: SandboxConfig) -> Iterator[tuple[Path, str]]:
    """Yields each file that has a reserved name, with the error message for it."""
    for file, name, what in ReservedNames(config.policy, config.sources).files():
        if not is_file_of(file, config.modules.get(name)):
            yield (
                file,
                _("{file}: this name is reserved, because the file would shadow {what}; rename it").format(
                    file=file, what=what
                ),
            )
