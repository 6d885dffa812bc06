"""A card suggests a grant only if it would work and be safe. These tests open, run and connect to nothing."""

import pytest

from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.guard.advice import advise
from ares_kernel.guard.imports import blocked_import
from ares_kernel.violations import wording
from ares_kernel.violations.no_grant import NoGrant
from ares_kernel.violations.record import Place


@pytest.fixture
def advised(tmp_path):
    for name in ("course/ps1/Data/x.csv", "course/ps1/y.csv", "course/submitted/a", "home/notes", "sets/big.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    policy = tmp_path / "course/ps1/ares.yaml"
    policy.write_text("version: 1\nallow: {files: [{path: Data, access: [read]}]}")
    config = unsealed_config(policy.parent, policy)
    config = config.changed(home=str(tmp_path / "home"), secret=(str(tmp_path / "course/submitted"),))

    def complete(violation):
        advise(violation, config, config.rules[None].student, None)
        return violation

    return complete


def on_file(access, path):
    return wording.blocked("files", access, path, {"path": path, "access": [access]})


@pytest.mark.parametrize(
    ("access", "path", "reason"),
    [
        ("read", "/Users/someone/Desktop/x.csv", NoGrant.OTHER_COMPUTER),
        ("create", "C:\\Users\\someone\\x.csv", NoGrant.OTHER_COMPUTER),
        ("read", "D:/x.csv", NoGrant.OTHER_COMPUTER),
        ("read", "/content/drive/x.csv", NoGrant.OTHER_COMPUTER),
        ("read", "/home/nobody-here/x.csv", NoGrant.OTHER_COMPUTER),
        ("read", "data/x.csv", NoGrant.SPELLING),
        ("read", "Data\\x.csv", NoGrant.SPELLING),
        ("read", "Y.CSV", NoGrant.SPELLING),
        ("read", "lost/z.csv", NoGrant.MISSING),
        ("read", "{}/home/notes", NoGrant.HOME),
        ("read", "/etc", NoGrant.SYSTEM),
        ("read", "/", NoGrant.SYSTEM),
        ("read", "{}/course/submitted/a", NoGrant.COURSE),
        ("read", "{}/course", NoGrant.COURSE),
        ("create", "{}/sets/new.csv", NoGrant.WRITES_OUTSIDE),
    ],
)
def test_the_guard_and_the_static_check_say_why_a_path_gets_no_grant(advised, tmp_path, access, path, reason):
    path = path.format(tmp_path)
    assert advised(on_file(access, path)).remedy == reason.remedy
    assert "{path" not in advised(wording.closed_domain("files", "open", path)).remedy


def test_a_grant_that_would_work_is_named(advised, tmp_path):
    for path in ("y.csv", str(tmp_path / "sets/big.csv")):
        assert f"add {{path: {path}, access: [read]}}" in advised(on_file("read", path)).remedy
    assert "add {path: ., access: [create]}" in advised(on_file("create", "plot 1.png")).remedy
    assert "add {path: y.csv, access: [read]}" in advised(wording.closed_domain("files", "open", "y.csv")).remedy
    assert "but there is Data/x.csv" in advised(on_file("read", "data/X.csv")).explanation


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("pip install x", NoGrant.INSTALLING),
        ("wget x", NoGrant.DOWNLOADING),
        ("bash x.sh", NoGrant.ANY_CODE),
        ("no-such-program", NoGrant.NO_PROGRAM),
        ("ls", None),
    ],
)
def test_commands(advised, line, reason):
    program, *args = line.split()
    remedy = advised(wording.blocked("commands", "run", line, {"run": program, "args": args})).remedy
    assert remedy == reason.remedy if reason else "add {run: ls" in remedy


def test_the_static_check_knows_an_install_by_its_line(advised):
    violation = wording.closed_domain("commands", "get_ipython().system", None)
    violation.place = Place("Cell 1", 1, "!pip -q install x")
    assert advised(violation).remedy == NoGrant.INSTALLING.remedy


def test_a_package_that_is_missing_from_its_namespace_is_not_advised(advised, tmp_path, monkeypatch):
    (tmp_path / "site/vendor/there").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert advised(blocked_import("vendor.colab")).remedy == NoGrant.NO_PACKAGE.remedy
    assert "add vendor under allow.imports" in advised(blocked_import("vendor.there")).remedy


def test_every_port_is_not_advised(advised):
    grant = {"host": "example.invalid", "port": 0, "access": ["connect"]}
    assert "port: PORT" in advised(wording.blocked("network", "connect", "example.invalid", grant)).remedy
