import csv
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from courses import graded
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from ares_kernel.assignment.cells import USED_NAMES
from ares_kernel.grading.diagnosis.causes import Cause
from ares_kernel.grading.records import Record, TestResult
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.rows import Column, Links, Mark, StudentMarks, judged_points, row_of
from ares_kernel.report.student_files import write_student_files
from ares_kernel.report.student_results import result_word
from ares_kernel.report.writing import Heading, write_grades, write_report

COLUMNS = [Column("p", "one", 2), Column("p", "two", 4), Column("p", "essay", 1, by_hand=True)]
FILES = ("feedback.html", "results.json", "results.xml")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
MARKUP = "</pre><script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"


def row(*marks, outcomes=("passed", "failed"), entry=(), student="ada", **record):
    tests = [
        TestResult(notebook="p", cell=column.cell, outcome=outcome, error="SECRET", traceback="SECRET")
        for column, outcome in zip(COLUMNS, outcomes, strict=False)
    ]
    record = Record(student=student, tests=tests, **{"layers": {"room": "active"}} | record)
    return row_of(record, StudentMarks(dict(zip(COLUMNS, marks, strict=False)), **dict(entry)), COLUMNS)


def failing(name, text):
    cell = graded("assert f()", name, 1)
    cell.outputs = [new_output("error", ename="AssertionError", evalue="", traceback=[f"\x1b[31m{text}\x1b[0m"])]
    return cell


def written(folder, row, *cells, hidden=()):
    notebooks = {"p": new_notebook(cells=list(cells))} if cells else {}
    write_student_files(OutputFolder(folder), "ada", "hw1", row, notebooks, hidden)
    page, gradescope, junit = ((folder / "students/ada" / name).read_text() for name in FILES)
    return page, json.loads(gradescope), ElementTree.fromstring(junit)


def verdicts(junit):
    return {case.get("name"): [child.tag for child in case] for case in junit.iter("testcase")}


@pytest.mark.parametrize(
    ("student", "points"),
    [
        (row(Mark(2), Mark(0)), 2),
        (row(Mark(0), Mark(0), status="timed out"), 0),
        (row(Mark(0.1), Mark(0.2)), 0.3),
        (row(Mark(2), Mark(4), entry={"penalty": 1}), 5),
        (row(Mark(2), Mark(), outcomes=["passed", "not judged"]), None),
        (row(Mark(2), Mark(0), outcomes=["passed", "not judged"]), None),
        (row(Mark(2), Mark(manual=3), outcomes=["passed", "not judged"], status="grader fault", review=True), 5),
        (row(Mark(2), Mark(0), status="grader fault"), None),
        (row(Mark(2), Mark(0), status="unreadable", review=True), None),
        (row(status="unreadable", layers={}), None),
        (row(Mark(2), Mark(4, manual=4), status="grader fault", in_progress=True, layers={}), None),
        (row(*[Mark(manual=1)] * 3, status="unreadable", review=True, layers={}), 3),
    ],
)
def test_only_judged_work_has_points(student, points):
    assert judged_points(student) == points


def test_grades_are_empty_without_a_judgement_and_never_formulas(work):
    unreadable = row(Mark(2), Mark(4), student="=1+1", status="unreadable", review=True, layers={})
    write_grades(OutputFolder(work), [row(Mark(2), Mark(0), entry={"lms_id": "47"}), unreadable], COLUMNS)
    assert list(csv.reader((work / "grades.csv").read_text("utf-8-sig").splitlines())) == [
        ["student", "lms_id", "points", "max_points", "status", "review", "one", "two", "essay"],
        ["ada", "47", "", "7", "graded", "False", "2", "0", ""],
        ["'=1+1", "", "", "7", "unreadable", "True", "", "", ""],
    ]
    write_grades(OutputFolder(work), [], [Column("p", "one", 1), Column("q", "one", 1)])
    assert '"p/one","q/one"' in (work / "grades.csv").read_text()


def test_the_three_files_agree_and_explain_a_visible_failure(work):
    page, gradescope, junit = written(work, row(Mark(2), Mark(0)), failing("two", "3 != 4"))
    assert "2 of 7 points" in page and "3 != 4" in page
    assert gradescope["score"] == 2
    assert gradescope["tests"] == [
        {"name": "one", "output": "passed", "score": 2, "max_score": 2, "status": "passed"},
        {"name": "two", "output": "3 != 4", "score": 0, "max_score": 4, "status": "failed"},
    ]
    (suite,) = junit
    assert suite.attrib == {"name": "hw1", "time": "0", "tests": "2", "failures": "1", "errors": "0", "skipped": "0"}
    assert verdicts(junit) == {"one": [], "two": ["failure"]}
    assert junit.find(".//failure").get("message") == "3 != 4"


@pytest.mark.parametrize("status", ["graded", "blocked", "grader fault", "unreadable"])
def test_no_text_of_the_graded_run_reaches_the_student(work, status):
    texts = {kind: ["SECRET"] for kind in ("notes", "remarks", "doubts")}
    causes = [Cause(id="c", cause="SECRET", kind="error")]
    student = row(Mark(2), Mark(0), outcomes=["passed", "timed out"], status=status, causes=causes, **texts)
    _, gradescope, _ = written(work, student, new_code_cell("x = 1"), hidden=COLUMNS[1:2])
    assert gradescope["tests"][-1]["output"] == "Hidden test: timed out"
    assert not any("SECRET" in (work / "students/ada" / name).read_text() for name in FILES)


