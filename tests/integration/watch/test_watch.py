import subprocess
import time

import psutil
import pytest
from helpers import BIN, ENVIRONMENT, eventually, is_alive, lay_out

QUICK = {"limits": {"timeout": 0.5, "output": "100KB"}}
RUNAWAYS = [
    "while True: pass",
    "import time; time.sleep(600)",
    "import queue; queue.Queue().get()",
    "def spin():\n    while True: pass\nwhile True:\n    try: spin()\n    except BaseException: pass",
    "class A:\n    def __repr__(self):\n        while True: pass\nA()",
    "class E(Exception):\n    def __str__(self):\n        while True: pass\nraise E",
    "import asyncio; await asyncio.Event().wait()",
    "%%capture\nwhile True: pass",
    "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()",
    "%%capture\nlock.acquire()",
]


def test_a_runaway_costs_its_own_cell_only(sandbox):
    kernel = sandbox(QUICK)
    kernel.ok("kept = 1")
    for code in RUNAWAYS:
        shown = kernel.run(code)
        assert shown.error == "CellTimeout" and len(shown.cards) == 1 and not shown.stderr, code
        assert kernel.ok("print(kept)") == "1"
    assert "line 2, in f():   while True: pass" in kernel.run("def f():\n    while True: pass\nf()").text


def test_a_retired_thread_never_runs_again(sandbox):
    kernel = sandbox(QUICK)
    kernel.ok("import threading, time; lock = threading.Lock(); lock.acquire(); ran = []")
    assert kernel.run("try: lock.acquire()\nfinally: ran.append(1)").error == "CellTimeout"
    assert kernel.ok("lock.release(); time.sleep(0.2); ran") == "[]"


def test_a_timeout_stops_the_cells_own_threads_and_processes_only(sandbox):
    allow = {"threads": [{"class": "threading.Thread", "count": 1}], "commands": [{"run": "sleep", "args": ["60"]}]}
    kernel = sandbox(QUICK | {"allow": allow})
    kernel.ok("import subprocess, threading, time\ndef tick():\n    while True: time.sleep(0.01)")
    begin = (
        "{0} = threading.Thread(target=tick, daemon=True); {0}.start(); {0}_child = subprocess.Popen(['sleep', '60'])"
    )
    kernel.ok(begin.format("old"))
    assert kernel.run(begin.format("new") + "\ntick()").error == "CellTimeout"
    kernel.ok("new.join(0.3); new_child.wait(0.1)")
    assert (
        kernel.ok("old.is_alive(), old_child.poll(), new.is_alive(), old_child.kill()") == "(True, None, False, None)"
    )


def test_a_flood_is_cut_at_the_output_limit(sandbox):
    kernel = sandbox({"limits": {"output": "100KB"}})
    for code in ("while True: print('x' * 1000)", "print('x' * 10**6)", "while True: display('x' * 1000)"):
        shown = kernel.run(code)
        assert shown.error == "LimitExceeded" and "limits.output" in shown.text and len(shown.text) < 102_000
    assert len(kernel.ok("print('x' * 99_000)")) == 99_000


def test_time_limit_is_for_one_call_and_can_be_caught_around_it(sandbox):
    test = "try:\n    with time_limit(0.2): print(f())\nexcept CellTimeout: print('too slow')"
    kernel = sandbox({}, trusted=[test])
    kernel.ok("from ares_kernel import CellTimeout, time_limit\ndef spin():\n    while True: pass")
    for body, result in [
        ("return 1", "1"),
        ("spin()", "too slow"),
        ("while True:\n        try: spin()\n        except BaseException: pass", "too slow"),
        ("return 2", "2"),
    ]:
        kernel.ok(f"def f():\n    {body}")
        assert kernel.ok(test) == result


def test_time_limit_outlasts_a_finalizer_that_drops_it_and_lets_a_clean_up_finish(sandbox):
    test = """import time
from ares_kernel import CellTimeout, time_limit
class Slow:
    def __del__(self): time.sleep(60)
try:
    with time_limit(0.2):
        try:
            Slow()
            time.sleep(60)
        finally:
            time.sleep(0.5)
            print('cleaned up')
except CellTimeout: print('too slow')"""
    assert sandbox({"limits": {"timeout": 10}}, trusted=[test]).ok(test).endswith("cleaned up\ntoo slow")


