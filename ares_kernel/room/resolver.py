"""Resolves granted names for the room, which has no way to a name server.

`RES_OPTIONS=use-vc` makes glibc ask over TCP. The broker hands it one end of a socket pair, and this answers on the
other. So names resolve for every program, and no other name's letters leave the machine.
"""

import contextlib
import ipaddress
import socket
import struct
import threading
from collections.abc import Callable, Iterable

from ares_kernel.policy.matching import Rights, plain_host

DNS_PORT = 53
_IP_VERSION_OF_TYPE = {1: 4, 28: 6}
_ANSWER, _NO_SUCH_NAME = 0x8180, 0x8183


class Resolver:
    def __init__(self, rights: Iterable[Rights]) -> None:
        self._granted = {plain_host(grant.host) for each in rights for grant in each.allow.network}
        self._known: dict[str, set[str]] = {}
        self._free_threads = threading.Semaphore(64)

    def addresses(self, name: str) -> set[str]:
        """Every address that a name has had, for it may answer differently each time."""
        known = self._known.setdefault(name, set()) if name in self._granted else set()
        return known | self._look_up(name)

    def _look_up(self, name: str) -> set[str]:
        found: set[str] = set()
        with contextlib.suppress(OSError, UnicodeError):
            found = {plain_host(str(answer[4][0])) for answer in socket.getaddrinfo(name, None, 0, socket.SOCK_STREAM)}
        if name in self._granted:
            self._known.setdefault(name, set()).update(found)
        return found

    def attach(self, hand_over: Callable[[socket.socket], None]) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            hand_over(theirs)
        if self._free_threads.acquire(blocking=False):
            threading.Thread(target=self._serve, args=[ours], daemon=True).start()
        else:
            ours.close()
        return 0

    def _serve(self, end: socket.socket) -> None:
        end.settimeout(10)
        with contextlib.suppress(OSError, IndexError, struct.error), end, end.makefile("rb") as questions:
            while size := int.from_bytes(questions.read(2)):
                answer = self.answer(questions.read(size))
                end.sendall(len(answer).to_bytes(2) + answer)
        self._free_threads.release()

    def answer(self, query: bytes) -> bytes:
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode("latin-1"))
            at += 1 + size
        name, (kind,) = plain_host(".".join(labels)), struct.unpack_from("!H", query, at + 1)
        found = self._look_up(name) if {name, "*"} & self._granted else set()
        packed = [ip.packed for ip in map(ipaddress.ip_address, found) if ip.version == _IP_VERSION_OF_TYPE.get(kind)]
        records = [struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(address)) + address for address in packed]
        head = struct.pack("!5H", _ANSWER if found else _NO_SUCH_NAME, 1, len(records), 0, 0)
        return query[:2] + head + query[12 : at + 5] + b"".join(records)
