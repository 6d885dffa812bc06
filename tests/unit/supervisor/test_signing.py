"""Our side of the wire format, against jupyter_client's."""

import subprocess
import sys

import pytest
from jupyter_client.session import Session

from ares_kernel.supervisor.sockets import Signer

CONTENT = {"code": "print('größe \U0001f600')"}


def frames_from(key, scheme="hmac-sha256"):
    session = Session(key=key, signature_scheme=scheme)
    return [*session.serialize(session.msg("execute_request", CONTENT, metadata={"a": 1}), b"client"), b"buffer"]


@pytest.mark.parametrize(("key", "scheme"), [("key", "hmac-sha256"), ("key", "hmac-sha512"), ("", "hmac-sha256")])
def test_each_side_reads_what_the_other_writes(key, scheme):
    signer = Signer(key, scheme)
    message = signer.unpack(frames_from(key.encode(), scheme))
    assert (message.kind, message.content, message.metadata) == ("execute_request", CONTENT, {"a": 1})
    assert (message.identities, message.buffers) == ([b"client"], [b"buffer"])
    content = {"text": "größe \ud800", "numbers": [1.5, float("nan"), float("-inf")]}
    frames = signer.pack("stream", message.header, {}, content)
    answer = Session(key=key.encode(), signature_scheme=scheme).deserialize(frames[1:])
    assert answer["content"] == {"text": "größe \ud800", "numbers": [1.5, "nan", "-inf"]}
    assert answer["parent_header"]["msg_id"] == message.id and answer["header"]["date"].tzinfo


def test_a_message_that_is_forged_changed_cut_or_sent_again_is_refused():
    signer, right = Signer("key", "hmac-sha256"), frames_from(b"key")
    changed = [*right[:6], b'{"code": "1"}']
    for wrong in (frames_from(b"other"), frames_from(b""), changed, right[:5], right[:2], [b"noise"]):
        with pytest.raises(ValueError):
            signer.unpack(wrong)
    assert signer.unpack(right).content == CONTENT
    with pytest.raises(ValueError):
        signer.unpack(right)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("server", {"pydantic", "yaml", "traitlets", "jupyter_client", "IPython", "asyncio", "nbformat"}),
        ("process.kernel_main", {"pydantic", "nbformat"}),
    ],
)
def test_a_supervisor_and_its_kernel_import_only_what_they_need(module, unwanted):
    code = f"import sys, ares_kernel.supervisor.{module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "zmq" in loaded and not loaded & unwanted
