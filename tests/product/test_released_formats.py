"""Files from earlier releases still open completely. The fixtures were written by those releases, and never change.

`version1` is from commit a19eb49, `version1_extended` from 3708ef8, and `output_folder` from c8e8d35.
"""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from preloaded import command

from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.reading import read_config
from ares_kernel.grading.assignment import stored_seed
from ares_kernel.grading.records import Record, Records
from ares_kernel.nbgrader.server_extension import is_released
from ares_kernel.policy.reading import read_policy
from ares_kernel.report.output_folder import OutputFolder
from ares_kernel.report.rows import Column, Mark, StudentMarks, row_of
from ares_kernel.report.writing import Heading, write_report
from ares_kernel.violations.record import MIME, Violation, as_bundle

RELEASED = Path(__file__).parent.parent / "fixtures/version1"
EXTENDED = RELEASED.with_name("version1_extended")
LONG_ID = "学" * 30
LONG_IDS_FILE = "%E5%AD%A6" * 26 + "%E5%AD.json"  # too long a name for a checkout on Windows


def load(name):
    return json.loads((RELEASED / name).read_text(encoding="utf-8"))


def assert_kept(old, new):
    """Keys may be added. Nothing may be lost or changed."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_kept(value, new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_kept(*pair)
    else:
        assert new == old


@pytest.fixture
def release(tmp_path):
    return shutil.copytree(RELEASED / "release", tmp_path / "release")


@pytest.fixture
def records(tmp_path):
    shutil.copytree(RELEASED / ".ares", tmp_path / ".ares")
    shutil.copy(RELEASED / "record_of_a_long_id.json", tmp_path / ".ares/ps1" / LONG_IDS_FILE)
    return Records(str(tmp_path), "ps1")


def test_the_policy(release):
    read = read_policy(release / "ares.yaml")
    assert_kept(yaml.safe_load((release / "ares.yaml").read_text()), read.policy.tree())
    assert read.digest == load("report.json")["policy"]["digest"]


def test_the_seal_still_trusts_its_cells_and_its_module(release):
    config = read_config(release)
    setup, answer, *_ = read_notebook(release / "p.ipynb").cells
    assert_kept(load("release/ares.seal"), config.seal.tree())
    assert config.trust_of(setup.source).role == "setup"
    assert config.trust_of(answer.source) is None
    assert list(config.modules) == ["helper"]


def test_each_record_is_found_under_its_old_name(records):
    saved = [json.loads(path.read_bytes()) for path in records.folder.iterdir()]
    assert len(saved) == 4
    for old in saved:
        assert_kept(old, records.read(old["student"]).model_dump(mode="json"))


def test_an_old_record_is_not_taken_for_that_of_a_similar_id(records):
    similar = LONG_ID[:-1] + "生"
    assert records.read(similar) is None
    records.write(Record(student=similar, status="crashed"))
    assert records.read(LONG_ID).status == "timed out"
    records.write(Record(student=LONG_ID))
    assert [records.read(student).status for student in (LONG_ID, similar)] == ["graded", "crashed"]


def test_the_report_from_old_records_has_all_that_the_old_report_had(records, release, tmp_path):
    old = load("report.json")
    column = Column("p", "test", 3)
    entries = {row["student"]: StudentMarks({column: Mark(row["points"])}) for row in old["students"]}
    rows = [row_of(records.read(student), entry, [column]) for student, entry in entries.items()]
    write_report(
        OutputFolder(tmp_path), Heading("ps1", policy_digest=read_config(release).policy_digest), rows, [column]
    )
    del old["made"], old["policy"]["file"]
    assert_kept(old, json.loads((tmp_path / "report.json").read_bytes()))


def test_a_violation_in_a_saved_notebook():
    old = load("violation.json")
    new = as_bundle(Violation.from_json(old[MIME]))
    assert_kept(old[MIME], new[MIME])
    assert old.keys() <= new.keys()
    assert "Blocked: reading /outside" in new["text/plain"]


def test_the_extended_records_the_seed_and_the_mark():
    records = Records(str(EXTENDED), "ps1")
    for path in records.folder.glob("*.json"):
        assert_kept(json.loads(path.read_bytes()), records.read(path.stem).model_dump(mode="json"))
    assert stored_seed(records.folder, keep=False) == int((records.folder / "seed").read_text())
    notebook = read_notebook(EXTENDED / "release/ps1/p.ipynb")
    assert is_released(notebook, EXTENDED / "release/ps1")
    assert read_config(EXTENDED / "release/ps1").trust_of(notebook.cells[0].source).role == "setup"


def test_grading_the_same_class_again_gives_the_same_points_and_ids_of_causes(tmp_path):
    def summary(path):
        report = json.loads(path.read_bytes())
        students = [(row["student"], row["points"], row["status"]) for row in report["students"]]
        return students, {cause["id"]: cause["students"] for cause in report["causes"]}

    course = shutil.copytree(EXTENDED, tmp_path / "course")
    command(course, "nbgrader", "generate_assignment", "ps1", "--force")
    command(course, "ares", "grade", status=1)
    assert summary(course / "ares-report/ps1/report.json") == summary(EXTENDED / "report.json")
    assert (course / ".ares/ps1/seed").read_text() == (EXTENDED / ".ares/ps1/seed").read_text()


def test_an_output_folder_is_graded_again_with_the_same_result(tmp_path):
    folder = shutil.copytree(RELEASED.with_name("output_folder"), tmp_path / "hw1", copy_function=shutil.copy)
    output = folder / "output"
    (output / "report.html").touch()  # it was written last
    old = {name: (output / name).read_bytes() for name in ("report.json", "upload.csv", ".ares/records/seed")}
    for path in (output / ".ares/records").glob("*.json"):
        assert_kept(
            json.loads(path.read_bytes()), Record.model_validate_json(path.read_bytes()).model_dump(mode="json")
        )
    words = ("--tests", "test_hw1.py", "--submissions", "download", "--roster", "grades.csv", "--output", "output")
    command(folder, "ares", "grade", *words, status=1)

    def points(report):
        return [(row["student"], row["points"], row["status"]) for row in json.loads(report)["students"]]

    assert points((output / "report.json").read_bytes()) == points(old["report.json"])
    assert (output / ".ares/records/seed").read_bytes() == old[".ares/records/seed"]
    assert not list(output.glob("students/*/*.edited-*"))
