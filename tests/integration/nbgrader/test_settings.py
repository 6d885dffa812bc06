"""A course's own settings give what they give in stock nbgrader, or are refused with nothing changed."""

import json
import shutil
import sqlite3
from contextlib import closing

import nbformat
import pytest
from courses import RIGHT, TESTS, WRONG, Course, graded
from helpers import cell
from preloaded import command

from ares_kernel.cli.init import SNIPPET

HOOKS = """
import pathlib
def mend(notebooks, **_):
    for path in map(pathlib.Path, notebooks):
        path.write_text(path.read_text().replace('return -1', 'return sum(xs) / len(xs)').removeprefix('damaged'))
        dest = pathlib.Path(str(path.parent).replace('submitted', 'autograded'))
        dest.mkdir(parents=True)
        (dest / 'given.txt').write_text('7')
def mark(notebooks, **_):
    pathlib.Path(notebooks[0]).with_name('seen').touch()
    raise OSError('no mail')
c.Autograde.pre_convert_hook = mend
c.Autograde.post_convert_hook = mark
c.LateSubmissionPlugin.penalty_method = 'zero'
"""
STEPS = """
import pathlib
from nbgrader.converters import Autograde
from nbgrader.preprocessors import Execute
def give(nb, resources):
    pathlib.Path(resources['metadata']['path'], 'given.txt').write_text('7')
    return nb, resources
def mend(notebook):
    notebook.cells[1].source = notebook.cells[1].source.replace('return -1', 'return sum(xs) / len(xs)')
class Own(Execute):
    skip_cells_with_tag = 'slow'
c.Own.on_notebook_start = mend
c.Execute.record_timing = False
c.Autograde.autograde_preprocessors = [give, Own, *Autograde.autograde_preprocessors.default()[1:]]
"""


def configure(course, config, snippet=SNIPPET):
    (course.root / "nbgrader_config.py").write_text(f"c.CourseDirectory.course_id = 'course'\n{config}\n{snippet}")


def gradebook(course):
    query = """select a.student_id, a.timestamp, n.late_submission_penalty, c.name, g.auto_score, g.needs_manual_grade
        from grade g join submitted_notebook n on n.id = g.notebook_id
        join submitted_assignment a on a.id = n.assignment_id join base_cell c on c.id = g.cell_id order by 1, 4"""
    with closing(sqlite3.connect(course.root / "gradebook.db")) as book:
        return book.execute(query).fetchall()


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def copy_of(course, root):
    copy = Course.__new__(Course)
    copy.root = shutil.copytree(course.root, root)
    return copy


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Its tests need a right answer (one by AUTOTEST), a file that nobody hands in, and a cell left out."""
    tests = [TESTS[0], "assert open('given.txt').read() == '7'", "assert 'slow' not in globals()"]
    course = Course(tmp_path_factory.mktemp("course"), tests=tests)
    template = "python3:\n  dispatch: 'type({{snippet}})'\n  normalize: 'str({{snippet}})'\n"
    template += '  check: \'assert {{snippet}} == "{{value}}", "{{message}}"\'\n'
    template += "  templates: {default: [{test: '{{snippet}}', fail: wrong}]}\n"
    (course.root / "autotests.yml").write_text(template)
    source = nbformat.read(course.source / "p.ipynb", 4)
    source.cells.append(graded("### AUTOTEST mean([1, 3])", "test3", 1))
    nbformat.write(source, course.source / "p.ipynb")
    (course.source / "given.txt").write_text("7")  # AUTOTEST runs the solution
    course.run("nbgrader", "generate_assignment", "ps1", "--force")
    (course.source / "given.txt").unlink()
    assert "2.0" in nbformat.read(course.root / "release/ps1/p.ipynb", 4).cells[-1].source
    with closing(sqlite3.connect(course.root / "gradebook.db")) as book, book:
        book.execute("update assignment set duedate = '2020-01-01 00:00:00.000000'")
    return course


@pytest.mark.parametrize(
    ("config", "points"),
    [("", [0, 0, 0, 0]), (HOOKS, [1, 1, 0, 1]), (STEPS, [1, 1, 1, 1])],
    ids=["none", "hooks", "steps"],
)
def test_the_gradebook_is_that_of_stock_nbgrader(released, work, config, points):
    ours = copy_of(released, work / "ours")
    late = {"timestamp.txt": "2021-01-01 00:00:00 UTC"}
    ours.submit("ada", WRONG, lambda cells: cells.insert(2, cell("slow = 1", "slow")), late)
    stock = copy_of(ours, work / "stock")
    configure(ours, config)
    configure(stock, config, snippet="")
    timings = []
    for course in (stock, ours):
        course.run("nbgrader", "autograde", "ps1")
        cells = nbformat.read(course.root / "autograded/ada/ps1/p.ipynb", 4).cells
        timings.append([sorted(each.metadata.get("execution", ())) for each in cells])
    assert gradebook(ours) == gradebook(stock) and timings[0] == timings[1]
    assert [score for score, _ in ours.grades()["ada"]] == points
    assert sorted(path.name for path in ours.root.glob("submitted/*/*/*")) == sorted(
        path.name for path in stock.root.glob("submitted/*/*/*")
    )


def test_a_hook_may_mend_a_notebook_and_its_changes_are_no_new_submission(released, work):
    course = copy_of(released, work / "course")
    configure(course, HOOKS + "c.Execute.timeout = 77\nc.Execute.kernel_name = 'course-env'")
    path = course.submit("ada", WRONG) / "p.ipynb"
    path.write_text("damaged" + path.read_text())
    said = " ".join(course.run("ares", "grade").split())
    assert "Execute.timeout has no effect" in said and "kernel_name (course-env) has no effect" in said
    assert course.points() == {"ada": 4}
    assert "post_convert_hook failed: OSError: no mail" in json.dumps(course.rows()["ada"])
    assert "1 done before" in course.run("ares", "grade")


def test_every_way_refuses_before_it_changes_anything(released, work):
    course = copy_of(released, work / "course")
    notebook = course.submit("ada", f"open('ran', 'w').close()\n{RIGHT}") / "p.ipynb"
    shutil.copy(course.root / "release/ps1/ares.yaml", notebook.parent)
    before = snapshot(work)
    assert "--no-execute" in course.run("nbgrader", "autograde", "ps1", "--no-execute", status=1)
    assert snapshot(work) == before
    configure(course, "c.Execute.extra_arguments = ['--pylab']")
    before = snapshot(work)
    for words, status in [
        (["nbgrader", "autograde", "ps1"], 1),
        (["nbgrader", "validate", notebook], 0),
        (["ares", "grade"], 2),
        (["ares", "check"], 1),
    ]:
        assert "Execute.extra_arguments is not supported" in " ".join(course.run(*words, status=status).split())
    assert snapshot(work) == before


def test_no_tag_skips_a_test(released, work):
    course = copy_of(released, work / "course")
    configure(course, "c.Execute.skip_cells_with_tag = 'slow'")
    folder = course.submit("ada", WRONG, lambda cells: cells[-1].metadata.update(tags=["slow"]))
    course.run("nbgrader", "autograde", "ps1")
    assert course.grades()["ada"][-1] == (0, False)
    fetched = shutil.copy(folder / "p.ipynb", course.root / "release/ps1/mine.ipynb")
    assert "VALIDATION FAILED ON 1 CELL" in command(course.root, "nbgrader", "validate", fetched)
