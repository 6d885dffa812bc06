"""Finding work that is not where the assignment expects it."""

import copy
import json
import stat
import tracemalloc
import zipfile

import pytest
from courses import RIGHT, WRONG, graded
from helpers import cell
from hypothesis import given
from hypothesis import strategies as st
from submissions import SETUP, STUB, P, Q, assignment, notebook_of, put, work_in, zipped

from ares_kernel.grading.files import loaded
from ares_kernel.grading.submission import archives, search
from ares_kernel.grading.submission.reading import read_submission
from ares_kernel.nbgrader.submissions import submitted_folders


def with_listing_changed(data, offset, value):
    """Changes a field of the last member's entry in the zip file's directory."""
    at = data.rindex(b"PK\x01\x02") + offset
    return data[:at] + value + data[at + len(value) :]


@pytest.fixture
def read(work):
    def read(contents, templates=None, names=None):
        templates = templates or {"p": P}
        put(work, contents)
        return read_submission(work, templates, names or list(templates), [".ipynb_checkpoints", "*.pyc"])

    return read


def answer_of(submission, name="p"):
    assert not submission.unreadable
    return submission.notebooks[name].cells[1].source


def files_of(submission):
    return {name: loaded(file).data for name, file in submission.files.items()}


@pytest.mark.parametrize("metadata", [True, False])
@pytest.mark.parametrize(
    "name", ["p (1).ipynb", "P.IPYNB", "Untitled.ipynb", "p.ipynb.json", "p.json", "a/b/p.ipynb", "\udcff.ipynb"]
)
def test_a_notebook_is_found_by_its_cells(read, name, metadata):
    scratch = json.dumps(notebook_of(cell(SETUP), cell("1 + 1")))
    found = read({name: work_in(metadata=metadata), "scratch.ipynb": scratch})
    assert answer_of(found) == RIGHT
    assert found.remarks == [f"p.ipynb is missing, so {name} was graded in its place"]
    assert not found.notes and not found.files


def test_tidy_work_is_taken_as_it_is(read):
    contents = {"data.zip": zipped({"p.ipynb": work_in()}), "broken.zip": b"no zip", "a/b": b"c"}
    found = read({"p.ipynb": work_in(answer=WRONG), "p (1).ipynb": work_in(), **contents})
    assert answer_of(found) == WRONG
    assert files_of(found) == contents
    assert not found.notes and not found.remarks


def test_the_files_beside_a_notebook_move_with_it_but_never_the_time(read):
    inner = {"mine.py": "new", "data/a": "a", "timestamp.txt": "early", "p.ipynb": work_in()}
    outer = {"mine.py": "old", "ps1/b": "b", "other/c": "c", "timestamp.txt": "late"}
    found = read(outer | {f"ps1/work/{name}": text for name, text in inner.items()})
    assert files_of(found) == {"mine.py": b"new", "data/a": b"a", "b": b"b", "other/c": b"c", "timestamp.txt": b"late"}


def test_a_zip_file_is_unpacked_without_its_junk(read):
    junk = ["__MACOSX/ps1/._p.ipynb", "ps1/._p.ipynb", "ps1/.ipynb_checkpoints/p-checkpoint.ipynb", "ps1/a.pyc"]
    members = {"ps1/": "", "ps1/p.ipynb": work_in(), "ps1\\data\\ü": "1", "timestamp.txt": "early"}
    data = zipped({"a": "b"})
    found = read({"Work.ZIP": zipped(members | dict.fromkeys(junk, work_in(answer=WRONG))), "data.zip": data})
    assert answer_of(found) == RIGHT
    assert files_of(found) == {"data/ü": b"1", "data.zip": data}
    assert "Work.ZIP/ps1/p.ipynb" in found.remarks[0] and not found.notes


def test_names_from_macos_keep_their_accents(read):
    data = with_listing_changed(zipped({"p.ipynb": work_in(), "ü": "1"}), 9, b"\0")
    at = data.rindex(b"PK\x03\x04") + 7
    assert files_of(read({"w.zip": data[:at] + b"\0" + data[at + 1 :]})) == {"ü": b"1"}


def test_members_that_are_no_plain_files_of_the_folder_are_left_out(read, work):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    refused = ["../up", "a/../../up", "..\\back", str(work.parent / "up"), "C:\\up", "x" * 300, link, "kept"]
    found = read({"w.zip": zipped({"p.ipynb": work_in(), "kept/..a": "1"} | dict.fromkeys(refused, "2"))})
    assert files_of(found) == {"kept/..a": b"1"}
    assert len(found.notes) == len(refused)
    assert [path.name for path in work.parent.rglob("*")] == ["work", "w.zip"]


