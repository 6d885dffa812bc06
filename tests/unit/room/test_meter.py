"""The meter's logic, on real folders and made-up processes."""

import os
import tempfile
from types import SimpleNamespace

import psutil
import pytest

from ares_kernel.room import meter as module
from ares_kernel.room.description import PathRule, RoomDescription
from ares_kernel.room.lifecycle.rooms import Process
from ares_kernel.room.meter import Meter

KB = 1024
LIMITS = SimpleNamespace(memory=1000 * KB, disk=200 * KB)


class Member:
    """Stands in for psutil.Process."""

    def __init__(self, pid, rss=0, pss=0, threads=1):
        self.pid = pid
        self.rss = rss
        self.pss = pss
        self.threads = threads
        self.write_bytes = 0

    def memory_info(self):
        return self

    memory_full_info = io_counters = memory_info

    def num_threads(self):
        return self.threads

    def cpu_times(self):
        return (1, 0.5, 0.25, 0, 99)


class Room:
    """A meter with its folders. `members` are by id, and None stands for one that has just ended."""

    def __init__(self, base):
        self.own, self.shared, self.blocks = (base / name for name in ("own", "shared", "blocks"))
        for folder in (self.own, self.shared, self.blocks):
            folder.mkdir()
        (self.own / "given").write_bytes(bytes(300 * KB))
        self.kernel = Member(os.getpid())
        self.members = {self.kernel.pid: self.kernel}
        self.open_files = []
        self.is_forking = False

    def find(self, pid):
        if self.members[pid] is None:
            raise psutil.NoSuchProcess(pid)
        return self.members[pid]

    def meter(self, blocks=None):
        grants = (PathRule(str(self.shared), ("create",)),)
        description = RoomDescription(str(self.own), grants, max_processes=2, max_threads=10)
        process = Process(
            self.kernel.pid,
            None,
            {},
            lambda: list(self.members),
            int,
            blocks=blocks,
            may_be_forking=lambda: self.is_forking,
        )
        return Meter(process, description, [str(self.own)])

    def write(self, path, size):
        path.write_bytes(bytes(size))
        self.kernel.write_bytes += size


@pytest.fixture
def room(tmp_path, monkeypatch):
    room = Room(tmp_path)

    class Finder(Member):
        def __new__(cls, pid):
            return room.find(pid)

    monkeypatch.setattr(module, "psutil", SimpleNamespace(Process=Finder, Error=psutil.Error))
    monkeypatch.setattr(module, "_open_files", lambda pid: (os.fstat(file.fileno()) for file in room.open_files))
    monkeypatch.setattr(module, "measured", lambda pid, read: read(pid))
    monkeypatch.setattr(module, "_WALKING_SHARE", float("inf"))
    return room


def test_memory_that_forks_share_counts_once(room):
    meter = room.meter()
    room.kernel.rss = 900 * KB
    room.kernel.pss = 450 * KB
    room.members[-1] = Member(-1, rss=900 * KB, pss=450 * KB)
    assert meter.breach(LIMITS) is None
    assert meter.peak_memory == 900 * KB
    room.members[-1].pss = 600 * KB
    assert meter.breach(LIMITS) == "memory"


def test_a_room_is_at_rest_only_when_it_has_not_run_since_its_folders_were_walked(room, monkeypatch):
    clock = [1]
    monkeypatch.setattr(module, "read_clocks", lambda members: dict.fromkeys(members, clock[0]))
    meter = room.meter()

    def looks():
        return [meter.breach(LIMITS) or meter.is_at_rest() for _ in range(2)]

    assert looks() == [False, True]
    clock[0] += 1
    assert not meter.is_at_rest()
    assert looks() == [False, True]
    room.members[-1] = Member(-1)
    assert looks() == [False, True]
    room.is_forking = True
    assert looks() == [False, False]
    room.is_forking = False
    monkeypatch.setattr(module, "_WALKING_SHARE", 1e-12)  # the next walk is the last
    assert looks() == [False, True]
    clock[0] += 1
    assert looks() == [False, False]


def test_processes_and_threads_are_counted_over_the_tree(room):
    meter = room.meter()
    room.members |= {-1: Member(-1), -2: Member(-2), -3: None}
    assert meter.breach(LIMITS) is None
    assert len(meter.processes) == 3
    assert meter.processor_seconds() == 3 * 1.75
    room.members[-1].threads = 9
    assert meter.breach(LIMITS) == "processes"
    room.members[-1].threads = 1
    room.members[-3] = Member(-3)
    assert meter.breach(LIMITS) == "processes"


@pytest.mark.parametrize("look", [Meter.breach, Meter.breach_at_end])
@pytest.mark.parametrize("place", ["own", "shared"])
def test_only_what_the_kernel_adds_counts_as_disk(room, look, place):
    meter = room.meter()
    room.write(getattr(room, place) / "a", 150 * KB)
    assert look(meter, LIMITS) is None
    room.write(getattr(room, place) / "b", 150 * KB)
    assert look(meter, LIMITS) == "disk"


def test_what_others_save_in_a_granted_folder_does_not_count(room):
    meter = room.meter()
    (room.shared / "theirs").write_bytes(bytes(500 * KB))
    meter.measure()
    assert meter.disk == 0


def test_empty_files_count_and_holes_do_not(room):
    meter = room.meter()
    with open(room.own / "sparse", "wb") as file:
        file.truncate(10**8)
    assert meter.breach(LIMITS) is None
    for number in range(60):
        (room.own / str(number)).touch()
    assert meter.breach(LIMITS) == "disk"


def test_a_deleted_file_counts_once_while_it_is_open(room):
    meter = room.meter()
    with tempfile.TemporaryFile(dir=room.own, buffering=0) as file:
        file.write(bytes(100 * KB))
        room.open_files = [file, file]
        meter.measure()
    assert meter.disk == 100 * KB


def test_shared_memory_counts_with_no_write(room):
    meter = room.meter(str(room.blocks))
    (room.blocks / "block").write_bytes(bytes(300 * KB))
    assert meter.breach_at_end(LIMITS) == "disk"
    meter.breach(LIMITS)
    assert meter.peak_memory >= 300 * KB


def test_after_a_stop_only_further_growth_is_a_breach(room):
    meter = room.meter()
    room.write(room.own / "a", 400 * KB)
    meter.forgive_disk()
    assert meter.breach(LIMITS) is None
    room.write(room.own / "b", 100 * KB)
    assert meter.breach(LIMITS) == "disk"
    (room.own / "a").unlink()
    assert meter.breach(LIMITS) is None
    room.write(room.own / "a", 200 * KB)
    assert meter.breach(LIMITS) == "disk"
