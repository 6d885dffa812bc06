"""Like causes have one id, in new records and in released ones."""

import re

import pytest

from ares_kernel.grading.diagnosis.causes import Incident, of_error, of_incident, wrong_answer
from ares_kernel.grading.records import Record, TestResult, keep_other_notebooks
from ares_kernel.violations.no_grant import NoGrant


def blocked(doing, grant, domain="files", notebook="p"):
    texts = {"cause": f"Blocked: {doing}", "remedy": f"to allow it, add {grant} under allow.{domain} in ares.yaml"}
    return Incident(notebook=notebook, cell="c", kind="PolicyViolation", domain=domain, place="", count=1, **texts)


@pytest.mark.parametrize(
    ("name", "one", "other", "are_alike"),
    [
        ("IndexError", "index 5 is out of bounds for size 3", "index 12 is out of bounds for size 10", True),
        ("ValueError", "could not convert string to float: 'a'", "could not convert string to float: 'n/a'", True),
        ("SyntaxError", "expected ':' (1.py, line 1)", "invalid syntax (2.py, line 7)", True),
        ("AttributeError", "'list' object has no attribute 'push'", "'list' object has no attribute 'add'", False),
        ("ModuleNotFoundError", "No module named 'a'", "No module named 'b'", False),
    ],
)
def test_errors_fold_by_what_is_not_data(name, one, other, are_alike):
    assert (of_error(name, one) == of_error(name, other)) == are_alike
    assert re.fullmatch("c[0-9a-f]{6}", of_error(name, one).id)


def test_blocks_fold_where_the_remedy_is_the_same():
    created = [blocked(f"creating {name}", "{path: ., access: [create]}") for name in ("a.png", "b.csv")]
    imported = [blocked(f"importing {name}", "scipy", "imports") for name in ("scipy", "scipy.stats")]
    read = [blocked(f"reading {name}", f"{{path: {name}, access: [read]}}") for name in ("a", "b")]
    assert [
        cause.cause for cause in {each.id: each for each in map(of_incident, [*created, *imported, *read])}.values()
    ] == [
        "Blocked: creating files in the notebook's folder",
        "Blocked: importing scipy",
        "Blocked: reading a",
        "Blocked: reading b",
    ]


def test_a_released_records_bad_advice_is_not_repeated():
    incidents = [blocked(f"reading {path}", f"{{path: {path}, access: [read]}}") for path in ("/Users/a/x", "'C:\\y'")]
    (cause,) = {each.id: each for each in map(of_incident, incidents)}.values()
    assert cause.remedy == NoGrant.OTHER_COMPUTER.remedy


def test_grading_one_notebook_again_keeps_what_is_known_of_the_others():
    wrong = {name: wrong_answer(name, "t") for name in "pq"}
    tests = [TestResult(notebook=n, cell="t", outcome="failed", causes=[wrong[n].id], review=n == "q") for n in "pq"]
    incident = blocked("importing scipy", "scipy", "imports", "q")
    earlier = Record(student="s", tests=tests, causes=list(wrong.values()), violations=[incident])
    record = Record(student="s", tests=[TestResult(notebook="p", cell="t", outcome="passed")])
    keep_other_notebooks(record, earlier, ["p"])
    assert [test.outcome for test in record.tests] == ["passed", "failed"]
    assert record.causes == [of_incident(incident), wrong["q"]]
    assert record.review and record.status == "blocked"