GOOD_ZIP = zipped({"p.ipynb": work_in()})
BAD_ZIPS = {
    "not a zip file": GOOD_ZIP[:100],
    "damaged": GOOD_ZIP[:60] + bytes(20) + GOOD_ZIP[80:],
    "encrypted": with_listing_changed(GOOD_ZIP, 8, b"\1"),
    "method other than Deflate": zipped({"p.ipynb": work_in()}, zipfile.ZIP_BZIP2),
    "limit of 200,000,000 bytes": with_listing_changed(GOOD_ZIP, 24, (2**31).to_bytes(4, "little")),
    "the folder has w.zip": zipped({"notes.txt": "x"}),
}


@pytest.mark.parametrize("cause", BAD_ZIPS)
def test_a_zip_file_that_cannot_be_used_is_named_with_the_cause(read, cause):
    found = read({"w.zip": BAD_ZIPS[cause]})
    assert not found.notebooks
    assert "w.zip" in found.unreadable["p"] and cause in found.unreadable["p"]


@given(st.integers(0, len(GOOD_ZIP) - 1), st.binary(min_size=1, max_size=4))
def test_no_damage_to_a_zip_file_is_a_fault_of_the_grader(tmp_path, at, damage):
    put(tmp_path, {"w.zip": GOOD_ZIP[:at] + damage + GOOD_ZIP[at + len(damage) :]})
    found = read_submission(tmp_path, {"p": P}, ["p"], [])
    assert found.unreadable or answer_of(found) == RIGHT


def test_a_bomb_that_understates_its_size_is_not_inflated(read):
    bomb = with_listing_changed(zipped({"p.ipynb": bytes(50 * 10**6)}), 24, (10).to_bytes(4, "little"))
    tracemalloc.start()
    found = read({"w.zip": bomb})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "damaged" in found.unreadable["p"] and peak < 5 * 10**6


@pytest.mark.parametrize("excess", [0, 1])
@pytest.mark.parametrize("limit", ["bytes", "files", "notebooks", "archives"])
def test_each_limit_holds_and_no_sooner(read, monkeypatch, limit, excess):
    monkeypatch.setattr(archives, "MAX_BYTES", 10_000)
    monkeypatch.setattr(archives, "MAX_FILES", 5)
    monkeypatch.setattr(search, "MAX_NOTEBOOKS", 20)
    contents = {
        "bytes": {"w.zip": zipped({"p.ipynb": work_in(), "data": bytes(10_000 - len(work_in()) + excess)})},
        "files": {"w.zip": zipped({"p.ipynb": work_in()} | {str(n): "" for n in range(4 + excess)})},
        "notebooks": {"w.ipynb": work_in()} | {f"{n}.ipynb": "" for n in range(19 + excess)},
        "archives": {"w.zip": GOOD_ZIP} | {f"{n}.zip": zipped({}) for n in range(9 + excess)},
    }
    found = read(contents[limit])
    assert ("p" in found.notebooks) != bool(excess)
    assert ("limit of" in found.unreadable.get("p", "")) == bool(excess)


def test_several_that_fit_are_named_and_none_is_graded(read):
    found = read({"p (1).ipynb": work_in(), "old/p.ipynb": work_in(answer=WRONG)})
    assert not found.notebooks and "several files fit: old/p.ipynb, p (1).ipynb" in found.unreadable["p"]


def test_another_assignments_notebook_does_not_fit(read):
    other = assignment("import re", "def parse(text): ...", "assert parse('')")
    found = read({"ps2.ipynb": json.dumps(other), "cut.ipynb": "{"})
    assert "the folder has cut.ipynb, ps2.ipynb; cut.ipynb, line 1: this is not a notebook" in found.unreadable["p"]


def test_identical_and_untouched_copies_are_no_rivals(read):
    with_module = zipped({"p.ipynb": work_in(metadata=False), "mine.py": "1"})
    found = read({"a.ipynb": work_in(), "blank.ipynb": work_in(answer=STUB), "w.zip": with_module})
    assert answer_of(found) == RIGHT and files_of(found) == {"mine.py": b"1"}


def test_in_a_subfolder_too_the_right_name_decides(read):
    assert answer_of(read({"a/p.ipynb": work_in(), "a/p-Copy1.ipynb": work_in(answer=WRONG)})) == RIGHT


