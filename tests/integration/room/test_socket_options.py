"""The broker replaces the caller's socket with its own. The caller must not notice a difference."""

import socket
import struct

import pytest

OPTIONS = [
    (int(socket.IPPROTO_TCP), socket.TCP_NODELAY, 1),
    (int(socket.IPPROTO_TCP), socket.TCP_KEEPIDLE, 17),
    (int(socket.IPPROTO_IP), socket.IP_TTL, 9),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.SOL_SOCKET, socket.SO_RCVBUF, 20_000),
    (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3)),
    (socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 2, 0)),
]
SO_SNDBUFFORCE = 32


@pytest.fixture
def server(listener):
    return listener()


@pytest.fixture
def kernel(supervised, server):
    host, port = server.getsockname()
    kernel = supervised({"allow": {"network": [{"host": host, "port": port, "access": ["connect"]}]}}, guard=False)
    kernel.ok(f"import socket; address = {(host, port)}; s = socket.socket()")
    return kernel


@pytest.mark.parametrize("timeout", [None, 5])
def test_options_are_as_they_would_be_with_no_room(kernel, server, timeout):
    code = f"s.settimeout({timeout})\nfor option in {OPTIONS}: s.setsockopt(*option)\ns.connect(address)"
    question = f"[s.getsockopt(level, name, 16) for level, name, _ in {OPTIONS}]"
    with socket.socket() as plain:
        names = {"s": plain, "address": server.getsockname()}
        exec(code, names)
        assert kernel.ok(f"{code}\nprint({question})") == str(eval(question, names))


def test_options_belong_to_the_socket_and_not_to_its_descriptor(kernel):
    kernel.ok("option = socket.SOL_SOCKET, socket.SO_KEEPALIVE; s.setsockopt(*option, 1); twin = s.dup(); s.close()")
    kernel.ok("fresh = socket.socket(); fresh.connect(address); twin.connect(address)")
    assert kernel.ok("fresh.getsockopt(*option), twin.getsockopt(*option)") == "(0, 1)"


def test_a_value_that_linux_refuses_is_refused_and_changes_nothing(kernel):
    kernel.ok("option = socket.IPPROTO_IP, socket.IP_TTL; s.setsockopt(*option, 9)")
    assert kernel.run("s.setsockopt(*option, 999)").error == "OSError"
    assert kernel.run("s.setsockopt(*option, None, 4)").error == "OSError"
    assert kernel.ok("s.connect(address); s.getsockopt(*option)") == "9"


@pytest.mark.parametrize(("option", "permitted"), [(socket.SO_SNDBUF, True), (SO_SNDBUFFORCE, False)])
def test_the_broker_lends_the_room_no_privilege(kernel, option, permitted):
    error = kernel.run(f"s.setsockopt(socket.SOL_SOCKET, {option}, 12_345)").error
    size = kernel.ok("s.connect(address); s.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)")
    assert error == (None if permitted else "PermissionError")
    assert (size == "24690") == permitted


def test_options_that_steer_packets_are_not_carried_over(kernel):
    kernel.ok("s.setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, bytes([1] * 4))")  # four that do nothing
    assert kernel.ok("s.connect(address); s.getsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, 40)") == "b''"


def test_options_outlive_bind(kernel):
    kernel.ok("import tempfile; u = socket.socket(socket.AF_UNIX); option = socket.SOL_SOCKET, socket.SO_RCVBUF")
    kernel.ok("u.setsockopt(*option, 12_345); u.bind(tempfile.gettempdir() + '/u')")
    assert kernel.ok("u.getsockopt(*option)") == "24690"
