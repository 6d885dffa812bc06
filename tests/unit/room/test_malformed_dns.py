"""The room's name server, given damaged queries. No name is really looked up."""

import contextlib
import random
import socket
import struct
import threading
from unittest import mock

import pytest
from damage import damaged_bytes

from ares_kernel.room.broker.sockets import Resolver

ADDRESS = "192.0.2.1"


def query(*labels):
    name = b"".join(bytes([len(label)]) + label for label in labels)
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + name + b"\0\0\1\0\1"


def ask(granted, data):
    """Serves one connection on this thread. Returns the reply, and the names that were looked up."""
    ours, theirs = socket.socketpair()
    with theirs, mock.patch("socket.getaddrinfo", return_value=[(0, 0, 0, "", (ADDRESS, 0))]) as look_up:
        theirs.sendall(len(data).to_bytes(2) + data)
        theirs.shutdown(socket.SHUT_WR)
        Resolver([granted])._serve(ours)
        reply = theirs.recv(2**17)
    return reply, [call.args[0] for call in look_up.call_args_list]


def test_only_a_granted_name_is_resolved():
    reply, names = ask("data.test", query(b"Data", b"test"))
    assert reply.endswith(socket.inet_aton(ADDRESS)) and names == ["data.test"]
    reply, names = ask("data.test", query(b"other", b"test"))
    assert reply[5] & 15 == 3 and not names


@pytest.mark.parametrize(
    "data",
    [query(b"a")[:-1], query(b"a" * 64), query(*[b"a" * 63] * 4), query(*[b"a" * 62] * 1039, b"a" * 55)],
    ids=["cut short", "long label", "long name", "answer too long for its frame"],
)
def test_a_malformed_query_ends_the_connection(data):
    assert ask("*", data) == (b"", [])


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_query_gets_a_whole_answer_or_none(seed):
    rng = random.Random(seed)
    for _ in range(100):
        granted = rng.choice(["data.test", "*"])
        labels = rng.choice([[b"data", b"test"], [b"a" * 63] * 3, [b"::1%a"], []])
        data = damaged_bytes(rng, query(*labels))
        reply, names = ask(granted, data)
        assert granted == "*" or set(names) <= {granted}
        if reply:
            assert int.from_bytes(reply[:2]) == len(reply) - 2 and reply[2:4] == data[:2]
            question = reply[14 : len(reply) - 16 * reply[9]]
            assert data[12:].startswith(question) and question[-5] == 0


@pytest.mark.parametrize("failing", ["threading.Thread.start", "ares_kernel.room.broker.sockets.Resolver.answer"])
def test_names_still_resolve_after_many_connections_have_failed(failing):
    resolver, data = Resolver([]), query(b"data", b"test")

    def is_answered():
        ends = []
        with contextlib.suppress(RuntimeError):
            resolver.attach(lambda end: ends.append(end.dup()))
        with ends[0] as end, contextlib.suppress(ConnectionError):
            end.sendall(len(data).to_bytes(2) + data)
            return bool(end.recv(512))

    others = set(threading.enumerate())
    with mock.patch(failing, side_effect=RuntimeError), mock.patch("threading.excepthook"):
        assert not any(is_answered() for _ in range(100))
        for thread in set(threading.enumerate()) - others:
            thread.join()
    assert is_answered()
