"""What one room permits, as plain data. Paths are absolute and real. The meter is told each cell's memory and disk."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from ares_kernel.room.matching import covers, is_closed, plain_host


@dataclass(frozen=True)
class PathRule:
    """A file, or a folder with all below it, and what may be done there. landlock.py has the words for access."""

    path: str
    access: tuple[str, ...]


@dataclass(frozen=True)
class Endpoint:
    """Where a TCP connection may go. The host "*" is any host, and the port 0 is any port."""

    host: str
    port: int


@dataclass(frozen=True)
class RoomDescription:
    """What is not named here is refused. A kernel confines itself by it; the broker and the meter judge by it."""

    folder: str  # the working folder, which is not open for being that
    grants: tuple[PathRule, ...] = ()
    secret: tuple[str, ...] = ()  # places that stay closed under a wider grant
    endpoints: tuple[Endpoint, ...] = ()
    names: tuple[str, ...] = ()  # of hosts that may be looked up; "*" is any

    has_workers: bool = False  # process pools, which get a /dev/shm of their own
    max_processes: int = 0  # alive at once, besides the kernel
    max_threads: int = 1  # in all processes
    largest_file: int = 0  # bytes

    # Only Landlock needs these, and they depend on the kernel's own Python. So the supervisor's copy has none.
    readable: tuple[str, ...] = ()  # Python, its libraries and their data, and the student's modules
    listable: tuple[str, ...] = ()  # folders that modules are imported from
    programs: tuple[str, ...] = ()

    def may_file(self, path: str, access: str) -> bool:
        """Whether a grant permits it."""
        return any(
            access in grant.access and covers(grant.path, path) and not is_closed(path, grant.path, self.secret)
            for grant in self.grants
        )

    def may_connect(self, address: str, port: int, addresses_of: Callable[[str], Collection[str]]) -> bool:
        """A name is looked up only if it is granted for this port, and no grant names the address itself."""
        address = plain_host(address)
        hosts = [endpoint.host for endpoint in self.endpoints if endpoint.port in (0, port)]
        if any(plain_host(host) in ("*", address) for host in hosts):
            return True
        return any(address in addresses_of(host) for host in hosts)
