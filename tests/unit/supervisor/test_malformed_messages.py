"""Whatever a kernel writes to its link, the supervisor either handles it or ends that kernel."""

import contextlib
import copy
import json
import random
from dataclasses import fields

import pytest
from damage import damaged_bytes, damaged_tree
from stand_ins import Screen, ScriptedChild, config_with

from ares_kernel.protocol import messages as m
from ares_kernel.protocol.link import Unpacker, pack
from ares_kernel.supervisor.frontend import Request
from ares_kernel.supervisor.history import History
from ares_kernel.supervisor.outputs import Outputs, card_in, parse
from ares_kernel.supervisor.process.kernel_process import KernelLost
from ares_kernel.supervisor.relay import Relay
from ares_kernel.supervisor.sockets import Signer
from ares_kernel.violations import wording
from ares_kernel.violations.record import MIME, Violation, as_bundle

CONFIG = config_with()
TEXTS = ["", "a", "0", "²", "9" * 5000, "\0", "\ud800", "a\r\n" * 6000, "/nowhere/\ud800.py", "/nowhere/a.py"]
TEXTS += ["begins", "ends", "skips", "guesses", "writes", "file", "finished", "CellTimeout"]
NUMBERS = [0, -1, 2**63]
FLOATS = [0.5, -1e308, float("inf"), float("nan")]
NESTED = ["nested 150", "nested 600", *(f"nested {depth}" for depth in range(900, 1000, 7))]
JSON = [None, True, [], {}, [1], [None, "a"], {"a": []}, *TEXTS, *NUMBERS, *FLOATS, *NESTED]
DISPLAY = {"data": {"text/plain": "a", "text/html": "b"}, "metadata": {}, "transient": {"display_id": "d"}}
CONTENTS = [
    ("stream", {"name": "stdout", "text": "a"}),
    ("display_data", DISPLAY),
    ("display_data", DISPLAY | {"data": dict(as_bundle(wording.deaf()))}),
    ("update_display_data", DISPLAY),
    ("execute_result", DISPLAY | {"execution_count": 1}),
    ("error", {"ename": "E", "evalue": "a", "traceback": ["a"]}),
    ("clear_output", {"wait": True}),
    ("comm_msg", {"comm_id": "c", "data": {"state": {"msg_id": "a"}}}),
    ("execute_reply", {"status": "error", "ename": "E", "evalue": "a", "payload": []}),
]
VALUES = {str: TEXTS, bool: [False, True], int: NUMBERS, float: FLOATS, bytes: [b"", b"\xff", b"{}", b"a\n" * 6000]}


def random_message(rng):
    if rng.random() < 0.5:
        kind = rng.choice([kind for kind in m.UNTRUSTED.values() if kind is not m.Publish])
        return kind(*(rng.choice(VALUES.get(field.type, [None, *TEXTS])) for field in fields(kind)))
    kind, content = rng.choice(CONTENTS)
    text = json.dumps(damaged_tree(rng, content, JSON))
    for name in NESTED:
        depth = int(name.split()[1])
        text = text.replace(f'"{name}"', "[" * depth + "]" * depth)
    return m.Publish(kind, rng.choice(["", "other"]), text.encode(), rng.choice(VALUES[bytes]), ())


class RawChild(ScriptedChild):
    """Writes the given bytes to its link, and then finishes the request."""

    def __init__(self, data):
        super().__init__({})
        self._data = data

    def messages(self):
        for body in Unpacker(10**6).feed(self._data):
            yield m.Oversized() if body is None else m.decode(body, m.UNTRUSTED)
        yield m.Done("finished")


def relay_bytes(data, is_lenient):
    screen, documents = Screen(), []
    with contextlib.closing(RawChild(data)) as child, contextlib.suppress(KernelLost):
        relay = Relay(CONFIG, [child], screen, Outputs(screen.publish, is_lenient), History())
        documents.append(relay.exchange(Request("execute_request", {"code": "x"}), child).reply)
    for output in screen.outputs:
        documents.append(output.content)
        if bundle := card_in(output):
            Violation.from_json(bundle[MIME])
    for document in documents:  # Jupyter gets them as JSON, and nbconvert copies them
        Signer("", "").pack("any", {}, {}, copy.deepcopy(document))
    return screen


def test_valid_bytes_are_shown():
    assert relay_bytes(pack(m.encode(m.Write(False, "", b"a"))), False).text == "a"


@pytest.mark.parametrize("seed", range(3))
def test_damaged_messages_are_handled_or_end_the_kernel(seed):
    rng = random.Random(seed)
    for _ in range(60):
        bodies = [m.encode(random_message(rng)) for _ in range(6)]
        data = b"".join(pack(damaged_bytes(rng, body) if rng.random() < 0.05 else body) for body in bodies)
        relay_bytes(damaged_bytes(rng, data) if rng.random() < 0.2 else data, is_lenient=rng.random() < 0.5)


@pytest.mark.parametrize(("depth", "is_kept"), [(200, True), (201, False), (5000, False)])
def test_json_is_refused_if_later_steps_could_overflow_the_stack(depth, is_kept):
    assert bool(parse(b'{"a":' * depth + b'"[["' + b"}" * depth)) == is_kept
