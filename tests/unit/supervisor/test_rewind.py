"""The files of a restore, with this process in the cells' place."""

import os

import pytest

from ares_kernel.supervisor.frontend import Progress
from ares_kernel.supervisor.restore import file_access, timeline
from ares_kernel.supervisor.restore.journal import Journal
from ares_kernel.supervisor.restore.timeline import Rewind
from ares_kernel.supervisor.session import asks_for_restore


class Desk:
    """Each cell appends to the one file that it names."""

    def __init__(self, tmp_path):
        self.folder = tmp_path.resolve() / "granted"
        self.folder.mkdir()
        self.log = self.folder / "log"
        self.timeline = timeline.Timeline(file_access.FileAccessor((str(self.folder),)), tmp_path / "versions")

    def append(self, path):
        with path.open("a") as file:
            file.write("row;")
        return Progress(written={str(path)})

    def cell(self, path, meanwhile=lambda: None):
        step = self.timeline.before_cell()
        meanwhile()
        self.timeline.after_cell(step, self.append(path))
        return step

    def restore(self, step, path, meanwhile=lambda: None):
        rewind = Rewind(self.timeline, str(self.folder))
        rewind.before_cell(step)
        progress = self.append(path)
        meanwhile()
        rewind.after_cell(step, progress)
        rewind.finish()
        return rewind


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))
    monkeypatch.setattr(Journal, "watch", lambda self: None)
    return Desk(tmp_path)


@pytest.mark.parametrize("name", ["notes.txt", "work.ipynb"])
def test_what_is_edited_during_a_cell_and_during_its_restore_stays(desk, name):
    notes = desk.folder / name
    notes.write_text("first")
    step = desk.cell(desk.log, lambda: notes.write_text("second!"))
    desk.restore(step, desk.log, lambda: notes.write_text(notes.read_text() + " third"))
    assert (notes.read_text(), desk.log.read_text()) == ("second! third", "row;")


def test_an_edit_of_another_cells_file_stays(desk):
    other = desk.folder / "other"
    step = desk.cell(desk.log)
    desk.cell(other)
    desk.restore(step, desk.log, lambda: other.write_text("edited"))
    assert other.read_text() == "edited"


def test_an_edit_of_the_running_cells_file_is_kept_aside(desk):
    rewind = desk.restore(desk.cell(desk.log), desk.log, lambda: desk.log.write_text("edited"))
    assert (desk.log.read_text(), rewind.journal.kept[str(desk.log)].read_text()) == ("row;", "edited")


@pytest.mark.parametrize(("module", "bound"), [(timeline, "LARGEST_COPY"), (file_access, "MAX_ENTRIES")])
def test_past_a_bound_a_file_is_still_put_back_and_is_named(desk, monkeypatch, module, bound):
    monkeypatch.setattr(module, bound, 1)
    desk.log.write_text("large;")
    rewind = desk.restore(desk.cell(desk.log), desk.log)
    assert (desk.log.read_text(), rewind.not_rewound) == ("large;row;", {str(desk.log)})


def test_the_next_kernel_puts_back_what_a_power_cut_has_left(desk):
    step = desk.cell(desk.log)
    rewind = Rewind(desk.timeline, str(desk.folder))
    rewind.before_cell(step)
    assert not desk.log.exists() and not list(Journal.left_over(desk.timeline.access, str(desk.folder)))
    os.close(rewind.journal._lock)
    for journal in Journal.left_over(desk.timeline.access, str(desk.folder)):
        journal.recover(60)
    assert desk.log.read_text() == "row;"


def test_no_link_and_no_path_leads_out_of_the_grants(desk, tmp_path):
    outside = tmp_path.resolve() / "outside"
    outside.mkdir()
    (outside / "file").write_text("intact")
    (desk.folder / "folder").symlink_to(outside)
    (desk.folder / "soft").symlink_to(outside / "file")
    (desk.folder / "hard").hardlink_to(outside / "file")
    desk.log.write_text("granted")
    copies = desk.timeline.copies
    version = copies.keep(str(desk.log), desk.timeline.access.look(str(desk.log)))
    paths = [f"{desk.folder}/{name}" for name in ("folder/file", "folder/new", "soft", "hard", "../outside/file")]
    paths.append(str(outside / "file"))
    assert copies.put(dict.fromkeys([*paths, f"{desk.folder}/twin"], version)) == sorted(paths)
    copies.put(dict.fromkeys(paths, file_access.ABSENT))
    assert [path.read_text() for path in outside.iterdir()] == ["intact"]
    assert (desk.folder / "twin").read_text() == "granted"


def test_only_comments_may_stand_beside_the_magic():
    assert asks_for_restore("# why\n\n%ares  restore # now\n# done")
    assert not asks_for_restore("# %ares restore") and not asks_for_restore("x = 1\n%ares restore")
