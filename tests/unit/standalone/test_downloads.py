import stat
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ares_kernel.lms import download_entries, downloads
from ares_kernel.lms.downloads import open_download
from ares_kernel.lms.names import lms_names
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
        ("doejane_12_345_hw-1.ipynb", ("doejane", "12", "hw-1.ipynb")),
        ("doejane_LATE_12_345_a_1_2_b.ipynb", ("doejane", "12", "a_1_2_b.ipynb")),
        ("doejane_12_text.html", ("doejane", "12", "text.html")),
        ("LATE_anon_a1B2c_345_hw.ipynb", ("anon_a1B2c", "", "hw.ipynb")),
        ("doe_12_345_Bo_7_assignsubmission_file_a", ("doe", "12", "Bo_7_assignsubmission_file_a")),
        ("doe_12_345_7_assignsubmission_file_a", ("doe", "12", "7_assignsubmission_file_a")),
        ("Jane Doe_4712_assignsubmission_file_/", ("Jane Doe", "4712", "")),
        ("Jane Doe_4712_assignsubmission_file/", ("Jane Doe", "4712", "")),
        ("Jane_4712_assignsubmission_file_a_1_2_b.ipynb", ("Jane", "4712", "a_1_2_b.ipynb")),
        ("Default group_assignsubmission_file/", ("Default group", "", "")),
        ("jane_12.ipynb", None),
        ("hw1_2026_10_05T12_30_45_123456.zip", None),
        ("sales_2023_10_01.csv", None),
        ("jane_12_345_hw1_2026_10_05T12_30_45_123456.zip", ("jane", "12", "hw1_2026_10_05T12_30_45_123456.zip")),
        ("jane_12_345_hw/", None),
    ],
)
def test_names(name, meaning):
    found = lms_names({name.rstrip("/"): name.endswith("/")}).get(name.rstrip("/"))
    assert (found and (found.person.name, found.person.lms_id, found.file)) == meaning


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
        (
            [
                "HW_1_2_ann_attempt_2026-10-05-12-30-45_old.ipynb",
                "HW_1_2_ann_attempt_2026-10-06-09-00-00_new.ipynb",
                "HW_1_2_ann_attempt_2026-10-06-09-00-00_helper.py",
                "HW_1_2_b_o_attempt_2026-10-06-09-00-00.txt",
            ],
            {"ann": ["helper.py", "new.ipynb"], "b_o": ["2026-10-06-09-00-00.txt"]},
        ),
        (
            [
                "1-9 - Ann Lee - Sep 29, 2015 417 PM/new.ipynb",
                "1-9 - Ann Lee - Sep 29, 2015 11:17 AM/old.ipynb",
                "index.html",
            ],
            {"Ann Lee": ["new.ipynb"]},
        ),
        (
            ["HW/Abgaben/Lee_Ann_al_1/a.ipynb", "HW/Abgaben/Li_Bo_bl_2/b.ipynb", "HW/HW.xlsx"],
            {"Lee_Ann_al_1": ["a.ipynb"], "Li_Bo_bl_2": ["b.ipynb"]},
        ),
    ],
)
def test_layouts(download, names, expected):
    found = download(*names)
    assert contents(found) == expected
    assert found.warnings == []


def test_gradescope_names_its_submitters(work):
    folder = unpacked(work / "all", ["export/submission_1/a.ipynb", "export/submission_2/b.ipynb"])
    metadata = (
        "submission_1:\n  :submitters:\n  - :name: Ann\nsubmission_2:\n  :submitters:\n  - :name: Bo\n  - :name: Cy\n"
    )
    (folder / "export/submission_metadata.yml").write_text(metadata)
    assert contents(open_download(folder, work / "scratch")) == {"Ann": ["a.ipynb"], "Bo & Cy": ["b.ipynb"]}


def test_a_single_submission_is_never_split(work):
    folder = unpacked(work / "repo", ["a.ipynb", "b.ipynb", "ann_1_2_x.csv"])
    assert contents(open_download(folder, work / "scratch", is_single=True)) == {
        "repo": ["a.ipynb", "ann_1_2_x.csv", "b.ipynb"]
    }


@pytest.mark.parametrize("suffix", ["-1", "-7", "-0b1e9a52-7c1d-4e0a-9c55-2f6d8a3b4c7e"])
def test_a_repeated_upload_to_canvas_gets_its_name_back(download, suffix):
    assert "data.csv.gz" in contents(download("a_1_5_hw.ipynb", f"a_1_6_data{suffix}.csv.gz"))["a"]


FORMS = [
    "{name}_{id}_assignsubmission_file_/{file}",
    "{name}_{id}_9{id}_{file}",
    "HW_1_{name}{id}_attempt_2026-10-05-12-30-45_{file}",
    "{id}-9 - {name} - Sep 29, 2015 417 PM/{file}",
    "HW/Submissions/{name}_{name}_u_{id}/{file}",
    "{name}_2026_10_05T12_30_45_{id}.zip",
]
FILES = ["hw.ipynb", "hw1_2026_10_05T12_30_45_123456.zip", "a_1_2_b.ipynb", "x_7_assignsubmission_file_a.ipynb"]


@given(
    st.sampled_from(FORMS),
    st.lists(st.tuples(st.text("aAé-_", min_size=1, max_size=3), st.sampled_from(FILES)), min_size=2, max_size=5),
)
def test_no_two_students_are_merged(tmp_path_factory, form, students):
    folder = tmp_path_factory.mktemp("class")
    names = [form.format(name=f"s{name}x", id=100 + at, file=file) for at, (name, file) in enumerate(students)]
    found = contents(open_download(zipped(folder / "all.zip", names), folder / "scratch"))
    assert [len(files) for files in found.values()] == [1] * len(students)


def test_one_notebook_is_graded_without_its_neighbours(work):
    unpacked(work, ["ann.ipynb", "bo.ipynb"])
    assert contents(open_download(work / "ann.ipynb", work / "scratch")) == {"ann": ["ann.ipynb"]}


def test_canvas_with_several_files_and_two_students_of_one_name(download):
    found = download("lee_LATE_1_50_hw-1.ipynb", "lee_LATE_1_51_helper-2.py", "lee_2_52_hw.ipynb", "bo_3_text.html")
    assert contents(found) == {"bo": ["text.html"], "lee_1": ["helper.py", "hw-1.ipynb"], "lee_2": ["hw.ipynb"]}
    assert [upload.person.lms_id for upload in found.uploads.values()] == ["3", "1", "2"]
    assert [upload.person.tags for upload in found.uploads.values()] == [(), ("late",), ()]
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
