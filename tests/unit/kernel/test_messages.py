"""What crosses the link is one of a few shapes, or is refused."""

import contextlib

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ares_kernel.protocol import messages
from ares_kernel.protocol.link import OVERSIZED, Frame, Malformed, Unpacker, pack
from ares_kernel.protocol.messages import UNTRUSTED, decode, encode


@given(st.lists(st.lists(st.binary(max_size=80), max_size=3)), st.integers(1, 50))
def test_frames_arrive_whole_however_they_are_cut(frames, step):
    data, unpacker = b"".join(pack("k", *parts) for parts in frames), Unpacker(100)
    got = [frame for at in range(0, len(data), step) for frame in unpacker.feed(data[at : at + step])]
    assert got == [("k", parts) if 9 + sum(8 + len(p) for p in parts) <= 100 else (OVERSIZED, []) for parts in frames]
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
        decode(Frame(kind, [msgpack.packb(values)]), UNTRUSTED)


@given(st.sampled_from(sorted(UNTRUSTED)), st.lists(st.binary(max_size=12), max_size=2))
def test_no_bytes_raise_anything_else(kind, parts):
    with contextlib.suppress(Malformed):
        assert type(decode(Frame(kind, parts), UNTRUSTED)).__name__ == kind
