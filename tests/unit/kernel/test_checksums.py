"""Equal values get equal checksums, different ones do not, and the notebook notices nothing."""

import re

import pytest

from ares_kernel.kernel.checksums import Checksums, checksum_of
from ares_kernel.protocol.state import DELETED, NO_CHECKSUM

IMPORTS = "import dataclasses, datetime, enum, functools, random, numpy as np, pandas as pd"


def run(code):
    namespace = {"__name__": "__main__"}
    exec(f"{IMPORTS}\n{code}", namespace)
    return namespace


@pytest.mark.parametrize(
    "code",
    [
        "x = {'a': [N, {2.5}], 'b': None}",
        "x = [N]; x.append(x)",
        "x = lambda: N",
        "x = (lambda n: lambda: n)(N)",
        "@functools.cache\ndef x(a=N): pass",
        "class x:\n    @property\n    def p(self): return super().p + N",
        "@dataclasses.dataclass\nclass P:\n    a: int\nx = P(N)",
        "class P: __slots__ = ['a']\nx = P(); x.a = N",
        "class E(enum.Enum): A = N\nx = E.A",
        "x = random.Random(N), datetime.date(2000, 1, N)",
        "x = np.full((3, 4), N).T[::2], np.random.default_rng(0), np.sin",
        "x = pd.DataFrame({'a': [N, 5], 'b': ['c', 'd']})",
    ],
)
def test_a_checksum_depends_on_the_value_alone(code):
    first, again, other = (checksum_of(run(re.sub(r"\bN\b", n, code))["x"]) for n in "112")
    assert first == again != other and first != NO_CHECKSUM


@pytest.mark.parametrize("hook", ["__getstate__", "__reduce__", "__getattr__", "__iter__"])
def test_the_notebooks_code_is_not_run(hook):
    namespace = run(f"calls = []\nclass C(list):\n    def {hook}(self, *rest): calls.append(1)\nx = [C()]")
    assert checksum_of(namespace["x"]) == NO_CHECKSUM and not namespace["calls"]


def test_values_are_left_as_they_are():
    namespace = run("class C: pass\nx = C(); numbers = iter([1, 2]); generator = (n for n in [1, 2])")
    before = dict(vars(namespace["C"]))
    assert dict(Checksums(namespace, {}).changes())["generator"] == NO_CHECKSUM
    assert vars(namespace["C"]) == before and [*namespace["numbers"], *namespace["generator"]] == [1, 2, 1, 2]


def test_a_large_value_gets_no_checksum():
    assert checksum_of(run("x = np.broadcast_to(0, 10**12)")["x"]) == NO_CHECKSUM


def test_only_changes_of_the_users_variables_are_reported():
    namespace = {"same": 1, "changed": [], "gone": 2, "In": [], "__doc__": ""}
    checksums = Checksums(namespace, {"In": namespace["In"]})
    assert dict(checksums.changes()).keys() == {"same", "changed", "gone"}
    namespace["changed"].append(namespace.pop("gone"))
    assert dict(checksums.changes()) == {"changed": checksum_of([2]), "gone": DELETED}


def test_a_change_among_many_variables_is_found():
    namespace = {f"list{number}": [number] for number in range(80)}
    checksums = Checksums(namespace, {})
    assert [len(dict(checksums.changes())) for _ in range(4)] == [80, 0, 0, 0]
    for name in ("list0", "list30", "list79"):
        namespace[name].append(1)
        assert dict(checksums.changes()) == {name: checksum_of(namespace[name])}
    namespace["list1"], namespace["list2"] = namespace["list2"], namespace["list1"]
    namespace["list40"].append(number for number in [1])
    del namespace["list60"]
    expected = {"list1": checksum_of([2]), "list2": checksum_of([1]), "list40": NO_CHECKSUM, "list60": DELETED}
    assert dict(checksums.changes()) == expected
    assert not dict(checksums.changes())
