"""A class of untidy work: what the records name as the cause of each failed test, and which grades are flagged."""

from courses import RIGHT, WRONG, Course
from nbformat.v4 import new_code_cell

from ares_kernel.grading.records import Records
from ares_kernel.violations.no_grant import NoGrant

TESTS = ("assert mean([1, 2, 6]) == 3", "from ares_kernel import time_limit\nwith time_limit(0.5): mean([7])")
WRONG_ANSWER = "Wrong answer in test0 (p)"
LAPTOP = "Blocked: using a path on the student's own computer"
NEEDS_DATA = "def mean(xs): return data"
# The answer, the words that begin each cause of the first test, and whether that test is flagged.
CLASS = {
    "ls": (f"!ls\n{RIGHT}", [], False),
    "ls and wrong": (f"!ls\n!pip install x\n{WRONG}", [WRONG_ANSWER], False),
    "stub": ("def mean(xs):\n    raise NotImplementedError()", ["Not answered"], False),
    "bare stub": ("raise NotImplementedError()", ["Not answered"], False),
    "error above": (
        f"\n\nx = 1\n[].push(1)\n{RIGHT}",
        ["AttributeError: 'list' object has no attribute 'push'"],
        False,
    ),
    "error inside": ("def mean(xs): xs.push(2)", ["AttributeError: 'list' object has no attribute 'push'"], False),
    "error below": (f"{WRONG}\nprint(mean([1]) / 0)", [WRONG_ANSWER], False),
    "syntax": ("def mean(xs) return 3", ["SyntaxError"], False),
    "typo": ("!ls\ndef mean(xs): return summ(xs)", ["NameError: name 'summ'"], False),
    "import": ("import yaml\ndef mean(xs): return yaml.safe_load('3')", ["Blocked: importing yaml"], True),
    "import inside": ("def mean(xs): import yaml", ["Blocked: importing yaml"], True),
    "unused import": (f"import yaml\n{WRONG}", [WRONG_ANSWER], False),
    "unused import and a typo": (f"import yaml\ndata = open('rian.csv')\n{NEEDS_DATA}", ["FileNotFoundError"], False),
    "laptop": (f"data = open('/Users/a/x.csv').read()\n{NEEDS_DATA}", [LAPTOP], False),
    "laptop inside": ("def mean(xs): return open('/content/x.csv')", [LAPTOP], False),
    "chain": (f"import yaml\nx = yaml.safe_load('3')\ndata = x\n{NEEDS_DATA}", ["Blocked: importing yaml"], True),
    "global": (
        f"data = 0\ndef load():\n    global data\n    import yaml\nload()\n{NEEDS_DATA}",
        ["Blocked: importing yaml"],
        True,
    ),
    "replaced": (f"import yaml\ndata = yaml.safe_load('3')\ndata = 0\n{NEEDS_DATA}", [WRONG_ANSWER], False),
    "command": ("!sort a -o b.txt\ndef mean(xs): return open('b.txt')", ["Blocked: running"], True),
    "slow": ("def mean(xs):\n    while len(xs) == 1: pass\n    return 3", [], False),
}


def test_each_failed_test_names_its_root_and_only_real_doubt_is_flagged(work):
    course = Course(work, tests=TESTS)
    for student, (answer, *_) in CLASS.items():
        course.submit(student, answer)
    course.submit("added", NEEDS_DATA, lambda cells: cells.insert(1, new_code_cell("data = open('/Users/c/z')")))
    course.run("ares", "grade", "ps1", status=None)
    records = {student: Records(str(work), "ps1").read(student) for student in [*CLASS, "added"]}
    grades = course.grades()
    for student, (_, expected, flagged) in CLASS.items():
        record = records[student]
        words = {cause.id: cause.cause for cause in record.causes}
        found = [words[each] for each in record.tests[0].causes]
        assert len(found) == len(expected) and all(map(str.startswith, found, expected)), (student, found)
        assert (record.review, record.tests[0].review, grades[student][0][1]) == (flagged,) * 3, student

    outcomes = {student: record.tests[0].outcome for student, record in records.items()}
    assert {outcomes[student] for student in ("import", "import inside", "chain", "global")} == {"blocked"}
    assert {outcomes[student] for student in ("unused import", "replaced", "typo", "laptop")} == {"failed"}
    assert records["ls"].status == "blocked" and len(records["ls"].causes) == 1
    slow = records["slow"]
    assert (slow.status, [test.outcome for test in slow.tests]) == ("graded", ["passed", "failed"])
    above = records["error above"].tests[0]
    assert above.causes == records["error inside"].tests[0].causes
    assert above.error == "NameError: name 'mean' is not defined"
    assert "answer, line" in above.traceback and "test0, line" in above.traceback and "\x1b" not in above.traceback
    assert [(each.cell, each.source) for each in above.code] == [("answer", CLASS["error above"][0])]
    added = records["added"]
    assert [each.cell for each in added.tests[0].code] == ["cell 2", "answer"]
    assert added.violations[0].cell == "cell 2" and added.violations[0].place.startswith("cell 2, line 1")
    assert added.tests[0].causes == records["laptop"].tests[0].causes
    assert added.violations[0].remedy == NoGrant.OTHER_COMPUTER.remedy
    assert "answer, line 1:" in (work / "autograded/laptop/ps1/p.ipynb").read_text()
