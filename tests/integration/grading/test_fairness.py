"""Points follow from the submission, and never from leftovers, the load, the worker or the run."""

import gzip
import os
import random
import subprocess
import sys
import zipfile
from contextlib import ExitStack

import psutil
import pytest
from courses import RIGHT, WRONG, Course, waiting_for
from helpers import BIN, ENVIRONMENT, eventually, files

from ares_kernel.supervisor import cpu_waits

ANSWER = ["import math", "def total(xs): return math.fsum(xs)", "def mean(xs): return total(xs) / len(xs)"]
LIMITS = {"timeout": 2, "output": "2MB"}
LEFTOVERS = [
    "!ls",
    "!pip install --no-index nothing",
    "import matplotlib.pyplot as plt\nplt.plot([1])",
    "import json, yaml",
    "text = open('/etc/hostname').read()\nprint(text)",
    "import subprocess\ndef unused(): subprocess.run(['ls'])",
    "print('x' * 3_000_000)",
    "import warnings; warnings.warn('old')",
    "import threading; threading.Thread().start()",
    "import faulthandler; faulthandler._sigsegv()",
]


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.slow
def test_leftovers_at_random_places_change_no_points(work, isolated):
    course = Course(work, {"trusted": {"isolated": isolated}, "limits": LIMITS})
    chance, expected = random.Random(10), {}
    for number in range(24):
        is_right = number % 4 > 0
        lines = list(ANSWER) if is_right else [WRONG]
        for leftover in chance.sample(LEFTOVERS, chance.randint(1, 4)):
            lines.insert(chance.randint(0, len(lines)), leftover)
        course.submit(f"s{number}", chance.choice(["", "", "%%time\n", "%%capture\n"]) + "\n".join(lines))
        expected[f"s{number}"] = 3 * is_right
    course.run("ares", "grade", "ps1", status=None)
    assert course.points() == expected


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.slow
def test_strict_is_what_makes_leftovers_and_noise_cost_points(work, strict):
    course = Course(work, {"grading": {"strict": strict}, "limits": LIMITS})
    course.submit("shell", f"!ls\n{RIGHT}")
    for student, line in {
        "flood": "print('x' * 3_000_000)",
        "warning": "import warnings; warnings.warn(str(xs))",
        "stderr": "import sys; print('x', file=sys.stderr)",
    }.items():
        course.submit(student, f"def mean(xs):\n    {line}\n    return sum(xs) / len(xs)")
    course.run("ares", "grade", "ps1", status=1)
    assert course.points() == dict.fromkeys(["shell", "flood", "warning"], 0 if strict else 3) | {"stderr": 0}
    assert "running a program" in course.rows()["shell"]["violations"][0]["cause"]


def computing(seconds):
    return f"""import time
def mean(xs):
    end = time.thread_time() + {seconds}
    while time.thread_time() < end: pass
    return sum(xs) / len(xs)"""


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.load
def test_load_costs_no_points_and_saves_no_runaway(work, isolated):
    test = "from ares_kernel import time_limit\nwith time_limit(0.6): assert mean([1, 3]) == 2"
    policy = {"limits": {"timeout": 0.6}, "trusted": {"isolated": isolated}}
    course = Course(work, policy, tests=["assert mean([1, 3]) == 2", test])
    for number in range(6):
        course.submit(f"right{number}", computing(0.3))
    course.submit("slow", computing(1.2))
    course.submit("sleeps", "import time\ndef mean(xs): return time.sleep(100)")
    with ExitStack() as stack:
        for _ in range(2 * cpu_waits.usable_cores()):
            busy = "import time\nend = time.time() + 200\nwhile time.time() < end: pass"
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", busy])).kill)
        course.run("ares", "grade", "ps1", "-j", 4, status=1)
    assert course.points() == {f"right{number}": 2 for number in range(6)} | {"slow": 0, "sleeps": 0}


@pytest.mark.slow
def test_a_kernel_that_is_killed_from_outside_is_graded_again(work, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    course = Course(work, {"allow": files(gate), "limits": {"timeout": 60}}, tests=["assert mean([2]) == 2"])
    waits = f"import os\nopen(os.path.join({str(gate)!r}, str(os.getpid())), 'w').close()\n{waiting_for(gate / 'open')}"
    course.submit("ada", f"def mean(xs):\n    exec({waits!r})\n    return xs[0]")
    with subprocess.Popen([BIN / "ares", "grade", "ps1"], cwd=work, env=ENVIRONMENT) as grader:
        kernel = psutil.Process(int(eventually(lambda: os.listdir(gate), 90)[0]))
        assert grader.pid in [parent.pid for parent in kernel.parents()]
        kernel.kill()
        (gate / "open").touch()
    assert grader.returncode == 0 and course.grades() == {"ada": [(1, False)]}


@pytest.mark.slow
def test_all_students_and_regrades_draw_the_same_until_the_seed_is_changed(work):
    draw = "import random, numpy\nopen('drawn', 'w').write(str([random.random(), numpy.random.rand(), hash('a')]))"
    course = Course(work, {"allow": files(".") | {"imports": ["numpy"]}, "limits": {"timeout": 30}})
    for student in "abc":
        course.submit(student, draw)

    def drawn(*command):
        course.run(*command, "ps1", "--force")
        return {(work / "autograded" / student / "ps1/drawn").read_text() for student in "abc"}

    first = drawn("ares", "grade")
    assert len(first) == 1 and drawn("nbgrader", "autograde") == first
    with (work / "nbgrader_config.py").open("a") as config:
        config.write("\nc.Ares.seed = 7\n")
    assert len(drawn("ares", "grade") | first) == 2


def test_open_files_are_written_out_and_a_variable_is_set_before_the_import(work):
    policy = {"allow": files(".") | {"imports": ["matplotlib"]}, "limits": {"timeout": 60}}
    policy["trusted"] = {"isolated": False}  # the test inspects the student's process
    course = Course(
        work, policy, setup="", tests=["import matplotlib\nassert matplotlib.get_backend() == 'svg'"], failing=[0]
    )
    course.submit("sets", "import os\nos.environ['MPLBACKEND'] = 'svg'\nimport matplotlib")
    course.submit(
        "writes",
        "import gzip, os, zipfile\nos.kept = open('a.txt', 'w'); os.kept.write('a')\n"
        "b = gzip.open('b.gz', 'wt'); b.write('b')\nc = zipfile.ZipFile('c.zip', 'w'); c.writestr('c', 'c')",
    )
    course.run("ares", "grade", "ps1", "-j", 1)
    assert course.points() == {"sets": 1, "writes": 0}
    left = work / "autograded/writes/ps1"
    assert (left / "a.txt").read_text() == "a" and gzip.decompress((left / "b.gz").read_bytes()) == b"b"
    assert zipfile.Path(left / "c.zip", "c").read_text() == "c"


def test_large_calls_from_several_threads_all_reach_the_student(supervised):
    test = """from concurrent.futures import ThreadPoolExecutor
assert list(ThreadPoolExecutor(4).map(size, [b'x' * 5_000_000] * 4)) == [5_000_000] * 4"""
    threads = {"threads": [{"class": "*", "count": 4}]}
    kernel = supervised({"trusted": {"isolated": True, "allow": threads}}, trusted=[test])
    kernel.ok("def size(data): return len(data)")
    kernel.ok(test)