def test_an_untouched_notebook_gives_way_only_to_work(read):
    found = read({"p.ipynb": work_in(answer=STUB), "p (1).ipynb": work_in(answer=STUB)})
    assert answer_of(found) == STUB and not found.remarks and not found.notes
    found = read({"p (2).ipynb": work_in()})
    assert answer_of(found) == RIGHT and "has no answers, so p (2).ipynb" in found.remarks[0]


def test_a_copy_of_a_damaged_notebook_is_graded_with_a_note_that_counts(read):
    found = read({"p.ipynb": "", "p-Copy1.ipynb": work_in()})
    assert answer_of(found) == RIGHT
    assert found.notes == ["p.ipynb: the file is empty, so p-Copy1.ipynb was graded in its place"]


def test_each_of_several_notebooks_finds_its_own(read):
    median = "def median(xs): return 1"
    contents = {"1/x.ipynb": work_in(Q, median), "1/mine.py": "q", "2/y.ipynb": work_in(), "2/mine.py": "p"}
    found = read(contents | {"1/a": "a", "2/a": "a"}, {"p": P, "q": Q})
    assert (answer_of(found), answer_of(found, "q")) == (RIGHT, median)
    assert files_of(found)["mine.py"] == b"p"
    assert found.notes == ["q.ipynb ran with an earlier notebook's mine.py"]


@pytest.mark.parametrize("name", ["p.ipynb", "p (1).ipynb"])
def test_one_notebook_never_stands_in_for_its_sibling(read, name):
    assert "q.ipynb is missing" in read({name: work_in()}, {"p": P, "q": Q}, ["q"]).unreadable["q"]


def test_the_name_tells_notebooks_apart_that_look_alike(read):
    found = read({"p1 (1).ipynb": work_in(), "p10 (1).ipynb": work_in(answer=WRONG)}, {"p1": P, "p10": P})
    assert (answer_of(found, "p1"), answer_of(found, "p10")) == (RIGHT, WRONG)


def test_folders_are_listed_whatever_their_names(tmp_path):
    root = tmp_path / "course [2]"
    students = ["*", ".hidden", "a", "a\nb", "[a]", "\udcff"]
    for folder in [*(f"{student}/ps[1]" for student in students), "a/.ipynb_checkpoints", ".git/objects"]:
        (root / folder).mkdir(parents=True)

    def listed(assignment, student):
        return sorted(name for _, name in submitted_folders(lambda a, s: f"{root}/{s}/{a}", assignment, student))

    assert listed("ps[1]", "*") == listed("*", "*") == sorted(students)
    assert (listed("ps[1]", "[a]"), listed("ps[1]", "[ab]"), listed("ps1", "*")) == (["[a]"], ["a"], [])


@pytest.mark.parametrize("added", ["", "# a note", "print('hello')"])
def test_a_cell_added_to_the_stub_does_not_hide_the_solved_copy(read, added):
    stub = json.loads(work_in(answer=STUB))
    stub["cells"].append(cell(added))
    found = read({"p.ipynb": json.dumps(stub), "p-Copy1.ipynb": work_in()})
    assert answer_of(found) == RIGHT
    assert [*found.remarks, *found.notes] == ["p.ipynb has no answers, so p-Copy1.ipynb was graded in its place"]
    assert bool(found.notes) == ("print" in added)


def test_notebooks_with_swapped_names_are_chosen_by_their_cells(read):
    found = read({"p.ipynb": json.dumps(Q), "q.ipynb": work_in()}, {"p": P, "q": Q})
    assert answer_of(found) == RIGHT and found.notebooks["q"].cells[-1].source == Q.cells[-1].source
    assert "p.ipynb has the cells of q.ipynb, so q.ipynb was graded in its place" in found.remarks


def test_the_same_notebook_under_both_names_is_no_silent_zero(read):
    found = read({"p.ipynb": work_in(), "q.ipynb": work_in()}, {"p": P, "q": Q})
    assert "q.ipynb has the cells of p.ipynb" in found.unreadable["q"]


def test_answers_that_only_another_copy_has_are_noted(read):
    template = copy.deepcopy(P)
    template.cells.append(graded("# YOUR CODE HERE", "second", solution=True))
    first, both = copy.deepcopy(template), copy.deepcopy(template)
    first.cells[1].source = both.cells[1].source = both.cells[-1].source = RIGHT
    found = read({"p.ipynb": json.dumps(first), "final.ipynb": json.dumps(both)}, {"p": template})
    assert found.notes == ["p.ipynb was graded, but it lacks answers that are in final.ipynb"]
