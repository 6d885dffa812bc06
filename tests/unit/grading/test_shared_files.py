"""Which files are shared, and what the grants mean for them."""

import pytest
import yaml

from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.grading.files import find_shared
from ares_kernel.grading.run.run_folder import RunFolder
from ares_kernel.util.errors import SetupError


@pytest.fixture
def source(work):
    folder = work / "source/ps1"
    for name in ("data/a.csv", "data/deep/b.csv", "data/.git/c", "data/own.csv", "code/m.py", "answers/key"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return folder


def found(source, shared, grants=(), private=()):
    policy = {"version": 1, "trusted": {"isolated": True}, "grading": {"shared": shared, "private": list(private)}}
    policy["allow"] = {"files": [{"path": path, "access": "read, overwrite"} for path in grants]}
    (source / "ares.yaml").write_text(yaml.safe_dump(policy))
    config = unsealed_config(source, source / "ares.yaml").changed(secret=(str(source.parent),))
    return find_shared(config, [".git"], ["data/own.csv"])


def test_a_change_shows_in_the_fingerprints(source):
    before = found(source, ["data"])[1]
    assert sorted(before) == ["data/a.csv", "data/deep/b.csv"]
    assert found(source, ["data"])[1] == before
    (source / "data/a.csv").write_text("other")
    assert found(source, ["data"])[1] != before


@pytest.mark.parametrize(
    ("shared", "private", "cause"),
    [
        ("dta", [], "no such file or folder"),
        ("code", [], "contains no data"),
        ("../ps2", [], "not inside"),
        ("data", ["data/a.csv"], "overlaps the private"),
        ("answers/key", ["answers"], "overlaps the private"),
        ("links", ["answers"], "to a private file"),
        ("up", [], "protected course files"),
    ],
)
def test_what_cannot_be_shared_is_refused(source, shared, private, cause):
    (source / "links").mkdir()
    (source / "links/key").symlink_to("../answers/key")
    (source / "up").symlink_to("..")
    with pytest.raises(SetupError, match=cause):
        found(source, [shared], private=private)


@pytest.mark.parametrize("is_elsewhere", [False, True])
@pytest.mark.parametrize(
    ("grant", "readable"),
    [
        (".", ["a.csv", "deep/b.csv"]),
        ("data/", ["a.csv", "deep/b.csv"]),
        ("data/deep", ["deep/b.csv"]),
        ("data/a.csv", ["a.csv"]),
        ("data/.git", []),
        ("dat", []),
    ],
)
def test_a_grant_reaches_a_shared_file_for_reading_only(work, source, grant, readable, is_elsewhere):
    if is_elsewhere:
        (source / "data").symlink_to((source / "data").rename(work / "disk"))
    config, shared = found(source, ["data"], [grant])
    folder = RunFolder(config, str(work / "autograded/s/ps1"), {}, work / "scratch", shared)
    folder.fill()
    rules = folder.config.rules[None]
    paths = {name: str((source / "data" / name).resolve()) for name in ("a.csv", "deep/b.csv", ".git/c", "own.csv")}
    assert [name for name, path in paths.items() if rules.student.may_file(path, "read")] == readable
    assert rules.trusted.may_file(paths["a.csv"], "read")
    for rights in (rules.student, rules.trusted):
        assert not any(rights.may_file(path, "overwrite") for path in paths.values())
    assert (folder.path / "data/deep/b.csv").read_text() == "data/deep/b.csv"
