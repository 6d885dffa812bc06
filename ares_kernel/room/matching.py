"""Matches paths and hosts, without accessing the disk or the network.

A `place` is the resolved path of a secret file or folder. If it ends in `*`, it matches every name with that prefix.
"""

import ipaddress
import os
from collections.abc import Collection


def covers(root: str, path: str) -> bool:
    """Returns whether `path` is `root` or is below it, comparing whole components."""
    return path.startswith(root) and (len(path) == len(root) or path[len(root)] == os.sep or root.endswith(os.sep))


def lies_in(place: str, path: str) -> bool:
    if place.endswith("*"):
        return path.startswith(place[:-1])
    return (path + os.sep).startswith(place.removesuffix(os.sep) + os.sep)


def closed_below(root: str, places: Collection[str]) -> list[str]:
    """Returns the secret paths below `root` that a grant on `root` does not open."""
    prefix = root.removesuffix(os.sep) + os.sep
    return [place for place in places if place.startswith(prefix) and not lies_in(place, root)]


def is_closed(path: str, root: str, places: Collection[str]) -> bool:
    """Returns whether a path stays closed although it is below the granted `root`."""
    return any(lies_in(place, path) and not lies_in(place, root) for place in places)


def plain_host(host: str) -> str:
    """Returns the canonical form of a host name or address."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().rstrip(".")
    return str(getattr(address, "ipv4_mapped", None) or address)
