"""The examiner's decoder, given valid messages in which one part is wrong."""

import collections
import contextlib
import datetime as dt
import decimal
import fractions
import random

import numpy as np
import pandas as pd
import pytest
import sympy
from damage import damaged_bytes, damaged_tree
from test_codec import ATOMS, TAGS, decode_anything, pair

from ares_kernel.examiner.codec.packing import CannotCross, Untrusted, pack, unpack
from ares_kernel.examiner.rpc.wire_format import Call, Cancel, Reader, Stopped, payloads
from ares_kernel.violations.record import Place

ARRAY = np.arange(6).reshape(2, 3)
SAMPLES = [
    [{"a": (1, 2.5)}, {1}, collections.deque([1], 2), collections.defaultdict(list), bytearray(b"a"), range(3)],
    [fractions.Fraction(1, 3), decimal.Decimal(1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC), ValueError(1)],
    [ARRAY, ARRAY[:, 1], np.array([1, None]), np.zeros(2, [("a", "<f8", (2,))]), np.str_("a")],
    [np.random.default_rng(0), np.random.RandomState(0)],
    [pd.DataFrame({"x": pd.Categorical(["a"]), "y": pd.array([1], "Int64")})],
    [pd.Series([1, 2], pd.date_range("2020", periods=2, tz="UTC")), pd.Series([1, 2])],
    [pd.MultiIndex.from_tuples([(1, "a")]), pd.Period("2020"), pd.Interval(0, 1), pd.Timedelta(1)],
    [sympy.sin(sympy.Symbol("x")) / 2, sympy.Matrix([1, sympy.pi])],
]
WRONG = [*ATOMS, *TAGS, 2**70, "<U0", "<U9999999", [], ["tuple"], ["tuple", -1], ["replica", 2], ["range", 0, 10**6, 1]]


def damaged_message(rng, whole):
    root, entries = unpack(whole)
    if entries and rng.random() < 0.7:
        entry = rng.choice(entries)
        entry[-1] = bytes(pack(damaged_tree(rng, unpack(entry[-1]), WRONG)))
        return bytes(pack([root, entries]))
    return bytes(pack(damaged_tree(rng, [root, entries], WRONG))) if rng.random() < 0.8 else damaged_bytes(rng, whole)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_value_or_update_is_decoded_or_refused(seed):
    rng = random.Random(seed)
    for sample in SAMPLES:
        whole = bytes(pair()[1].dumps(sample)[0])
        for _ in range(10):
            data = damaged_message(rng, whole)
            decode_anything(data)
            receiver = pair()[0]
            receiver.loads(whole)
            with contextlib.suppress(CannotCross):
                receiver.loads(data)  # this time it changes existing values in place


@pytest.mark.parametrize("seed", range(3))
def test_the_reader_survives_damaged_payloads(seed):
    rng, reader = random.Random(seed), Reader()
    messages = [Call(1, 0, Untrusted(1, b"body")), Cancel(1), Stopped(1, Place("Cell 1", 2, "f()", "f"))]
    for _ in range(300):
        (payload,) = payloads(rng.choice(messages))
        reader.feed(damaged_bytes(rng, payload))
    assert reader.feed(next(payloads(Cancel(2)))) == Cancel(2)