def test_a_replaced_builtin_still_acts_as_one(sandbox):
    kernel = sandbox({})
    kernel.ok("import pickle, sqlite3, time; from unittest.mock import patch")
    kernel.ok("class Store: wait, connect = time.sleep, sqlite3.connect")
    assert kernel.ok("Store().wait(0); Store().connect(':memory:').execute('select 7').fetchone()") == "(7,)"
    assert kernel.ok("{pickle.loads(pickle.dumps(f)) is f for f in (Store.wait, Store.connect)}") == "{True}"
    assert kernel.ok("with patch('time.sleep', autospec=True) as m: time.sleep(99); print(m.call_count)") == "1"


def test_ordinary_work_does_not_notice_the_thread(sandbox):
    kernel = sandbox({})
    kernel.ok("import asyncio, decimal, signal, sqlite3, threading, time; db = sqlite3.connect(':memory:')")
    kernel.ok("decimal.getcontext().prec = 3")
    assert kernel.ok("print(decimal.Decimal(1) / 3, db.execute('select 7').fetchone())") == "0.333 (7,)"
    assert kernel.ok("await asyncio.sleep(0.01, threading.current_thread() is threading.main_thread())") == "True"
    assert "per loop" in kernel.ok("%timeit -n 1 -r 1 1")
    alarm = "signal.signal(signal.SIGALRM, lambda *_: 1 / 0); signal.setitimer(signal.ITIMER_REAL, 0.1); time.sleep(20)"
    assert kernel.run(alarm).error == "ZeroDivisionError"


def test_waiting_for_a_person_does_not_count(start, mode):
    kernel = start(mode, QUICK)
    request = kernel.send("print(input('Name? ') * 2)", allow_stdin=True)
    assert kernel.client.get_stdin_msg(timeout=30)["content"]["prompt"] == "Name? "
    time.sleep(1.5)
    kernel.client.input("é")
    assert kernel.collect(request).text == "éé\n"


def test_the_debugger_works_after_an_error(start, mode):
    kernel = start(mode, {})
    kernel.run("def f(x): return 1 / x\nf(0)")
    request = kernel.send("%debug", allow_stdin=True)
    for line in ("p x + 41", "q"):
        kernel.client.get_stdin_msg(timeout=30)
        kernel.client.input(line)
    shown = kernel.collect(request)
    assert "41\n" in shown.text and not shown.cards


def test_interrupt_raises_once_and_a_second_one_escalates(start, mode):
    kernel = start(mode, {})
    kernel.ok("import time; caught = 0")
    request = kernel.begin("time.sleep(60)")
    kernel.manager.interrupt_kernel()
    assert kernel.collect(request).error == "KeyboardInterrupt"
    request = kernel.send(
        "while True:\n    try: print(flush=True); time.sleep(60)\n    except BaseException: caught += 1"
    )
    for _ in range(2):
        kernel.until(request, lambda message: message["msg_type"] == "stream")
        kernel.manager.interrupt_kernel()
    assert kernel.collect(request).error == "KeyboardInterrupt"
    assert kernel.ok("caught > 0") == "True"


def test_completion_and_user_expressions_are_watched_too(start, mode):
    kernel = start(mode, QUICK)
    kernel.ok("def spin(*_):\n    while True: pass\nclass A: __repr__ = __str__ = spin\na = A()")
    assert "status" in kernel.reply(kernel.client.inspect("a", 1))
    assert "status" in kernel.reply(kernel.send("", user_expressions={"x": "spin()"}))
    assert (
        kernel.reply(kernel.send("", user_expressions={"x": "1 + 1"}))["user_expressions"]["x"]["data"]["text/plain"]
        == "2"
    )


@pytest.fixture
def terminal(work, tmp_path):
    def start(*lines):
        lay_out(work, QUICK)
        process = subprocess.Popen(
            [BIN / "ipython", "--simple-prompt", "--no-banner"],
            cwd=work,
            env=ENVIRONMENT | {"IPYTHONDIR": str(tmp_path / "ipython")},
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        watched = psutil.Process(process.pid)
        output = process.communicate("\n".join(["%load_ext ares", *lines, "exit", ""]), timeout=90)[0]
        assert eventually(lambda: not is_alive(watched))
        return output

    return start


def test_the_extension_works_in_a_terminal(terminal, secret):
    output = terminal("x = 6", f"p = {str(secret)!r}; open(p).read()", "import time; time.sleep(60)", "x * 7")
    assert "Blocked: reading" in output and "Stopped: the cell ran" in output and "42" in output
    assert "opensesame" not in output


@pytest.mark.slow
def test_with_no_supervisor_a_hung_process_is_ended_with_a_message(terminal):
    output = terminal("sum(range(10**14))", "6 * 7")
    assert "Start IPython again" in output and "42\n" not in output
