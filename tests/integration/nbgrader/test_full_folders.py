"""Each command runs in a mount namespace of its own, where one place is a small tmpfs or a read-only bind mount."""

import shutil
import subprocess

import pytest
from courses import RIGHT, TESTS, WRONG, Course
from preloaded import command

pytestmark = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode,
    reason="this user may not make a mount namespace",
)

ARES = ("ares", "grade", "ps1", "--force", "--jobs", "1")
NBGRADER = ("nbgrader", "autograde", "ps1", "--force")
FEEDBACK = ("nbgrader", "generate_feedback", "ps1", "--force")
LARGE = "x" * 600_000


def read_only(place):
    return f"mount --bind {place} {place} && mount -o remount,bind,ro {place}", "true"


def with_free_space(kilobytes, place):
    """The folder moves to a tmpfs, and afterwards back."""
    before = f"""cp -a {place} {place}.copy && mount -t tmpfs -o size=8m tmpfs {place} && cp -a {place}.copy/. {place}
        head -c $(( ($(df -k --output=avail {place} | tail -1) - {kilobytes}) * 1024 )) /dev/zero > {place}/filler"""
    after = f"""rm -r {place}/filler {place}.copy && cp -a {place} {place}.copy && umount -l {place}
        rm -r {place} && mv {place}.copy {place}"""
    return before, after


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    root = tmp_path_factory.mktemp("course")
    (root / "book").mkdir()
    (root / "temp").mkdir()
    config = f"c.CourseDirectory.db_url = 'sqlite:///{root}/book/gradebook.db'"
    course = Course(root, tests=TESTS[:1], config=config)
    (root / "gradebook.db").symlink_to("book/gradebook.db")
    course.submit("right", RIGHT, contents={"large.txt": LARGE})
    course.submit("wrong", WRONG)
    course.run(*ARES)
    course.run(*FEEDBACK)
    return course


def results(course):
    folders = [course.root / name for name in ("autograded", ".ares", "feedback", "ares-report")]
    paths = [path for each in folders for path in each.rglob("*") if path.is_file() and path.name != "checksums"]
    return course.grades(), {path: path.read_bytes() for path in paths}


def refused(course, mounts, *words, temp=None):
    said = command(course.root, *words, status=2 if words[0] == "ares" else 1, mounts=(*mounts, temp))
    assert "Traceback" not in said
    (error,) = [line for line in said.splitlines() if "cannot be written" in line]
    return error


@pytest.mark.parametrize(
    ("mounts", "words", "place"),
    [
        (read_only("autograded"), ARES, "autograded: "),
        (read_only(".ares"), NBGRADER, ".ares: "),
        (read_only("feedback"), FEEDBACK, "feedback: "),
        (read_only("ares-report"), ARES[:3], "report.json: "),
        (with_free_space(0, ".ares"), NBGRADER, ".ares: "),
        (with_free_space(300, "autograded"), (*NBGRADER, "--student", "right"), "autograded/right/ps1: "),
        (with_free_space(300, "feedback"), FEEDBACK, "feedback/right/ps1: "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_place_that_cannot_be_written_is_named_and_nothing_is_lost(course, mounts, words, place):
    before = results(course)
    assert place in refused(course, mounts, *words)
    assert results(course) == before


@pytest.mark.parametrize(("free", "words"), [(0, ARES), (300, (*NBGRADER, "--student", "right"))])
def test_a_full_temp_folder_is_named_and_nothing_is_lost(course, free, words):
    before = results(course)
    temp = course.root / "temp"
    assert f"the temp folder {temp}" in refused(course, with_free_space(free, "temp"), *words, temp=str(temp))
    assert results(course) == before


def test_a_new_submission_gets_no_zero_and_the_next_run_grades_it(course):
    course.submit("writer", f"open('out.txt', 'w').write('x' * 900_000)\n{RIGHT}")
    words = ("nbgrader", "autograde", "ps1")
    before = results(course)
    assert "gradebook.db: " in refused(course, read_only("book"), *words)
    assert "gradebook.db: " in refused(course, with_free_space(0, "book"), *words)
    assert "temp folder" in refused(course, with_free_space(500, "temp"), *words, temp=str(course.root / "temp"))
    assert results(course) == before
    course.run(*words)
    assert course.points() == {"right": 1, "wrong": 0, "writer": 1}


def test_a_run_keeps_the_earlier_output_file(course):
    (course.root / "out").mkdir()
    (course.root / "out/p.ipynb").write_text("earlier")
    words = ("ares", "run", "source/ps1/p.ipynb", "-o", "out/p.ipynb")
    assert "out/p.ipynb: " in refused(course, with_free_space(0, "out"), *words)
    assert [path.read_text() for path in (course.root / "out").iterdir()] == ["earlier"]
