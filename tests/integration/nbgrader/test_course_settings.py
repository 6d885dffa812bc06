"""A course with folders of its own, and one whose policy has a typo."""

import json

import pytest
from courses import Course
from helpers import ENVIRONMENT


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.slow
def test_a_course_that_is_set_in_jupyters_folder_and_then_has_a_typo(work, tmp_path, monkeypatch):
    course = Course(work)
    course.submit("s1")
    (tmp_path / "jupyter").mkdir()
    settings = {"root": str(work), "source_directory": "own", "submitted_directory": "in"}
    lines = "".join(f"c.CourseDirectory.{name} = {value!r}\n" for name, value in settings.items())
    (tmp_path / "jupyter/nbgrader_config.py").write_text(lines + (work / "nbgrader_config.py").read_text())
    (work / "nbgrader_config.py").unlink()
    (work / "source").rename(work / "own")
    (work / "submitted").rename(work / "in")
    monkeypatch.setitem(ENVIRONMENT, "JUPYTER_CONFIG_DIR", str(tmp_path / "jupyter"))
    course.root = tmp_path  # where the commands start
    course.run("ares", "grade")
    course.run("nbgrader", "generate_feedback", "ps1")
    course.root = work
    assert course.points() == {"s1": 3}
    assert "0 problems" in course.run("ares", "check")

    def refused(step, message):
        before = contents(work)
        said = course.run("nbgrader", step, "ps1", "--force", status=1)
        assert message in said and "Traceback" not in said and contents(work) == before

    policy = work / "own/ps1/ares.yaml"
    right = policy.read_text()
    policy.write_text(f"{right}limtis: 1\n")
    for step in ("generate_assignment", "autograde", "generate_feedback"):
        refused(step, "limtis")
    policy.write_text(f"{right}trusted: {{modules: [absent]}}\n")
    refused("generate_assignment", "absent")
    policy.write_text(right)
    notebook = json.loads((work / "own/ps1/p.ipynb").read_text())
    notebook["cells"][2]["metadata"]["tags"] = ["ares-policy:missing"]
    (work / "own/ps1/p.ipynb").write_text(json.dumps(notebook))
    refused("generate_assignment", "missing")
