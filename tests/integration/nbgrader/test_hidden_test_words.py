"""What the feedback says about each hidden test."""

import json
import re

import pytest
from courses import Course, hide
from nbgrader.api import Gradebook

ANSWER = """
def mean(xs):
    while xs == [2]: pass
    if xs == [3]: open('/outside', 'w')
    return 1
"""


@pytest.mark.slow
def test_both_kinds_of_feedback_say_how_each_hidden_test_ended(work):
    tests = [
        ("assert mean([1]) == 1", "passed"),
        ("assert mean([4]) == 4", "failed"),
        ("assert mean([2]) == 2", "timed out"),
        ("with time_limit(0.2): assert mean([2]) == 2", "timed out"),
        ("assert mean([3]) == 3", "blocked"),
        ("1 if mean([5]) == 5 else 0.5", "partly passed"),
        ("assert mean([6]) == 6", "graded by hand"),
        (f"assert mean([7]) == 7\n{hide('assert mean([1]) == 1')}", "skipped"),
    ]
    sources, words = map(list, zip(*tests, strict=True))
    config = "c.Ares.hide_hidden_tests = True"
    course = Course(work, {"limits": {"timeout": 1}}, sources, config, setup="from ares_kernel import time_limit")
    course.submit("ada", ANSWER)
    course.run("ares", "grade", "ps1", status=1)
    with Gradebook(f"sqlite:///{work}/gradebook.db", "course") as book:
        book.find_grade("test6", "p", "ps1", "ada").manual_score = 1
        book.db.commit()

    course.run("nbgrader", "generate_feedback", "ps1")
    page = (work / "feedback/ada/ps1/p.html").read_text()
    assert re.findall("Hidden tests: (.*)", page) == words and "blocked: creating" not in page.lower()

    course.run("ares", "grade", "ps1", "--output=out", status=None)
    results = json.loads((work / "out/students/ada/results.json").read_text())
    assert [test["output"] for test in results["tests"]] == [f"Hidden test: {word}" for word in [*words[:-1], "failed"]]
