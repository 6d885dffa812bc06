"""Checks network access (the `network` domain)."""

import _socket
import contextlib
import ipaddress
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ares_kernel.guard.inventory import as_text, target
from ares_kernel.guard.judge import HOUSEKEEPING, Judge, is_housekeeping, is_shells_own
from ares_kernel.language import _
from ares_kernel.policy.matching import covers, plain_host
from ares_kernel.trust.attribution import responsible
from ares_kernel.violations import wording
from ares_kernel.violations.record import Violation

Address = tuple[Any, ...]  # host and port come first; the rest depends on the family
AddressInfo = tuple[socket.AddressFamily, socket.SocketKind, int, str, Address]  # one result of getaddrinfo

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_OWN_USE = HOUSEKEEPING["socket"]


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_tcp(sock: _socket.socket) -> bool:
    family = _socket.socket.family.__get__(sock)
    kind = _socket.socket.type.__get__(sock)
    return family in _INTERNET and kind == socket.SOCK_STREAM


class Network:
    """Checks each socket operation on the calling thread, and remembers the addresses of granted host names."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._resolved: dict[str, set[str]] = defaultdict(set)
        self._look_up = socket.getaddrinfo  # the original, unwrapped function

    def _addresses(self, name: str) -> set[str]:
        """Returns every address that a granted name has resolved to, since DNS results can change between lookups."""
        if not self._resolved[name] and not _is_address(name):
            with contextlib.suppress(OSError):
                self._remember(name, self._look_up(name, None, type=socket.SOCK_STREAM))
        return self._resolved[name]

    def _remember(self, name: str, answers: Iterable[AddressInfo]) -> None:
        self._resolved[plain_host(name)].update(plain_host(answer[4][0]) for answer in answers)

    def _check(self, host: str, port: int, access: str) -> None:
        def describe() -> Violation:
            name = next((name for name, known in self._resolved.items() if plain_host(host) in known), host)
            wanted = [access] if self._judge.learning or access != "connect" else ["connect", "send", "receive"]
            return wording.blocked("network", access, f"{name}:{port}", {"host": name, "port": port, "access": wanted})

        self._judge.require(lambda rights: rights.may_network(host, port, access, self._addresses), describe, _OWN_USE)

    def _refuse(self, action: str, summary: str, address: object) -> None:
        blame = responsible()
        housekeepers = list(_OWN_USE)
        if isinstance(address, str) and any(covers(root, target(address)) for root in self._judge.writable):
            housekeepers += HOUSEKEEPING["private_socket"]
        if not (is_housekeeping(blame, housekeepers) or is_shells_own(blame)):
            explanation = _("An exercise can allow outgoing TCP connections, and nothing else on the network.")
            self._judge.deny(wording.never("network", action, summary, explanation), blame)

    def on_new(self, sock: _socket.socket, family: int, kind: int, protocol: int) -> None:
        """Blocks sockets other than TCP and Unix streams, so that a card is shown before the room refuses them."""
        wraps_descriptor = -1 in (family, kind)
        is_stream = kind & 0xF == socket.SOCK_STREAM and protocol in (0, -1, socket.IPPROTO_TCP)
        if not wraps_descriptor and not (is_stream and family in (*_INTERNET, getattr(socket, "AF_UNIX", None))):
            self._refuse("connect", _("opening a socket that is not TCP"), None)

    def on_look_up(self, host: str | bytes | None, port: object = 0, *_rest: object) -> None:
        name = as_text(host or "localhost")
        if _is_address(name) or name in ("localhost", socket.gethostname()):
            return
        number = port if type(port) is int else 0
        grant = {"host": name, "port": number, "access": ["connect", "send", "receive"]}
        if not self._judge.learning:
            self._judge.require(
                lambda rights: rights.may_look_up(name),
                lambda: wording.blocked("network", "connect", f"{name}:{number}" if number else name, grant),
            )

    def on_reverse_look_up(self, address: Address | str | bytes) -> None:
        host = as_text(address[0] if isinstance(address, tuple) else address)
        if _is_address(host) and not ipaddress.ip_address(host).is_loopback:
            self._refuse("connect", _("looking up the name of {host}").format(host=host), None)
        self.on_look_up(host)

    def around_getaddrinfo(
        self, call: Callable[..., list[AddressInfo]], host: str | bytes | None, *args: object, **options: object
    ) -> list[AddressInfo]:
        answers = call(host, *args, **options)
        if not host or _is_address(name := as_text(host)):
            return answers
        self._remember(name, answers)
        # If only 127.0.0.1 is granted, "localhost" must not be tried as ::1 first.
        rights = self._judge.rights(responsible())

        def is_granted(address: Address) -> bool:
            return rights.may_network(address[0], address[1], "connect", self._addresses)

        return [answer for answer in answers if is_granted(answer[4])] or answers

    def around_connect(self, call: Callable[..., object], sock: _socket.socket, address: object) -> object:
        """Resolves the host name first, because the audit event is raised only after the lookup."""
        if _is_tcp(sock) and isinstance(address, tuple) and len(address) >= 2 and address[0]:
            address = socket.getaddrinfo(address[0], address[1], sock.family, socket.SOCK_STREAM)[0][4]
        return call(sock, address)

    def on_connect(self, sock: _socket.socket, address: Address) -> None:
        if not _is_tcp(sock):
            summary = _("connecting to {address}, which is not TCP").format(address=repr(address))
            self._refuse("connect", summary, address)
            return
        # A subclass of tuple or int could show the guard different values than the operating system receives.
        host = tuple.__getitem__(address, 0)
        port = int.__index__(tuple.__getitem__(address, 1))
        # A raw _socket has no wrappers on send and receive.
        needed = ("connect",) if issubclass(type(sock), socket.socket) else ("connect", "send", "receive")
        for access in needed:
            self._check(as_text(host) or "localhost", port, access)

    def on_bind(self, sock: _socket.socket, address: object) -> None:
        self._refuse("listen", _("listening on {address}").format(address=repr(address)), address)

    def on_listen(self, sock: _socket.socket, *_rest: object) -> None:
        self.on_bind(sock, sock.getsockname())

    def on_send_to(self, sock: _socket.socket, address: object) -> None:
        if address is not None:
            self._refuse("send", _("sending to {address} with no connection").format(address=repr(address)), None)

    def _transfer(self, sock: _socket.socket, access: str) -> None:
        if _is_tcp(sock):
            try:
                host, port, *_rest = _socket.socket.getpeername(sock)
            except OSError:
                return  # not connected, so the call fails by itself
            self._check(host, port, access)

    def on_send(self, sock: _socket.socket, *_rest: object, **_options: object) -> None:
        self._transfer(sock, "send")

    def on_receive(self, sock: _socket.socket, *_rest: object, **_options: object) -> None:
        self._transfer(sock, "receive")
