"""Which course a folder lies in, read with no config being run, and held against nbgrader's own answer."""

import json
import os
import stat
import sys
from pathlib import Path

import pytest

from ares_kernel.cli.check.course import unseen_course_advice
from ares_kernel.cli.learn.command import find_solutions
from ares_kernel.course import STEPS, Course, course_of, is_course_source, writing_for_group
from ares_kernel.nbgrader.plugin import app_for
from ares_kernel.nbgrader.settings import course_from
from ares_kernel.policy.discovery import nearest_policy, usual_places
from ares_kernel.util.errors import SetupError

USERS = "jupyter/nbgrader_config.py"
OWN = "work/nbgrader_config.py"
BY_ASSIGNMENT = "{assignment_id}/{nbgrader_step}/{student_id}"
# The settings in each file, the source folder, and a submission.
LAYOUTS = [
    ({OWN: {}}, "source/ps1", "submitted/s1/ps1"),
    ({USERS: {"root": "ROOT", "source_directory": "master"}}, "master/ps1", "submitted/s1/ps1"),
    ({USERS: {"root": "ROOT", "source_directory": "a"}, OWN: {"source_directory": "b"}}, "b/ps1", "submitted/s1/ps1"),
    ({"jupyter/jupyter_config.json": {"root": "ROOT", "submitted_directory": "in"}}, "source/ps1", "in/s1/ps1"),
    ({"nbgrader_config.py": {"root": "work", "db_url": "sqlite:///marks.db"}}, "source/ps1", "submitted/s1/ps1"),
    ({OWN: {"directory_structure": BY_ASSIGNMENT}}, "ps1/source", "ps1/submitted/s1"),
    ({OWN: {"source_directory": "own", "submitted_directory": "own/.in"}}, "own/ps1", "own/.in/s1/ps1"),
]


@pytest.fixture(autouse=True)
def jupyter_folder(tmp_path, monkeypatch):
    (tmp_path / "jupyter").mkdir()
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setattr(sys, "path", sys.path[:])  # which nbgrader adds to


@pytest.mark.parametrize(("files", "source", "submitted"), LAYOUTS)
def test_the_folders_are_those_that_nbgrader_finds(tmp_path, work, files, source, submitted):
    for name, settings in files.items():
        lines = "".join(f"c.CourseDirectory.{key} = {value!r}\n" for key, value in settings.items())
        text = json.dumps({"CourseDirectory": settings}) if name.endswith(".json") else lines
        (tmp_path / name).write_text(text.replace("ROOT", str(work)))
    for folder in (source, submitted):
        (work / folder).mkdir(parents=True)
        (work / folder / "p.ipynb").touch()
    (work / "ares.yaml").touch()
    directory = app_for(work / source).coursedir
    assert Path(directory.format_path(directory.source_directory, ".", "ps1")) == work / source
    real = course_from(directory)
    read = course_of(work / source)
    assert (read.root, read.gradebook, read.assignments()) == (work, real.gradebook, [work / source])
    assert [read.folders(step) for step in STEPS] == [real.folders(step) for step in STEPS]
    assert is_course_source(work / source) and not is_course_source(work / submitted)
    assert nearest_policy(work / source) == work / "ares.yaml"
    assert any((work / submitted).is_relative_to(place) for place in usual_places(work / source))
    assert list(find_solutions([work])) == [work / source]
    with pytest.raises(SetupError, match="unconfined"):
        find_solutions([work / submitted])


def test_a_config_in_a_submission_is_never_run(tmp_path, work):
    folder = work / "submitted/s1/ps1"
    folder.mkdir(parents=True)
    for place, mark in ((work, "own"), (folder, "students")):
        (place / "nbgrader_config.py").write_text(f"open({str(tmp_path / mark)!r}, 'w').close()")
    course_of(folder)
    with pytest.raises(SetupError, match="student's folder"):
        app_for(folder)
    app_for(work)
    assert (tmp_path / "own").exists() and not (tmp_path / "students").exists()


def test_a_computed_root_is_graded_and_the_check_says_who_misses_it(tmp_path, work):
    with pytest.raises(SetupError, match="course's folder"):
        app_for(work)
    (tmp_path / USERS).write_text(f"c.CourseDirectory.root = str({str(work)!r})")
    assert app_for(tmp_path).coursedir.root == str(work)
    (finding,) = unseen_course_advice([work])
    assert "plain strings" in finding.message and not list(unseen_course_advice([tmp_path]))


@pytest.mark.parametrize(("is_shared", "modes"), [(True, [0o2770, 0o660]), (False, [0o700, 0o600])])
def test_only_the_group_gains_and_only_in_a_shared_course(work, secret, is_shared, modes):
    umask = os.umask(0o077)
    try:
        with writing_for_group(Course(work, {"groupshared": is_shared}), work / "records"):
            (work / "records").mkdir()
            (work / "records/seed").touch()
            (work / "records/link").symlink_to(secret)
    finally:
        assert os.umask(umask) == 0o077
    assert [stat.S_IMODE((work / name).stat().st_mode) for name in ("records", "records/seed")] == modes
