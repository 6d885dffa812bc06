import uuid
from types import SimpleNamespace

import pytest

from ares_kernel.room.lifecycle.fork_server import ForkServer, encode
from ares_kernel.room.lifecycle.reaper import Reaper
from ares_kernel.room.lifecycle.rooms import ForkServerGone, Rooms


def serve(packet):
    """Returns the calls that the fork server makes for a packet, and its answers."""
    calls, answers = [], []
    reaper = SimpleNamespace(end=lambda pid: calls.append(pid) or -9)
    server = ForkServer(SimpleNamespace(send=answers.append), "", reaper)
    server._preload = calls.append
    server._fork = lambda descriptors: calls.append(descriptors) or 17
    server._handle(packet, [3])
    return calls, answers


def receive(packet, expected):
    return Rooms(SimpleNamespace(recv=lambda size: packet), "")._answer(expected)


@pytest.mark.parametrize(
    ("message", "call", "answers"),
    [
        (("preload", ["a", "b.c"]), ["a", "b.c"], []),
        (("fork",), [3], [encode("forked", 17)]),
        (("end", 17), 17, [encode("ended", -9)]),
    ],
)
def test_a_request_arrives_as_it_was_sent_and_only_at_the_fork_server(message, call, answers):
    assert serve(encode(*message)) == ([call], answers)
    for expected in ("forked", "ended"):
        with pytest.raises(ForkServerGone):
            receive(encode(*message), expected)


@pytest.mark.parametrize(("kind", "value", "other"), [("forked", 17, "ended"), ("ended", -9, "forked")])
def test_an_answer_arrives_as_it_was_sent_and_only_where_it_is_expected(kind, value, other):
    assert receive(encode(kind, value), kind) == value
    with pytest.raises(ForkServerGone):
        receive(encode(kind, value), other)
    with pytest.raises(ValueError):
        serve(encode(kind, value))


@pytest.mark.parametrize(
    "packet", [b"", b"[]", encode("end"), encode("end", 0), encode("end", "17"), encode("preload", [1])]
)
def test_a_malformed_request_is_refused(packet):
    with pytest.raises(ValueError):
        serve(packet)


@pytest.mark.parametrize("packet", [b"", encode("forked", 1), encode("forked", "17")])
def test_a_malformed_answer_is_refused(packet):
    with pytest.raises(ForkServerGone):
        receive(packet, "forked")


def test_the_reaper_ends_only_what_it_watches(tmp_path, monkeypatch):
    killed = []
    root = tmp_path / f"root-{uuid.uuid4().hex}"  # its name also finds folders of shared memory
    monkeypatch.setattr("ares_kernel.room.lifecycle.reaper.kill_tree", lambda pid, in_room: killed.append(pid))
    (root / "home").mkdir(parents=True)
    reaper = Reaper(str(root), in_rooms=False)
    reaper.watch(17)
    reaper.watch(18)
    reaper.forget(17)
    with pytest.raises(ValueError):
        reaper.end(17)
    reaper.close()
    assert killed == [18]
    assert not root.exists()
