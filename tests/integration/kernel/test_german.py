"""Real kernels in German, with no policy, and under one that has changed."""

import json
import re

import pytest
from courses import RIGHT, Course, hide
from helpers import ENVIRONMENT, files, lay_out

from ares_kernel.grading.records import Records

ENGLISH_WORDS = re.compile(r"\b(the|this|cell|line|blocked|stopped|instructors|room|guard|domain)\b", re.IGNORECASE)


def read(shown):
    """Returns the text that a front end displays. For an error, that is the traceback."""
    texts = [content["data"]["text/plain"] for content in shown.contents("display_data")]
    return "\n".join([*texts, *(content["text"] for content in shown.contents("stream")), shown.traceback])


def test_a_german_policy_has_german_cards(start, mode, secret):
    kernel = start(mode, {"language": "de", "allow": files(".", "read"), "limits": {"timeout": 0.5, "memory": "300MB"}})
    cells = {
        f"open({str(secret)!r})": "Diese Übung darf lesen",
        "import numpy": "Blockiert: Import von numpy\n  Zelle",
        "while True: pass": "Gestoppt: Die Zelle lief länger als 0,5 Sekunden",
        "from ares_kernel import code_rules\nwith code_rules(forbid=['sum']): total()": "Regel verletzt",
    }
    kernel.ok("def total(): return sum([1])")
    if mode == "kernel":
        cells["import os; os.abort()"] = "Zeile 1"
        cells["sum(range(10**13))"] = "Der Kernel wurde neu gestartet"
    for code, words in cells.items():
        text = read(kernel.run(code))
        assert words in text and not ENGLISH_WORDS.search(text.replace(str(secret), "")), text


def test_no_policy_and_then_a_new_one(start, mode, work):
    (work / "p.ipynb").write_text(json.dumps({"metadata": {"ares": {"folder": "ps1"}}}))
    kernel = start(mode, env={"JPY_SESSION_NAME": str(work / "p.ipynb")})
    text = kernel.blocked("import yaml")
    assert f"No ares.yaml was found in {work}" in text and "belongs in the folder ps1" in text
    assert "Restart" not in text
    lay_out(work, {"allow": {"imports": ["yaml"]}})
    assert "Restart the kernel to load the new one" in kernel.blocked("import yaml")
    assert kernel.ok("1 + 1") == "2"
    assert start(mode, env={"LANGUAGE": "de"}).ok("import yaml") == ""


@pytest.mark.slow
def test_grading_is_the_same_in_every_language(work, secret):
    rule = "from ares_kernel import code_rules\nwith code_rules(forbid=['for']): mean([1])"
    reads_the_error = "try: open('/etc/passwd')\nexcept PermissionError as error: assert 'blocked' in str(error)"
    tests = ("assert mean([1, 2, 6]) == 3", rule, hide(reads_the_error))
    answers = {
        "right": RIGHT,
        "laptop": "def mean(xs): return open('/Users/a/x.csv')",
        "writes": f"def mean(xs): open({str(secret.with_name('new'))!r}, 'w')",
        "threads": "import threading\ndef mean(xs): threading.Thread().start()",
        "loop": "import yaml\ndef mean(xs):\n    for x in xs: pass\n    return 3",
    }
    found = {}
    for language, locale in [("de", "en"), ("en", "de")]:
        (work / language).mkdir()
        policy = {"language": language, "trusted": {"isolated": True}}
        course = Course(work / language, policy, tests, config="c.Ares.hide_hidden_tests = True")
        for student, answer in answers.items():
            course.submit(student, answer)
        course.run("ares", "grade", "ps1", status=None, env=ENVIRONMENT | {"LANGUAGE": locale})
        records = [Records(str(course.root), "ps1").read(student) for student in answers]
        found[language] = course.grades(), [(record.causes, record.violations) for record in records]
    assert found["de"] == found["en"] and course.points()["right"] == 3
    assert all(causes for causes, _ in found["de"][1][1:])

    german = work / "de"
    course.root = german
    course.run("nbgrader", "generate_feedback", "ps1", "--student", "loop")
    page = (german / "feedback/loop/ps1/p.html").read_text()
    assert "Blockiert: Import von yaml" in page and "answer, Zeile 1" in page
    assert "blockiert: Lesen von /Users/a/x.csv" in (german / "autograded/laptop/ps1/p.ipynb").read_text()
    assert "Versteckte Tests: bestanden" in page and "Versteckte Tests: nicht bestanden" in page
    (german / "release/ps1/mine.ipynb").write_text((german / "submitted/loop/ps1/p.ipynb").read_text())
    said = course.run("nbgrader", "validate", "release/ps1/mine.ipynb")
    assert "In der folgenden Zelle gibt es ein Problem" in said and "Blockiert: Import von yaml" in said
