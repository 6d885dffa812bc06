"""What a session runs again, against kernels that only follow a script."""

import pytest
from stand_ins import Screen, config_with

from ares_kernel.assignment.seal import SealedCell
from ares_kernel.protocol.state import Ending
from ares_kernel.supervisor import session
from ares_kernel.supervisor.frontend import Progress, Request, RequestResult, RunMode
from ares_kernel.supervisor.history import MAX_RESTARTS
from ares_kernel.violations import wording


class Words:
    """Each word of a cell is a statement. `loop` is stopped, `crash` kills, `oom` is killed, and `fail` raises."""

    def __init__(self, *_):
        self.ran = Words.ran = []

    def close(self):
        self.ran.clear()

    def exchange(self, request):
        progress, plan = Progress(), request.resumption
        for key, word in ((str(index), word) for index, word in enumerate(request.code.split())):
            if key == plan.end_at:
                break
            if key in (*plan.stopped, *plan.finished):
                continue
            progress.note("begins", key)
            if word == "loop":
                return RequestResult(
                    {"status": "error", "ename": "CellTimeout"}, ending=Ending.STOPPED, progress=progress
                )
            if word in ("crash", "oom"):
                stop = wording.killed_from_outside(-9) if word == "oom" else wording.ended(1)
                return RequestResult(ending=Ending.KILLED, stop=stop, progress=progress)
            progress.note("ends", key)
            if word == "fail":
                return RequestResult(
                    {"status": "error", "ename": "LimitExceeded"}, ending=Ending.FAILED, progress=progress
                )
            self.ran.append(word)
        return RequestResult({"status": "ok"}, progress=progress)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(session, "Kernels", Words)

    def run(*cells, sealed=None):
        running = session.Session(config_with(), None, Screen(), RunMode(unattended=True))
        return running, [running.ask(Request("execute_request", {"code": code}, sealed=sealed)) for code in cells]

    return run


@pytest.mark.parametrize(
    ("cells", "ran", "replays"),
    [
        (["a loop b", "c"], "a b c", 0),
        (["a", "b crash c", "d"], "a b c d", 1),
        (["a loop b crash c loop d", "crash", "e"], "a b c d e", 2),
        (["a fail b", "crash c"], "a c", 1),
    ],
)
def test_each_other_statement_has_run_once_in_the_last_kernel(run, cells, ran, replays):
    running, _ = run(*cells)
    assert (Words.ran, running.replays) == (ran.split(), replays)


def test_after_the_last_restart_a_killed_cell_keeps_what_it_had_finished(run):
    running, results = run("a " + "crash " * 20 + "b", "c")
    assert (Words.ran, results[0].error, running.replays) == (["a", "c"], "CellCrashed", MAX_RESTARTS + 1)


def test_a_test_that_is_stopped_in_an_import_starts_afresh(run):
    running, results = run("a loop b", sealed=SealedCell(role="test"))
    assert (Words.ran, results[0].error, running.replays) == (["a", "b"], None, 1)


@pytest.mark.parametrize(("word", "is_fault"), [("oom", True), ("crash", False)])
def test_only_a_kill_from_outside_is_the_machines_fault(run, word, is_fault):
    assert bool(run(word)[0].machine_fault) == is_fault


def test_the_statement_that_was_open_at_a_stop_is_blamed_not_a_later_one():
    progress = Progress()
    progress.note("begins", "0")
    progress.note_stop()
    progress.note("ends", "0")
    progress.note("begins", "1")
    assert progress.stopped_in == ["0"]
