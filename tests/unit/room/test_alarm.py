"""The alarm and the sleep, on a real process that tells nobody when it runs."""

import contextlib
import select
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from helpers import eventually

from ares_kernel.room.limits import alarm
from ares_kernel.supervisor.limits.sleep import sleep_while_at_rest

SPINS_LATER = "print(flush=True); input()\nwhile True: pass"


@pytest.fixture
def sleeper():
    with subprocess.Popen([sys.executable, "-c", SPINS_LATER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        yield child
        child.kill()


@pytest.fixture
def clocks(sleeper):
    def settled():
        before = alarm.read_clocks([sleeper.pid])
        time.sleep(0.05)
        is_waiting = psutil.Process(sleeper.pid).status() == psutil.STATUS_SLEEPING
        return is_waiting and before == alarm.read_clocks([sleeper.pid]) and before

    return eventually(settled)


@pytest.fixture
def rings():
    with contextlib.closing(alarm.Bell(alarm.SIGNALS)) as bell:
        yield lambda seconds: bool(select.select([bell], [], [], seconds)[0])
    assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL


def wake(sleeper):
    sleeper.stdin.write(b"\n")
    sleeper.stdin.flush()


def kernel_with(clocks):
    return SimpleNamespace(meter=SimpleNamespace(at_rest=clocks))


def test_it_rings_only_once_the_process_runs(sleeper, clocks, rings):
    with alarm.set_past(clocks):
        assert not rings(0.1)
        wake(sleeper)
        assert rings(20)


def test_it_rings_for_a_run_that_came_before_it_was_set(sleeper, clocks, rings):
    with alarm.set_past({sleeper.pid: clocks[sleeper.pid] - 1}):
        assert rings(20)


def test_a_run_that_sets_nothing_off_ends_the_sleep_too(sleeper, clocks):
    pumps = []

    def deaf_pump(seconds, also):
        pumps.append(seconds)
        if len(pumps) == 3:
            wake(sleeper)
            assert eventually(lambda: alarm.read_clocks(clocks) != clocks)
        return []

    assert sleep_while_at_rest([kernel_with(clocks)], SimpleNamespace(pump=deaf_pump)) == []
    assert pumps == [alarm.SECONDS_BETWEEN_READINGS] * 3


def test_there_is_no_sleep_while_one_kernel_runs_or_has_no_alarm(sleeper, clocks):
    assert sleep_while_at_rest([kernel_with(clocks), kernel_with(None)], wires=None) is None
    sleeper.kill()
    sleeper.wait()
    assert sleep_while_at_rest([kernel_with(clocks)], wires=None) is None
