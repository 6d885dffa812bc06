"""After a change of the policy, the instructor is told how to get it to the students."""

import re
import shlex

import pytest
from courses import Course
from preloaded import command

OUTDATED = "does not have the current policy"


@pytest.mark.slow
def test_the_advised_commands_bring_a_changed_policy_to_the_students(tmp_path, work):
    config = f"c.Exchange.root = {str(tmp_path / 'exchange')!r}"
    course = Course(work, tests=["assert mean([2]) == 2"], config=config)
    course.run("nbgrader", "release_assignment", "ps1")
    (home := tmp_path / "student").mkdir()
    (home / "nbgrader_config.py").write_text(f"{config}\nc.CourseDirectory.course_id = 'course'")
    command(home, "nbgrader", "fetch_assignment", "ps1")
    course.submit("ada")
    policy = course.source / "ares.yaml"
    policy.write_text(policy.read_text() + "# A comment changes nothing.\n")
    assert OUTDATED not in course.run("ares", "grade", "ps1")

    def advice(*words):
        return re.findall("`(nbgrader .*?)`", " ".join(course.run("ares", *words).split()))

    policy.write_text(policy.read_text().replace("timeout: 2", "timeout: 3"))
    generate, release = advice("grade", "ps1")
    assert advice("check") == [generate, release]
    course.run(*shlex.split(generate))
    assert advice("grade", "ps1") == [release]
    course.run(*shlex.split(release))
    assert OUTDATED not in course.run("ares", "check") and course.points() == {"ada": 1}

    (home / "ps1").rename(home / "old")
    command(home, "nbgrader", "fetch_assignment", "ps1")
    assert (home / "ps1/ares.yaml").read_text() == policy.read_text()
