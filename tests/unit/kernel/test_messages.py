"""What crosses the link is one of a few shapes, or is refused."""

import contextlib

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ares_kernel.protocol import messages
from ares_kernel.protocol.link import Malformed, Unpacker, pack
from ares_kernel.protocol.messages import UNTRUSTED, decode, encode


@given(st.lists(st.binary(max_size=80)), st.integers(1, 50))
def test_frames_arrive_whole_however_they_are_cut(bodies, step):
    data, unpacker = b"".join(map(pack, bodies)), Unpacker(40)
    got = [body for at in range(0, len(data), step) for body in unpacker.feed(data[at : at + step])]
    assert got == [body if len(body) <= 40 else None for body in bodies]
    with pytest.raises(Malformed):
        list(unpacker.feed(b"x" * 20))


@pytest.mark.parametrize(
    "message",
    [
        messages.Write(True, "id", b"\xff"),
        messages.Publish("stream", "", b"{}", b"{}", (b"a", b"")),
        messages.AskModule(b"1", "caf\udce9.py"),
        messages.Done("finished", None, True, True, "0.5"),
    ],
)
def test_a_message_arrives_as_it_was_sent(message):
    assert decode(encode(message), UNTRUSTED) == message


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("Write", [1, "", b""]),
        ("Write", [True, ""]),
        ("Publish", ["", "", b"", b"", ["text"]]),
        ("Done", ["finished", 7, False, False, None]),
        ("Interrupt", []),  # only the supervisor says this
        ("Nothing", []),
    ],
)
def test_any_other_shape_is_refused(kind, values):
    with pytest.raises(Malformed):
        decode(msgpack.packb([kind, *values]), UNTRUSTED)


@given(st.sampled_from([b"", *(b"\x92" + msgpack.packb(kind) for kind in UNTRUSTED)]), st.binary(max_size=12))
def test_no_bytes_raise_anything_else(start, rest):
    with contextlib.suppress(Malformed):
        assert type(decode(start + rest, UNTRUSTED)).__name__ in UNTRUSTED
