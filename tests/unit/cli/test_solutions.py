"""Which notebooks `ares learn` runs."""

import pytest

from ares_kernel.cli.learn.command import find_solutions
from ares_kernel.util.errors import SetupError

OWN = ["source/ps1/a.ipynb", "source/ps1/b.ipynb", "source/ps2/a.ipynb"]
STUDENTS = ["submitted/s1/ps1/a.ipynb", "release/ps1/a.ipynb", "submitted/s2/ps1/source/x/a.ipynb"]
OTHERS = ["source/header.ipynb", "source/ps1/.ipynb_checkpoints/a.ipynb", "source/ps1/old/a.ipynb", "inbox/s1/a.ipynb"]


@pytest.fixture(params=["nbgrader_config.py", "with its config elsewhere"])
def course(work, request):
    for name in (*OWN, *STUDENTS, *OTHERS, request.param, "submitted/s2/ps1/nbgrader_config.py"):
        (work / "course" / name).parent.mkdir(parents=True, exist_ok=True)
        (work / "course" / name).touch()
    return work / "course"


@pytest.mark.parametrize("given", [[".."], ["."], ["source"], ["source/ps1", "source/ps1/a.ipynb", "source/ps2"]])
def test_of_a_course_only_the_assignments_run_and_each_once(course, given):
    found = find_solutions([course / name for name in given])
    assert [path.resolve() for paths in found.values() for path in paths] == [course / name for name in OWN]
    assert list(found) == [course / "source/ps1", course / "source/ps2"]


@pytest.mark.parametrize("given", [*STUDENTS, "submitted", "submitted/s2/ps1", "inbox"])
def test_students_work_is_refused(course, given):
    with pytest.raises(SetupError, match="source/"):
        find_solutions([course / given])


def test_a_link_to_a_submission_is_refused(course):
    (course / "source/ps2/linked.ipynb").symlink_to(course / STUDENTS[0])
    with pytest.raises(SetupError, match="submitted/"):
        find_solutions([course])
