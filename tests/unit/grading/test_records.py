"""What is kept of each run."""

import pytest

from ares_kernel.grading.assignment import stored_seed
from ares_kernel.grading.diagnosis.causes import Incident
from ares_kernel.grading.records import MAX_INCIDENTS, Record, Records
from ares_kernel.util.errors import SetupError


def test_each_id_has_a_record_of_its_own(tmp_path):
    records = Records(str(tmp_path), "ps1")
    students = ["学" * 30, "学" * 29 + "生", "a" * 240, "a" * 255, "\udcff", "\udcfe", "\\xff", ".a"]
    for number, student in enumerate(students):
        records.write(Record(student=student, notes=[str(number)]))
    assert [records.read(student).notes for student in students] == [[str(n)] for n in range(len(students))]


def test_the_status_counts_incidents_that_are_not_kept():
    def incident(kind):
        return Incident(notebook="p", cell="c", kind=kind, domain="", cause="", place="", remedy="", count=1)

    record = Record(student="s")
    record.add([incident("PolicyViolation")] * MAX_INCIDENTS)
    assert record.status == "blocked"
    for incidents in ([incident("CellCrashed")], [], [incident("CellTimeout")]):
        record.add(incidents)
        assert record.status == "crashed" and len(record.violations) == MAX_INCIDENTS


def test_a_damaged_record_counts_as_none(tmp_path):
    records = Records(str(tmp_path), "ps1")
    records.write(Record(student="s"))
    (records.folder / "s.json").write_text("{")
    assert records.read("s") is None


def test_the_seed_is_drawn_once(tmp_path):
    assert stored_seed(tmp_path) == stored_seed(tmp_path) != stored_seed(tmp_path / "other")
    (tmp_path / "seed").write_text("none")
    with pytest.raises(SetupError, match="does not contain a number"):
        stored_seed(tmp_path)
