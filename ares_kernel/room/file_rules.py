"""Converts a room description to Landlock rules. Those rules need existing paths, and can only allow, never deny."""

import logging
import os
from collections.abc import Collection, Iterator

from ares_kernel.room.description import PathRule, RoomDescription, closed_below, lies_in
from ares_kernel.room.lifecycle.scratch_folders import SHARED_MEMORY

log = logging.getLogger(__name__)

SCRATCH_ACCESS = ("read", "overwrite", "create", "delete", "socket")  # programs there cannot be executed
_NEED_THE_FOLDER = {"create", "delete"}  # these need a rule on the folder itself, not on its entries


def all_rules(description: RoomDescription, scratch_folders: Collection[str]) -> list[PathRule]:
    # The machine's /dev/shm contains other programs' memory, so it is never treated as a module folder.
    rules = [PathRule(path, ("read",)) for path in description.readable if path != SHARED_MEMORY]
    rules += [PathRule(path, ("list",)) for path in description.listable if path != SHARED_MEMORY]
    rules += [PathRule(path, ("execute",)) for path in description.programs]
    rules.append(PathRule(os.devnull, ("read", "overwrite")))
    rules += [PathRule(path, SCRATCH_ACCESS) for path in scratch_folders]
    rules += granted_rules(description)
    parts = [part for rule in rules for part in _around_secrets(rule, description.secret)]
    return [part for part in parts if os.path.exists(part.path)]


def granted_rules(description: RoomDescription) -> list[PathRule]:
    return [PathRule(path, grant.access) for grant in description.grants if (path := held_at(description, grant))]


def held_at(description: RoomDescription, grant: PathRule) -> str | None:
    """Returns the path that a grant's rule is attached to.

    Only a rule on a folder can allow create and delete, so the rule can be wider than the grant.
    """
    if os.path.isdir(grant.path):
        return grant.path
    if os.path.exists(grant.path):
        if "delete" not in grant.access:
            return grant.path
    elif not description.may_file(grant.path, "create"):
        return None
    folder = os.path.dirname(grant.path)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder


def exposed_secrets(description: RoomDescription) -> Iterator[tuple[str, str]]:
    """Yields pairs of a rule's folder and a secret path below it that the room cannot keep closed."""
    for rule in granted_rules(description):
        if _NEED_THE_FOLDER.intersection(rule.access):
            for place in closed_below(rule.path, description.secret):
                yield rule.path, place


def _around_secrets(rule: PathRule, secret: Collection[str]) -> Iterator[PathRule]:
    """Replaces a rule above a secret path with rules on the siblings of that path."""
    closed = closed_below(rule.path, secret)
    if not closed or _NEED_THE_FOLDER.intersection(rule.access) or rule.access == ("list",):
        yield rule
        return
    if "read" in rule.access:
        yield PathRule(rule.path, ("list",))
    for part in open_parts(rule.path, closed):
        yield PathRule(part, rule.access)


def open_parts(root: str, places: Collection[str]) -> Iterator[str]:
    """Yields paths that together cover everything that is currently below `root`, except the closed paths."""
    closed = closed_below(root, places)
    if not closed:
        yield root
        return
    try:
        entries = [entry.path for entry in os.scandir(root) if not entry.is_symlink()]
    except OSError:
        log.debug("%s cannot be listed, so it stays closed", root, exc_info=True)
        return
    for entry in entries:
        if not any(lies_in(place, entry) for place in closed):
            yield from open_parts(entry, closed)
