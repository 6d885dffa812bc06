import uuid

import pytest

from ares_kernel.room.lifecycle.fork_server import (
    End,
    Ended,
    Fork,
    Forked,
    Preload,
    decode_answer,
    decode_request,
    encode,
)
from ares_kernel.room.lifecycle.reaper import Reaper


@pytest.mark.parametrize(
    ("message", "decode", "other"),
    [
        *((request, decode_request, decode_answer) for request in (Preload(("a", "b.c")), Fork(), End(17))),
        *((answer, decode_answer, decode_request) for answer in (Forked(17), Ended(-9))),
    ],
)
def test_a_message_arrives_as_it_was_sent_and_only_at_its_own_end(message, decode, other):
    assert decode(encode(message)) == message
    with pytest.raises(ValueError):
        other(encode(message))


@pytest.mark.parametrize(
    "packet", [b"", b"[]", b'{"kind": "End"}', encode(End(0)), encode(End("17")), encode(Preload((1,)))]
)
def test_a_malformed_request_is_refused(packet):
    with pytest.raises(ValueError):
        decode_request(packet)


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
