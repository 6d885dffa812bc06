import contextlib
import pickle
import random
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ares_kernel.examiner.codec import encoding
from ares_kernel.examiner.codec.encoding import Codec
from ares_kernel.examiner.codec.packing import CannotCross, pack, unpack
from ares_kernel.examiner.codec.standard_types import STANDARD
from ares_kernel.examiner.proxies.objects import Objects
from ares_kernel.examiner.proxies.one_way_references import FROM_EXAMINER, FROM_STUDENT
from ares_kernel.examiner.proxies.references import BOTH_WAYS, OBJECT

keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.binary(),
    st.complex_numbers(allow_nan=False),
    st.fractions(),
    st.decimals(allow_nan=False),
    st.datetimes(timezones=st.none() | st.timezones()),
    st.dates(),
    st.timedeltas(),
    st.uuids(),
)
values = st.recursive(
    keys,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner) | st.sets(keys),
    max_leaves=15,
)
TAGS = ["replica", "instance", *(kind.tag for kind in [*STANDARD.values(), *FROM_STUDENT, *FROM_EXAMINER])]
TAGS += ["numpy.array", "numpy.scalar", "numpy.dtype", "pandas.DataFrame", "pandas.Index", "pandas.dtype"]
ATOMS = [None, True, 0, 1, 2, -1, 10**12, 0.5, b"", b"\0" * 8, "os", "system", "builtins", "eval", "|O", "<f8", "C"]
EFFECTS = ("os.", "subprocess.", "socket.", "pickle.", "ctypes.", "marshal.")
seen = []
sys.addaudithook(lambda event, _: seen and event.startswith(EFFECTS) and seen.append(event))


class Believing(Objects):
    def __init__(self):
        super().__init__(lambda *_: refuse(), lambda module: False, [*BOTH_WAYS, OBJECT], FROM_STUDENT)

    def shared_classes(self):
        return {}

    def by_name(self, module, qualname):
        return None


def refuse():
    raise CannotCross("a call while decoding")


def pair():
    return Codec(Believing(), 1), Codec(Believing(), 2)


def cross(sender, receiver, value, in_use=()):
    (got,), replicas = receiver.loads(sender.dumps([value], in_use)[0])
    return got, replicas


def decode_anything(data):
    data = bytes(data)  # a memoryview can be read only once
    with contextlib.suppress(CannotCross):
        pair()[0].loads(data)  # first-use imports must not count as an effect of the data
    seen[:] = ["watching"]
    with contextlib.suppress(CannotCross):
        pair()[0].loads(data)
    effects, seen[:] = seen[1:], []
    assert not effects, data


def random_nodes(rng, most, depth=0):
    return [random_node(rng, depth) for _ in range(rng.randint(0, most))]


def random_node(rng, depth=0):
    if rng.random() < 0.4 + 0.2 * depth:
        return rng.choice(ATOMS)
    return [rng.choice(TAGS), *random_nodes(rng, rng.choice([1, 3, 7]), depth + 1)]


def random_entry(rng):
    return [rng.randint(0, 2), rng.choice(TAGS), rng.random() < 0.5, random_node(rng), pack(random_nodes(rng, 4))]


@given(values)
def test_plain_data_crosses_unchanged(value):
    got = cross(*pair(), value)[0]
    assert got == value and type(got) is type(value)


