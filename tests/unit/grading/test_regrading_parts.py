import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ares_kernel.grading.backups import sole_grader
from ares_kernel.grading.records import Record, Records
from ares_kernel.grading.selection import changed_since, submission_digest
from ares_kernel.supervisor.process.spawning import new_root, remove_abandoned
from ares_kernel.util.errors import SetupError


def test_a_record_of_an_earlier_release_is_out_of_date():
    released = Records(str(Path(__file__).parents[2] / "fixtures/version1"), "ps1").read("right")
    now = Record(student="right", policy_digest=released.policy_digest, inputs={"source": "1", "submission": "2"})
    assert changed_since(released, now) == ["software"]
    now.inputs["software"] = "3"
    assert changed_since(now, now) == []
    assert changed_since(now, now.model_copy(update={"policy_digest": "other"})) == ["policy"]


def test_a_submissions_digest_follows_its_names_and_bytes_only(tmp_path):
    def digest():
        return submission_digest(tmp_path, ["*.pyc"])

    (file := tmp_path / "p.ipynb").write_text("a")
    first = digest()
    os.utime(file, (0, 0))
    (tmp_path / "ignored.pyc").touch()
    assert digest() == first
    file.write_text("b")
    second = digest()
    file.rename(tmp_path / "q.ipynb")
    assert len({first, second, digest()}) == 3


@pytest.mark.parametrize("is_dry", [False, True])
def test_a_second_grader_is_refused_until_the_first_has_ended(tmp_path, is_dry):
    with (
        sole_grader(str(tmp_path)),
        pytest.raises(SetupError, match=f"process {os.getpid()}"),
        sole_grader(str(tmp_path), is_dry),
    ):
        pass
    with sole_grader(str(tmp_path), is_dry):
        pass


def test_only_the_scratch_folders_of_ended_processes_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    code = "from ares_kernel.supervisor.process.spawning import new_root; new_root(); new_root()"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    abandoned, of_another_machine = tmp_path.glob("ares-scratch-*")
    (abandoned / "closed").mkdir(0)
    (of_another_machine / "owner").write_text((abandoned / "owner").read_text() + "0")
    (unsigned := tmp_path / "ares-scratch-unsigned").mkdir()
    in_use = Path(new_root())
    remove_abandoned()
    assert set(tmp_path.glob("ares-scratch-*")) == {of_another_machine, unsigned, in_use}