@pytest.mark.parametrize(
    ("mark", "outcome", "word", "status"),
    [
        (Mark(4), "passed", "passed", "passed"),
        (Mark(1), "partial", "partly passed", "failed"),
        (Mark(0), "failed", "failed", "failed"),
        (Mark(0), "timed out", "timed out", "failed"),
        (Mark(0), "blocked", "blocked", "failed"),
        (Mark(0), "crashed", "crashed", "failed"),
        (Mark(0, manual=0), "timed out", "timed out", "failed"),
        (Mark(0, manual=4), "blocked", "graded by hand", "passed"),
        (Mark(4, manual=0), "passed", "graded by hand", "failed"),
        (Mark(0, extra=1), "failed", "graded by hand", "failed"),
    ],
)
def test_a_hidden_test_has_a_fixed_word_for_each_result(work, mark, outcome, word, status):
    page, gradescope, junit = written(work, row(Mark(2), mark, outcomes=["passed", outcome]), hidden=COLUMNS[1:2])
    assert (gradescope["tests"][1]["output"], gradescope["tests"][1]["status"]) == (f"Hidden test: {word}", status)
    assert f">{word}</td>" in page.partition("(hidden)")[2]
    assert [each.text for each in junit.iter("failure")] == [f"Hidden test: {word}"] * (status == "failed")


def test_accepting_the_zero_of_a_test_without_points_does_not_pass_it():
    record = Record(student="ada", tests=[TestResult(notebook="p", cell="t", outcome="blocked")])
    column = Column("p", "t", 0)
    (test,) = row_of(record, StudentMarks({column: Mark(0, manual=0)}), [column]).tests
    assert result_word(test, 0) == "blocked"


def test_unreadable_work_states_the_reason_in_each_file(work):
    student = row(status="unreadable", layers={}, unreadable={"p": "p.ipynb is missing"})
    _, gradescope, junit = written(work, student, hidden=COLUMNS)
    for name in FILES:
        assert all(
            words in (work / "students/ada" / name).read_text() for words in ("Not graded", "p.ipynb is missing")
        )
    assert "is not your grade" in gradescope["output"] and gradescope["extra_data"] == {"judged": False}
    assert not any("score" in test for test in gradescope["tests"])
    assert verdicts(junit) == {"one": ["error"], "two": ["error"]}


def test_a_fault_shows_in_the_xml_even_if_no_test_lost_points(work):
    _, _, junit = written(work, row(Mark(2), Mark(4), outcomes=["passed"] * 2, status="grader fault"))
    assert "Not graded" in junit.find(".//system-out").text


def test_control_characters_and_long_output_do_not_break_the_xml(work):
    text = "".join(map(chr, range(14, 256))) + "\0\x0b\ud800\ufffe]]>" + "x" * 10**6 + "the end"
    _, _, junit = written(work, row(Mark(2), Mark(0)), failing("two", text))
    message = junit.find(".//failure").get("message")
    assert r"\x00\x0b\ud800\ufffe]]>" in message and message.endswith("the end") and len(message) < 20_000


def test_a_students_markup_is_inert(work):
    kinds = ("text/html", "text/markdown", "image/svg+xml", "application/javascript", "image/png")
    outputs = [new_output("display_data", {kind: MARKUP}) for kind in kinds]
    outputs += [new_output("display_data", {"image/png": PIXEL + "\n", "text/plain": MARKUP})]
    outputs += [new_output("stream", text=MARKUP)]
    cells = [new_markdown_cell(MARKUP), new_code_cell(MARKUP, outputs=outputs), failing("two", MARKUP)]
    page, _, _ = written(work, row(Mark(2), Mark(0), student=MARKUP), *cells)
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert ("img", {"src": f"data:image/png;base64,{PIXEL}", "alt": MARKUP}) in tags
    for tag, attributes in tags:
        assert tag not in ("script", "svg")
        assert not any(name.startswith("on") for name in attributes)
        assert attributes.get("src", "data:").startswith("data:")
    assert "default-src 'none'" in page


def test_the_page_names_the_students_cells_and_leaves_out_generated_ones(work):
    generated = failing("two", "-----\nCell In[1], line 1: 3 != 4")
    generated.metadata[USED_NAMES] = []
    cells = [new_markdown_cell("a"), new_code_cell("b", execution_count=1), generated]
    page, gradescope, _ = written(work, row(Mark(2), Mark(0)), *cells)
    assert "<small>cell 2</small>" in page and generated.source not in page
    assert gradescope["tests"][1]["output"] == "cell 2, line 1: 3 != 4" and page.count("3 != 4") == 1


def test_given_gradescope_results_are_written_unchanged(work):
    write_student_files(OutputFolder(work), "ada", "hw1", row(Mark(2), Mark(0)), {}, (), {"score": 1})
    assert json.loads((work / "students/ada/results.json").read_text()) == {"score": 1}


def test_a_report_without_a_course_has_its_own_command_and_no_formgrader(work):
    causes = [Cause(id="c1", cause="x", kind="error")]
    student = row(Mark(2), Mark(0), causes=causes, entry={"links": {"p": Links(work / "p.ipynb", None)}})
    page = write_report(
        OutputFolder(work), Heading("hw1", command="ares grade --tests t.py"), [student], COLUMNS
    ).read_text()
    assert "ares grade --tests t.py --only c1" in page
    assert "formgrader/submissions" not in page and "<footer hidden>" in page
