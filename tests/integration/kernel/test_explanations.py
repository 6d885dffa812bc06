"""A failed test says what went wrong."""

import pytest
from helpers import files

ANSWERS = """
import numpy as np, pandas as pd, weakref
calls = []
def mean(xs):
    calls.append(xs)
    return 4.5
class Thing: pass
"""
CASES = {
    "assert mean([1, 2, 6]) == 3, 'own words'": "mean([1, 2, 6]) was 4.5, and the test expected 3",
    "assert True and 'abd' == 'ab' + chr(99)": "at [2]: 'c' instead of 'd'",
    "assert list(range(3)) == [0, 1]": "The length is 3 instead of 2",
    "assert np.allclose(np.eye(2), [[1, 0], [0, 2]])": "at [1][1]: 1.0 instead of 2",
    "assert pd.DataFrame({'a': [1, 2]}).equals(pd.DataFrame({'a': [1, 3]}))": "at ['a'][1]: 2 instead of 3",
    "assert len(calls) > 5": "len(calls) was 1",
}
HIDDEN = "### BEGIN HIDDEN TESTS\nassert mean([]) == 918273\n### END HIDDEN TESTS"
FREED = "thing = Thing(); ref = weakref.ref(thing)\nassert thing is not None\ndel thing\nassert ref() is None"


@pytest.mark.parametrize("mode", ["kernel", "extension"])
def test_a_failed_assert_shows_its_values(sandbox):
    kernel = sandbox({"allow": {"imports": ["numpy", "pandas"]}}, trusted=[*CASES, HIDDEN, FREED], solution=[ANSWERS])
    kernel.ok(ANSWERS)
    for test, words in CASES.items():
        shown = kernel.run(test)
        assert words in str(shown.messages)
        assert shown.error == "AssertionError"
        assert ("own words" in shown.traceback) == ("own words" in test)
    assert "4.5" not in str(kernel.run(HIDDEN).contents("display_data"))
    kernel.ok(FREED)


def test_a_restore_names_the_state_of_the_students_module(supervised):
    module = "count = 0\nclass Box:\n    size = 0"
    kernel = supervised({"allow": files(".", "read"), "limits": {"timeout": 1}}, contents={"own.py": module})
    kernel.ok("import own")
    kernel.run("while True: own.count = own.Box.size = 1")
    assert "A single step took too long" in str(kernel.run("9**9**9").messages)
    text = kernel.run("%ares restore").text
    assert "own.count" in text
    assert "own.Box.size" in text


def test_a_kernel_that_starts_elsewhere_finds_the_notebooks_policy(work, start):
    (work / "hw").mkdir()
    (work / "hw/ares.yaml").write_text("version: 1\nallow: {imports: [yaml]}")
    (work / "hw/hw.ipynb").write_text("{}")
    stock = start("stock")
    stock.ok(f"__vsc_ipynb_file__ = {str(work / 'hw/hw.ipynb')!r}")
    assert "hw/ares.yaml" in stock.ok("%load_ext ares")
    assert "notebookFileRoot" in str(start().run("import yaml").messages)
