"""Runs the scripts in notebooks/platforms/ against a local copy of each platform's folder layout."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import yaml
from helpers import BIN, ENVIRONMENT, PROJECT, write_notebook

pytestmark = pytest.mark.slow

PLATFORMS = PROJECT / "notebooks/platforms"
POLICY = "version: 1\nallow:\n  files:\n    - {path: ., access: [read]}\ntrusted:\n  isolated: auto\n"
TESTS = """\
import pytest

def test_one(notebook):
    assert notebook.mean([1]) == 1

@pytest.mark.points(2)
def test_three(notebook):
    assert notebook.mean([1, 2, 6]) == 3, "wrong mean"

@pytest.mark.hidden
def test_secret(notebook):
    assert notebook.mean([918273, 918275]) == 918274
"""
HELPERS = {
    "right": "def mean(xs): return sum(xs) / len(xs)",
    "wrong": "def mean(xs):\n    print(xs)\n    return xs[0]",
    "damaged": "",
}
VERDICTS = {"right": [None] * 3, "wrong": [None, "failure", "failure"], "damaged": ["error"] * 3}
HEADLINES = {"right": "4 of 4 points", "wrong": "1 of 4 points", "damaged": "Not graded"}


def lay_out(tests, submission, answer, policy=POLICY):
    tests.mkdir(parents=True)
    (tests / "test_hw1.py").write_text(TESTS)
    (tests / "ares.yaml").write_text(policy)
    notebook = write_notebook(submission / "hw1.ipynb", ["from helper import mean"])
    (submission / "helper.py").write_text(HELPERS[answer])
    if answer == "damaged":
        notebook.write_text("{")


def run(folder, *words, status=0, **variables):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(words, cwd=folder, env=ENVIRONMENT | variables, **options)
    assert done.returncode == status, done.stdout
    return done.stdout


def verdicts_in(path):
    assert "91827" not in path.read_text()
    return [case[0].tag if len(case) else None for case in ElementTree.parse(path).iter("testcase")]


def gradescope(root, answer, policy=POLICY, status=0):
    lay_out(root / "source/grading", root / "submission", answer, policy)
    (root / "results").mkdir()
    if not (root / "venv").exists():
        (root / "venv").symlink_to(BIN.parent)
    run(root, shutil.copy(PLATFORMS / "gradescope/run_autograder", root), status=status, AUTOGRADER=str(root))
    return root / "results/results.json"


@pytest.mark.parametrize(("answer", "score"), [("wrong", 1), ("damaged", 0)])
def test_gradescope(work, answer, score):
    text = gradescope(work, answer).read_text()
    results = json.loads(text)
    assert (results["score"], results["output"].splitlines()[0]) == (score, HEADLINES[answer])
    assert ("wrong mean" in text) == (answer == "wrong")
    assert "91827" not in text


def test_gradescopes_setup_installs_all_that_grading_needs(work):
    checkout = work / "source/ares-kernel"
    shutil.copytree(PROJECT / "ares_kernel", checkout / "ares_kernel", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, checkout)
    assert (BIN / "uv").exists()  # otherwise the script would install system packages
    run(work, "bash", PLATFORMS / "gradescope/setup.sh", AUTOGRADER=str(work))
    assert json.loads(gradescope(work, "right").read_text())["score"] == 4


def test_gradescope_gets_no_score_if_grading_is_refused(work):
    assert not gradescope(work, "right", policy="version: 99\n", status=1).exists()


@pytest.mark.parametrize("answer", HELPERS)
def test_artemis(work, answer):
    lay_out(work / "grading", work / "assignment", answer)
    assert run(work, "bash", PLATFORMS / "artemis/build.sh") == ""
    assert verdicts_in(work / "test-reports/results.xml") == VERDICTS[answer]


def test_the_artemis_build_fails_if_grading_is_refused(work):
    lay_out(work / "grading", work / "assignment", "right", policy="version: 99\n")
    assert "ares.yaml" in run(work, "bash", PLATFORMS / "artemis/build.sh", status=2)
    assert not (work / "test-reports/results.xml").exists()


@pytest.mark.parametrize("answer", HELPERS)
def test_github_actions(work, answer):
    steps = yaml.safe_load((PLATFORMS / "github-actions/feedback.yml").read_text())["jobs"]["feedback"]["steps"]
    submission, tests, _, artifact = (work / step["with"]["path"] for step in steps if "path" in step.get("with", ()))
    _, grade, check = (step["run"] for step in steps if "run" in step)
    lay_out(tests, submission, answer)
    run(work, "bash", "-ec", grade, GITHUB_STEP_SUMMARY=str(work / "summary"))
    run(work, "bash", "-ec", check, status=int(answer != "right"))
    assert (work / "summary").read_text() == f"{HEADLINES[answer]}\n"
    assert verdicts_in(artifact / "results.xml") == VERDICTS[answer]
    assert not any("91827" in path.read_text() for path in artifact.rglob("*") if path.is_file())
