import stat
import zipfile

import pytest

from ares_kernel.lms import download_entries, downloads
from ares_kernel.lms.downloads import open_download
from ares_kernel.lms.names import LmsName, lms_names
from ares_kernel.util.errors import SetupError


def zipped(path, names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, f"text of {name}")
    return path


def unpacked(path, names):
    for name in names:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(f"text of {name}")
    return path


@pytest.fixture(params=["zip", "folder"])
def download(request, work):
    def opened(*names):
        path = zipped(work / "all.zip", names) if request.param == "zip" else unpacked(work / "all", names)
        return open_download(path, work / "scratch")

    return opened


def contents(found):
    return {
        student: sorted(str(path.relative_to(upload.folder)) for path in upload.folder.rglob("*") if path.is_file())
        for student, upload in found.uploads.items()
    }


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("doejane_12_345_hw-1.ipynb", LmsName("doejane", "12", "hw-1.ipynb", True)),
        ("doejane_LATE_12_345_a_1_2_b.ipynb", LmsName("doejane", "12", "a_1_2_b.ipynb", True, True)),
        ("doejane_12_text.html", LmsName("doejane", "12", "text.html", True)),
        ("LATE_anon_a1B2c_345_hw.ipynb", LmsName("anon_a1B2c", "", "hw.ipynb", True, True)),
        ("doe_12_345_Bo_7_assignsubmission_file_a", LmsName("doe", "12", "Bo_7_assignsubmission_file_a", True)),
        ("doe_12_345_7_assignsubmission_file_a", LmsName("doe", "12", "7_assignsubmission_file_a", True)),
        ("Jane Doe_4712_assignsubmission_file_/", LmsName("Jane Doe", "4712", "")),
        ("Jane Doe_4712_assignsubmission_file/", LmsName("Jane Doe", "4712", "")),
        ("Jane_4712_assignsubmission_file_a_1_2_b.ipynb", LmsName("Jane", "4712", "a_1_2_b.ipynb")),
        ("Default group_assignsubmission_file/", LmsName("Default group", "", "")),
        ("jane_12.ipynb", None),
        ("jane_12_345_hw/", None),
    ],
)
def test_names(name, meaning):
    assert lms_names({name.rstrip("/"): name.endswith("/")}).get(name.rstrip("/")) == meaning


def test_a_number_that_students_share_is_no_id():
    assert lms_names({"ann_2024_10_hw.ipynb": False, "bo_2024_10_hw.ipynb": False}) == {}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["ann.ipynb", "bo.ipynb"], {"ann": ["ann.ipynb"], "bo": ["bo.ipynb"]}),
        (["ann/hw.ipynb", "ann/data/x.csv", "bo.zip"], {"ann": ["data/x.csv", "hw.ipynb"], "bo": ["bo.zip"]}),
        (["ann/hw.ipynb"], {"ann": ["hw.ipynb"]}),
        (["ann.ipynb", "bo/hw.pdf", "cy.ipynb"], {"ann": ["ann.ipynb"], "bo": ["hw.pdf"], "cy": ["cy.ipynb"]}),
        (["a.ipynb", "b.zip", "__MACOSX/._a.ipynb", ".DS_Store"], {"a": ["a.ipynb"], "b": ["b.zip"]}),
        (["hw/ann_1_5_a.ipynb", "hw/bo_2_6_b.ipynb"], {"ann": ["a.ipynb"], "bo": ["b.ipynb"]}),
    ],
)
def test_layouts(download, names, expected):
    found = download(*names)
    assert contents(found) == expected
    assert found.warnings == []


def test_one_notebook_is_graded_without_its_neighbours(work):
    unpacked(work, ["ann.ipynb", "bo.ipynb"])
    assert contents(open_download(work / "ann.ipynb", work / "scratch")) == {"ann": ["ann.ipynb"]}


def test_canvas_with_several_files_and_two_students_of_one_name(download):
    found = download("lee_LATE_1_50_hw-1.ipynb", "lee_LATE_1_51_helper-2.py", "lee_2_52_hw.ipynb", "bo_3_text.html")
    assert contents(found) == {"bo": ["text.html"], "lee_1": ["helper.py", "hw-1.ipynb"], "lee_2": ["hw.ipynb"]}
    assert [upload.lms_id for upload in found.uploads.values()] == ["3", "1", "2"]
    assert "late" in found.uploads["lee_1"].remarks[0] and not found.uploads["lee_2"].remarks
    assert (found.uploads["lee_2"].folder / "hw.ipynb").read_text() == "text of lee_2_52_hw.ipynb"


def test_moodle_with_several_folders_and_two_students_of_one_name(download):
    found = download(
        "Zoë Lee_1_assignsubmission_file_/hw.ipynb",
        "Zoë Lee_1_assignsubmission_onlinetext_/onlinetext.html",
        "Zoë Lee_2_assignsubmission_file_/src/hw.ipynb",
    )
    assert contents(found) == {"Zoë Lee_1": ["hw.ipynb", "onlinetext.html"], "Zoë Lee_2": ["src/hw.ipynb"]}


def test_every_entry_gets_a_student_or_a_warning(download):
    found = download("ann.ipynb", "Ann.zip", "bo.pdf", ".cy.ipynb")
    assert sorted(contents(found).values()) == [["Ann.zip"], ["ann.ipynb"]]
    assert sorted(warning.split()[0] for warning in found.warnings) == [".cy.ipynb", "bo.pdf"]


def test_the_instructors_files_are_no_submissions(work):
    folder = unpacked(work / "all", ["ann.ipynb", "bo.ipynb", "solution.ipynb", "out/students/ann/hw.ipynb"])
    found = open_download(folder, work / "scratch", ignored=[folder / "solution.ipynb", folder / "out"])
    assert list(found.uploads) == ["ann", "bo"]


def test_no_member_is_written_outside_and_no_link_is_followed(work):
    link = zipfile.ZipInfo("link.ipynb")
    link.external_attr = stat.S_IFLNK << 16
    found = open_download(zipped(work / "all.zip", ["ann.ipynb", "../../out.ipynb", link]), work / "scratch")
    assert list(found.uploads) == ["ann"] and len(found.warnings) == 2
    assert [path.name for path in work.rglob("*.ipynb")] == ["ann.ipynb"]


def test_a_damaged_member_costs_only_its_student_who_is_not_graded_in_part(work):
    path = zipped(work / "all.zip", ["ann/a.ipynb", "ann/helper.py", "bo/a.ipynb"])
    path.write_bytes(path.read_bytes().replace(b"text of ann/helper", b"TEXT of ann/helper"))
    found = open_download(path, work / "scratch")
    assert contents(found) == {"ann": [], "bo": ["a.ipynb"]}
    assert "helper.py cannot be read" in found.uploads["ann"].refusal


@pytest.mark.parametrize(
    ("module", "limit"), [(downloads, "MAX_STUDENTS"), (downloads, "MAX_BYTES"), (download_entries, "MAX_ENTRIES")]
)
def test_beyond_a_limit_nothing_is_unpacked(download, work, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(SetupError, match="the limit of 2"):
        download("a.ipynb", "b.ipynb", "c.ipynb")
    assert not (work / "scratch").exists()


@pytest.mark.parametrize(
    ("name", "cause"), [("missing", "cannot be read"), ("bad.zip", "not a zip file"), ("notes", "no submission")]
)
def test_an_unusable_download_is_refused(work, name, cause):
    unpacked(work, ["bad.zip", "notes/a.txt"])
    with pytest.raises(SetupError, match=cause):
        open_download(work / name, work / "scratch")