@given(
    arrays.arrays(arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_an_array_crosses_unchanged(array):
    got = cross(*pair(), array)[0]
    assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())


@given(st.lists(keys, max_size=3), values)
def test_a_change_in_place_is_copied_back(items, new):
    here, there = pair()
    outer = [items]
    replica, in_use = cross(here, there, outer)
    replica[0].append(new)
    assert cross(there, here, replica[0], in_use)[0] is items and outer == replica


def test_no_tree_makes_the_decoder_do_anything_but_decode_or_refuse():
    rng = random.Random(0)  # Hypothesis is slow to draw such trees
    for _ in range(1000):
        decode_anything(pack([random_nodes(rng, 2), [random_entry(rng) for _ in range(rng.randint(0, 3))]]))


def test_no_damaged_message_does_either():
    sample = [
        {"a": (1, 2.5)},
        np.array([[1, None]]),
        pd.DataFrame({"x": pd.Categorical(["a"]), "y": [1.5]}),
        ValueError(1),
    ]
    whole = pair()[1].dumps(sample)[0]
    rng = random.Random(0)
    for _ in range(400):
        message = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            message[rng.randrange(len(message))] = rng.randrange(256)
        decode_anything(bytes(message))


@pytest.mark.parametrize(
    "node",
    [
        ["numpy.scalar", "|O", ["tuple"], "C", b"\x41" * 8],
        ["numpy.scalar", ["tuple", ["tuple", "a", "|O", ["tuple"]]], ["tuple"], "C", b"\x41" * 8],
        ["numpy.scalar", "<f8", ["tuple", 10**11], "C", b""],
        unpack(b"\x92\xa5tuple" * 400 + b"\xc0"),
    ],
    ids=["a pointer", "a pointer in a record", "a huge shape", "too deep"],
)
def test_what_would_harm_the_examiner_is_refused(node):
    with pytest.raises(CannotCross):
        pair()[0].loads(pack([[node], []]))


@pytest.mark.parametrize(
    "tree",
    [
        ("node", "sin", "open('ran', 'w')"),
        ("node", "sympify", ("symbol", "x", None)),
        ("node", "Function", ("symbol", "eval", None)),
        ("symbol", "open('ran','w')", None),
        ("function", "eval", ("symbol", "x", None)),
        ("constant", "register"),
        ("matrix", "Matrix", 10**6, 10**6),
    ],
)
def test_no_text_in_an_expression_reaches_sympy_as_code(tree, tmp_path, monkeypatch):
    def message(tree):
        return pack([[["expression", unpack(pair()[1].dumps([tree])[0])[0][0]]], []])

    monkeypatch.chdir(tmp_path)
    assert str(pair()[0].loads(message(("node", "sin", ("symbol", "x", None))))[0]) == "[sin(x)]"
    with pytest.raises(CannotCross):
        pair()[0].loads(message(tree))
    assert not list(tmp_path.iterdir())


def test_the_examiner_unpickles_nothing():
    with pytest.raises(CannotCross, match="copy"):
        pair()[0].loads(pack([[["copy", 1, pickle.dumps(5)]], []]))


def test_no_two_kinds_share_a_tag():
    for references in (FROM_STUDENT, FROM_EXAMINER):
        tags = ["replica", "instance", *(kind.tag for kind in [*STANDARD.values(), *references])]
        assert len(set(tags)) == len(tags)


def test_a_value_past_the_limits_is_refused(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_PARTS", 1000)
    doubled = ()
    for _ in range(60):
        doubled = (doubled, doubled)
    with pytest.raises(CannotCross, match="parts"):
        pair()[0].dumps([doubled])


def test_an_object_that_arrives_again_after_its_proxy_was_collected_is_not_released():
    sender, receiver = Believing(), Believing()
    kind = receiver.decode(*sender.encode(type("Thing", (), {})))
    receiver.decode("object", 7, kind)
    again = receiver.decode("object", 7, kind)
    assert receiver.take_released() == ()
    del again
    assert [handle for handle, _ in receiver.take_released()] == [7]


def test_a_large_array_is_held_twice_at_most_while_it_arrives_and_once_afterwards():
    receiver, sender = pair()
    array = np.arange(2e6)
    sent = sender.dumps([array])[0]
    tracemalloc.start()
    try:
        message = memoryview(bytearray(sent))
        (got,), in_use = receiver.loads(message)
        answer = receiver.dumps([None], in_use)[0]
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.array_equal(got, array) and len(answer) < 100
    assert kept < 1.2 * array.nbytes and peak < 2.2 * array.nbytes


@pytest.mark.parametrize("dtype", ["f8", ">i2", "M8[s]", "U3", "?", [("a", "i4"), ("b", "f8")]])
@pytest.mark.parametrize("arrange", [np.asarray, np.transpose, lambda array: array[::-1, ::2]])
def test_a_change_to_the_last_item_of_a_large_array_comes_back(dtype, arrange):
    receiver, sender = pair()
    array = arrange(np.zeros((600, 500), dtype))
    message, _ = sender.dumps([array])
    (got,), in_use = receiver.loads(message)
    got[-1, -1] = np.ones((), dtype)
    sender.loads(receiver.dumps([None], in_use)[0])
    assert np.array_equal(got, array) and array[-1, -1] != array[0, 0]
