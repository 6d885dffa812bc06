"""Which runs are repeated, and what of the load is excused."""

from concurrent.futures import Future

import pytest

from ares_kernel.grading.run.jobs import ExecutedNotebook, JobOutcome
from ares_kernel.grading.run.scheduling import LARGEST_GROUP, PoolLost, run_in_groups
from ares_kernel.supervisor import cpu_waits
from ares_kernel.supervisor.notebook_run import CellRun
from ares_kernel.watch.clock import ThreadTimes


@pytest.mark.parametrize(
    ("threads", "excused"),
    [
        ([(0.25, 0.75)], 0.75),  # one thread beside other programs
        ([(0, 0)], 0),  # asleep
        ([(0.25, 0.75)] * 8, 0),  # eight of its own fill both cores
        ([(0.125, 0.875)] * 8, 0.5),  # and with other programs beside them
        ([(1, 0), (0, 1)], 0),  # a starved thread gains the busy one nothing
    ],
)
def test_only_what_other_programs_took_of_a_second_is_excused(monkeypatch, threads, excused):
    assert excused_of(monkeypatch, threads, [{0, 1}] * len(threads)) == pytest.approx(excused)


@pytest.mark.parametrize(
    ("threads", "cores", "excused"),
    [
        ([(0.25, 0.75)] * 4, [{0}] * 4, 0),  # four of its own fill the core that they are bound to
        ([(0.125, 0.875)] * 4, [{0}] * 4, 0.5),  # and with other programs on that core
        ([(0.25, 0.75)] * 2, [{0}, {1}], 0.75),  # OpenMP's, one to a core, beside other programs
    ],
)
def test_a_kernel_gains_no_time_by_binding_its_threads(monkeypatch, threads, cores, excused):
    assert excused_of(monkeypatch, threads, cores) == pytest.approx(excused)


def excused_of(monkeypatch, threads, cores):
    monkeypatch.setattr(cpu_waits.os, "sched_getaffinity", cores.__getitem__)
    readings = iter([{}, {str(number): ThreadTimes(*times) for number, times in enumerate(threads)}])
    monkeypatch.setattr(cpu_waits.CpuWaits, "_read", lambda self: next(readings))
    waits = cpu_waits.CpuWaits(list, cores=2, now=0)
    waits.look(1)
    return waits.since(0)


def test_a_run_that_broke_is_repeated_alone_and_a_neighbours_fault_uses_up_nothing():
    order = []

    def submit(task):
        order.append(task)
        future = Future()
        if task == "breaks" or (task == "beside it" and order.count(task) == 1):
            future.set_exception(OSError())
        else:
            future.set_result(JobOutcome())
        return future

    ended = dict(run_all(iter(["breaks", "beside it", "fine"]), submit, lambda: 3))
    assert {task: bool(future.exception()) for task, future in ended.items()} == {
        "breaks": True,
        "beside it": False,
        "fine": False,
    }
    assert sorted(order[3:]) == ["beside it", "breaks", "breaks"]


@pytest.mark.parametrize("errors", [[PoolLost()], [OSError(), PoolLost()]])
def test_a_lost_pool_ends_the_run_and_is_no_tasks_result(errors):
    def submit(task):
        future = Future()
        future.set_exception(errors.pop(0))
        return future

    with pytest.raises(PoolLost):
        next(run_all(iter(["task"]), submit, lambda: 1))


def run_all(*arguments):
    return (ended for group in run_in_groups(*arguments) for ended in group)


def done(outcome):
    future = Future()
    future.set_result(outcome)
    return future


@pytest.mark.parametrize(("fault", "crowded", "runs"), [(None, False, 1), (None, True, 2), ("killed", False, 3)])
def test_a_failed_test_is_run_again_only_where_the_machine_may_be_the_cause(fault, crowded, runs):
    failed = ExecutedNotebook({}, [CellRun(0, is_test=True)], 0)
    submitted = []

    def submit(task):
        submitted.append(task)
        return done(JobOutcome({"p": failed}, machine_fault=fault, was_crowded=crowded))

    assert len(list(run_all(iter(["s"]), submit, lambda: 2))) == 1
    assert len(submitted) == runs


def test_no_more_submissions_are_read_than_can_run():
    tasks = iter("abcde")
    next(run_all(tasks, lambda task: done(JobOutcome()), lambda: 2))
    assert list(tasks) == ["c", "d", "e"]


def test_tasks_that_have_ended_come_in_groups_and_the_oldest_first():
    tasks = list(range(1, 2 * LARGEST_GROUP + 2))
    groups = list(run_in_groups(iter(tasks), lambda task: done(JobOutcome()), lambda: LARGEST_GROUP + 5))
    assert list(map(len, groups)) == [LARGEST_GROUP, LARGEST_GROUP, 1]
    assert [task for group in groups for task, _ in group] == tasks
