"""The broker's handlers for sockets. The broker connects its own socket and substitutes it for the caller's.

The caller's socket options must be copied to the new socket. The broker could instead take the caller's socket with
`pidfd_getfd` and connect that. But containers can refuse that call, and every option would then apply, even a source
route, which sends packets to a host that was not checked. Reading the options back does not work either: a buffer size
is reported doubled, and setting it disables automatic tuning. The broker therefore records each `setsockopt` call, and
repeats those that `_NAMES` lists.

Known limit: an option that is not listed takes effect only if it is set after `connect`.
"""

import errno
import ipaddress
import logging
import os
import socket
import struct
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable

from ares_kernel.room import landlock
from ares_kernel.room.broker.calls import Syscall, as_int
from ares_kernel.room.broker.file_calls import pinned
from ares_kernel.room.description import PathRule, RoomDescription, covers, plain_host
from ares_kernel.room.file_rules import SCRATCH_ACCESS
from ares_kernel.room.suppression import suppress_and_log

log = logging.getLogger(__name__)

# Resolves granted host names for the room, which cannot reach a name server.
#
# `RES_OPTIONS=use-vc` makes glibc send its queries over TCP. The broker gives it one end of a socket pair, and this
# module answers on the other end. Granted names therefore resolve in every program, and queries for other names never
# leave the machine.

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
        with suppress_and_log((OSError, UnicodeError), "%r cannot be looked up", name):
            found = {plain_host(str(answer[4][0])) for answer in socket.getaddrinfo(name, None, 0, socket.SOCK_STREAM)}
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


# The broker's sockets are not confined. These options need no privilege, and none of them changes where packets go.
_NAMES = {
    socket.SOL_SOCKET: """
        SO_KEEPALIVE SO_LINGER SO_OOBINLINE SO_RCVBUF SO_SNDBUF SO_RCVLOWAT SO_RCVTIMEO SO_SNDTIMEO
        SO_REUSEADDR SO_REUSEPORT
    """,
    socket.IPPROTO_TCP: """
        TCP_NODELAY TCP_CORK TCP_QUICKACK TCP_MAXSEG TCP_KEEPIDLE TCP_KEEPINTVL TCP_KEEPCNT TCP_SYNCNT TCP_LINGER2
        TCP_USER_TIMEOUT TCP_WINDOW_CLAMP TCP_NOTSENT_LOWAT
    """,
    socket.IPPROTO_IP: "IP_TOS IP_TTL",
    socket.IPPROTO_IPV6: "IPV6_TCLASS IPV6_UNICAST_HOPS IPV6_V6ONLY",
}
_CARRIED = {
    (level, getattr(socket, name)) for level, names in _NAMES.items() for name in names.split() if hasattr(socket, name)
}
_MAX_VALUE_LENGTH = 16  # a timeval
_MAX_SOCKETS = 4096
_MAX_SETTINGS = 64  # per socket
_MAX_ADDRESS_LENGTH = 128  # bytes of a sockaddr_storage
_Setting = tuple[int, int, bytes]  # the level, the option and the value of one `setsockopt`


class SocketOptions:
    """The latest options set on the room's sockets. The broker's main thread writes them, and its others read them."""

    def __init__(self) -> None:
        self._settings: dict[int, deque[_Setting]] = {}  # by inode, the oldest first
        self._lock = threading.Lock()

    def remember(self, call: Syscall) -> None:
        """Records a `setsockopt` call. The call always continues, so Linux checks it with the caller's own rights."""
        descriptor, level, option, _, size = map(as_int, call.arguments[:5])
        if (level, option) not in _CARRIED or size < 0:
            return
        try:
            inode = call.inode_of(descriptor)
            value = call.read(call.arguments[3], min(size, _MAX_VALUE_LENGTH))
        except (OSError, OverflowError) as error:
            log.debug("A socket option cannot be read: %s", error)
            return
        with self._lock:
            self._settings.setdefault(inode, deque(maxlen=_MAX_SETTINGS)).append((level, option, value))
            if len(self._settings) > _MAX_SOCKETS:
                del self._settings[next(iter(self._settings))]

    def copy(self, inode: int, to: socket.socket) -> None:
        with self._lock:
            settings = list(self._settings.get(inode, ()))
        for setting in settings:
            try:
                to.setsockopt(*setting)
            except OSError as error:  # the caller's own call failed in the same way
                log.debug("%s is refused: %s", setting, error)


def _address(call: Syscall) -> tuple[int, str | tuple[str, int]]:
    """Returns the address family and either a path or a host and port. An abstract Unix address has an empty path."""
    raw = call.read(call.arguments[1], min(call.arguments[2], _MAX_ADDRESS_LENGTH))
    family = int.from_bytes(raw[:2], sys.byteorder)
    if family == socket.AF_UNIX:
        return family, os.fsdecode(raw[2:].partition(b"\0")[0])
    if family not in (socket.AF_INET, socket.AF_INET6):
        raise OSError(errno.EAFNOSUPPORT, "")
    host = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
    port = int.from_bytes(raw[2:4])
    return family, (host, port)


class SocketCalls:
    """Answers the socket calls of one room, in the supervisor. `connect` and `bind` each run on a new thread."""

    def __init__(self, description: RoomDescription, scratch: str, abi: int) -> None:
        self.options = SocketOptions()
        self._description = description
        self._scratch = scratch
        self._abi = abi
        self._resolver = Resolver(description.names)
        self._listening: deque[int] = deque(maxlen=100)  # the inodes of the latest sockets that `bind` created

    def connect(self, call: Syscall) -> int:
        descriptor = as_int(call.arguments[0])
        family, address = _address(call)
        with socket.socket(family) as own:
            own.setblocking(not call.flags_of(descriptor) & os.O_NONBLOCK)
            self.options.copy(call.inode_of(descriptor), own)
            if isinstance(address, str):  # only sockets in the scratch folder, such as a pool's, are allowed
                with pinned(address or "/") as (handle, real):
                    error = own.connect_ex(handle) if covers(self._scratch, real) else errno.EACCES
            elif self._description.may_connect(*address, self._resolver.addresses):
                error = own.connect_ex(address)
            elif address[1] == DNS_PORT:
                self._resolver.attach(lambda end: call.replace(descriptor, end))
                return 0
            else:
                return errno.EACCES
            if error in (0, errno.EINPROGRESS):
                call.replace(descriptor, own)
            return error

    def bind(self, call: Syscall) -> int:
        """Binds a Unix socket. It confines its own thread first, so a symlink cannot lead out of the scratch folder."""
        descriptor = as_int(call.arguments[0])
        family, address = _address(call)
        if not isinstance(address, str) or not covers(self._scratch, address):
            return errno.EACCES
        with socket.socket(family) as own:
            self.options.copy(call.inode_of(descriptor), own)
            call.replace(descriptor, own)
            landlock.restrict([PathRule(self._scratch, SCRATCH_ACCESS)], self._abi, files_only=True)
            own.bind(address)
            own.listen()
            self._listening.append(os.fstat(own.fileno()).st_ino)
        return 0

    def listen(self, call: Syscall) -> int:
        """Emulates `listen`. The real call is never made, because it would open a TCP port even without `bind`."""
        inode = call.inode_of(as_int(call.arguments[0]))
        return 0 if inode in self._listening else errno.EACCES
