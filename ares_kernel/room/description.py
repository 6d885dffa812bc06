"""What one room permits, as plain data, and the pure matching of paths and hosts. Paths are absolute and resolved.

Memory and disk limits are not included. They are passed to the meter for each cell.
A `place` is the resolved path of a secret file or folder. If it ends in `*`, it matches every name with that prefix.
"""

import ipaddress
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass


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


@dataclass(frozen=True)
class PathRule:
    """A file or a folder tree, and the access that is allowed there. landlock.py defines the access names."""

    path: str
    access: tuple[str, ...]


@dataclass(frozen=True)
class Endpoint:
    """An allowed destination for TCP connections. The host "*" means any host, and port 0 means any port."""

    host: str
    port: int


@dataclass(frozen=True)
class RoomDescription:
    """The permissions of a room. Anything that is not listed here is refused.

    A kernel uses the description to confine itself. The broker and the meter use it for their checks.
    """

    folder: str  # the working folder, which is accessible only through a grant
    grants: tuple[PathRule, ...] = ()
    secret: tuple[str, ...] = ()  # paths that stay closed even under a wider grant
    endpoints: tuple[Endpoint, ...] = ()
    names: tuple[str, ...] = ()  # host names that may be resolved; "*" means any

    has_workers: bool = False  # whether process pools are allowed; they get a private /dev/shm
    max_processes: int = 0  # running at the same time, not counting the kernel
    max_threads: int = 1  # the total across all processes
    largest_file: int = 0  # bytes

    # Only Landlock needs these fields, and they depend on the kernel's own Python, so they are empty in the
    # supervisor's copy.
    readable: tuple[str, ...] = ()  # Python, its libraries and their data, and the student's modules
    listable: tuple[str, ...] = ()  # folders that contain modules or a package's data
    programs: tuple[str, ...] = ()

    def may_file(self, path: str, access: str) -> bool:
        """Returns whether a grant permits this access to the path."""
        return any(
            access in grant.access and covers(grant.path, path) and not is_closed(path, grant.path, self.secret)
            for grant in self.grants
        )

    def may_connect(self, address: str, port: int, addresses_of: Callable[[str], Collection[str]]) -> bool:
        """Returns whether an endpoint permits this connection.

        A host name is resolved only if it is granted for this port and no grant lists the address itself.
        """
        address = plain_host(address)
        hosts = [endpoint.host for endpoint in self.endpoints if endpoint.port in (0, port)]
        if any(plain_host(host) in ("*", address) for host in hosts):
            return True
        return any(address in addresses_of(host) for host in hosts)
