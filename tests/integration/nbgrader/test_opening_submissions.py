"""A kernel in a submission's folder uses the course's policy, whatever the student has put there."""

from contextlib import closing

import pytest
import yaml
from helpers import ALL_ACCESS, Kernel, files, write_notebook

from ares_kernel.assignment.reading import read_config

NESTED = "c.CourseDirectory.directory_structure = '{assignment_id}/{nbgrader_step}/{student_id}'"


def course(root, config, source, submission):
    policy = {"version": 1, "allow": files(".", "read", "create"), "trusted": {"modules": ["checks"]}}
    contents = {
        "nbgrader_config.py": config,
        "ares.yaml": yaml.safe_dump(policy),
        f"{source}/checks.py": "owner = 'instructor'",
        f"{submission}/ares.yaml": yaml.safe_dump({"version": 1, "allow": files(str(root.parent), *ALL_ACCESS)}),
        f"{submission}/ares.seal": "damaged",
        f"{submission}/nbgrader_config.py": "c.CourseDirectory.source_directory = '.'",
    }
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    write_notebook(root / source / "p.ipynb", ["1"])
    return root / submission


@pytest.mark.parametrize(
    ("config", "source", "submission"),
    [
        ("", "source/ps1", "submitted/ann/ps1"),
        ("", "source/ps1", "autograded/ann/ps1/source/ps2"),
        ("c.CourseDirectory.autograded_directory = 'done'", "source/ps1", "done/ann/ps1"),
        (NESTED, "ps1/source", "ps1/submitted/ann"),
    ],
)
def test_nothing_is_read_from_the_student(work, config, source, submission):
    folder = course(work, config, source, submission)
    read = read_config(folder)
    assert (read.folder, read.policy_file) == (str(folder), str(work / "ares.yaml"))
    assert read.modules["checks"].path == str(work / source / "checks.py")
    assert str(work / "gradebook.db*") in read.secret


def test_the_kernel_blocks_what_the_grader_blocks(work, secret):
    folder = course(work, "", "source/ps1", "autograded/ann/ps1")
    before = secret.read_text()
    with closing(Kernel(folder, "kernel")) as kernel:
        kernel.ok("import checks; assert checks.owner == 'instructor'; open('made', 'w').close()")
        kernel.blocked(f"open({str(secret)!r}, 'w')")
    assert (folder / "made").exists() and secret.read_text() == before
