"""Resolves granted host names for the room, which cannot reach a name server.

`RES_OPTIONS=use-vc` makes glibc send its queries over TCP. The broker gives it one end of a socket pair, and this
module answers on the other end. Granted names therefore resolve in every program, and queries for other names never
leave the machine.
"""

import ipaddress
import logging
import socket
import struct
import threading
from collections.abc import Callable, Iterable

from ares_kernel.room.matching import plain_host

log = logging.getLogger(__name__)

DNS_PORT = 53
_IP_VERSION_OF_TYPE = {1: 4, 28: 6}  # the A and AAAA record types
_HEADER_SIZE = 12
_MAX_LABEL_SIZE = 63  # larger values mark a pointer, which a query has no use for
_MAX_NAME_SIZE = 255
_ANSWER = 0x8180
_NO_SUCH_NAME = 0x8183
_NAME_AS_ASKED = 0xC00C  # a pointer to the name in the query
_INTERNET = 1


class Resolver:
    """The name server of one room. It runs in the supervisor, with a thread for each connection."""

    def __init__(self, names: Iterable[str]) -> None:
        self._granted = {plain_host(name) for name in names}
        self._known: dict[str, set[str]] = {}
        self._free_threads = threading.Semaphore(64)

    def addresses(self, name: str) -> set[str]:
        """Returns every address that a name has resolved to, since DNS results can change between lookups."""
        known = self._known.setdefault(name, set()) if name in self._granted else set()
        return known | self._look_up(name)

    def _look_up(self, name: str) -> set[str]:
        found: set[str] = set()
        try:
            found = {plain_host(str(answer[4][0])) for answer in socket.getaddrinfo(name, None, 0, socket.SOCK_STREAM)}
        except (OSError, UnicodeError):
            log.debug("%r cannot be looked up", name, exc_info=True)
        if name in self._granted:
            self._known.setdefault(name, set()).update(found)
        return found

    def attach(self, hand_over: Callable[[socket.socket], None]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            hand_over(theirs)
        if not self._free_threads.acquire(blocking=False):
            ours.close()
            return
        try:
            threading.Thread(target=self._serve, args=[ours], daemon=True).start()
        except RuntimeError:
            self._free_threads.release()
            ours.close()
            raise

    def _serve(self, end: socket.socket) -> None:
        end.settimeout(10)
        try:
            with end, end.makefile("rb") as questions:
                while size := int.from_bytes(questions.read(2)):
                    answer = self.answer(questions.read(size))
                    end.sendall(len(answer).to_bytes(2) + answer)
        except (OSError, IndexError, ValueError, struct.error):
            log.debug("A DNS query is incomplete or malformed", exc_info=True)
        finally:
            self._free_threads.release()

    def answer(self, query: bytes) -> bytes:
        labels = []
        at = _HEADER_SIZE
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode("latin-1"))
            at += 1 + size
            if size > _MAX_LABEL_SIZE or at - _HEADER_SIZE >= _MAX_NAME_SIZE:
                raise ValueError("the name is too long")
        name = plain_host(".".join(labels))
        kind, _class = struct.unpack_from("!HH", query, at + 1)
        question = query[_HEADER_SIZE : at + 5]
        found = self._look_up(name) if {name, "*"} & self._granted else set()
        packed = [ip.packed for ip in map(ipaddress.ip_address, found) if ip.version == _IP_VERSION_OF_TYPE.get(kind)]
        records = [struct.pack("!HHHIH", _NAME_AS_ASKED, kind, _INTERNET, 0, len(ip)) + ip for ip in packed]
        head = struct.pack("!5H", _ANSWER if found else _NO_SUCH_NAME, 1, len(records), 0, 0)
        return query[:2] + head + question + b"".join(records)
