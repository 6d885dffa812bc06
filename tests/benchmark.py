"""Measures Ares beside the stock kernel, nbgrader and Otter: `python tests/benchmark.py [PART ...]`."""

import compileall
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import benchmark_classes
import benchmark_grader
import benchmark_review
import psutil
from benchmark_cells import long_notebooks
from benchmark_classes import SETUP, against_nbgrader, against_otter, realistic_class, small_class, timed
from benchmark_idle import idle_rows
from courses import RIGHT, Course
from helpers import Kernel, cell, command, files, lay_out

ROUNDS = 7
POLICY = {"allow": files(".") | {"imports": ["numpy", "pandas", "matplotlib"]}, "limits": {"timeout": 120}}
NOTEBOOK = [
    "import numpy as np, pandas as pd, matplotlib.pyplot as plt",
    "rng = np.random.default_rng(0); n = 200_000\n"
    "table = pd.DataFrame({'k': rng.integers(50, size=n), 'x': rng.normal(size=n), 'y': rng.random(n)})",
    "table.to_csv('table.csv'); table = pd.read_csv('table.csv'); table.describe()",
    "means = table.groupby('k').agg(['mean', 'std']); means.head()",
    "table.x.plot.hist(bins=40); plt.show()",
    "table.sample(2000, random_state=0).plot.scatter('x', 'y'); plt.show()",
    "table.merge(table.groupby('k').x.median().rename('m'), on='k').query('x > m').shape",
]
PREPARE = """import copy, timeit
def loop(): return sum(i * i for i in range(1_000_000))
nested = [{'a': [n, str(n)], 'b': (n, [1.5])} for n in range(5000)]
open('a.txt', 'w').close()"""
INSIDE = {  # the statement, and how often it runs in one measurement
    "pure Python loop": ("loop()", 1),
    "copy.deepcopy": ("copy.deepcopy(nested)", 1),
    "open and close a file": ("open('a.txt').close()", 2000),
}
RULED = """import timeit
from ares_kernel import code_rules
def best(work): return min(timeit.repeat(work, number=1, repeat=7))
for work in (add_up, loop, fibonacci, merge_sort):
    before = best(work)
    with code_rules(forbid=['sorted', 'list.sort', 'try'], max_steps=10**9):
        inside = best(work)
    print(f'| {work.__name__} | {inside / before:.1f} | {best(work) / before:.2f} |')"""
ANSWERS = """def add_up():
    total = 0
    for i in range(300_000):
        total += i * i
def loop(): return sum(i * i for i in range(300_000))
def fibonacci(n=24): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
def merge_sort(xs=[n * 7919 % 5000 for n in range(5000)]):
    if len(xs) < 2:
        return xs
    left, right, out = merge_sort(xs[::2]), merge_sort(xs[1::2]), []
    while left and right:
        out.append(left.pop(0) if left[0] < right[0] else right.pop(0))
    return out + left + right"""
CALLS = "assert same; import timeit; print(min(timeit.repeat(lambda: same(1), number=1000, repeat=7)) / 1000)"


def ready_kernel(folder, mode):
    """The seconds from the start of the process to the first cell's answer. The client's own waiting is left out."""
    kernel = Kernel(folder, mode, wait=False)
    kernel.reply(kernel.send("1"))
    seconds = time.perf_counter() - kernel.began
    kernel.client.wait_for_ready(60)
    return kernel, seconds


def one_round(folder, mode):
    kernel, start = ready_kernel(folder, mode)
    with contextlib.closing(kernel):
        found = {"start-up": start, "trivial cell": statistics.median(timed(kernel.run, "1") for _ in range(100))}
        kernel.ok(PREPARE)
        for name, (statement, number) in INSIDE.items():
            found[name] = (
                float(kernel.ok(f"min(timeit.repeat(lambda: {statement}, number={number}, repeat=15))")) / number
            )
    kernel, start = ready_kernel(folder, mode)
    with contextlib.closing(kernel):
        return found | {
            "start-up": min(found["start-up"], start),
            "pandas and matplotlib notebook, with start-up": start + sum(timed(kernel.ok, c) for c in NOTEBOOK),
        }


def bridge_call(folder):
    lay_out(folder, {"trusted": {"isolated": True}}, trusted=[cell(CALLS, "ares-trusted")])
    with contextlib.closing(Kernel(folder, "kernel")) as kernel:
        kernel.ok("def same(x): return x")
        return float(kernel.ok(CALLS))


def code_rules(folder):
    lay_out(folder, POLICY, trusted=[RULED])
    with contextlib.closing(Kernel(folder, "kernel")) as kernel:
        kernel.ok(ANSWERS)
        return "| Times slower | Under a rule | After the block |\n| --- | --- | --- |\n" + kernel.ok(RULED)


def nothing_to_grade(root, submissions=100):
    """The CPU of a run that finds all graded, and what a submission adds to that. It counts all of the machine's."""
    small_class(root, submissions, "shared")

    def cpu_of(*flags):
        before = psutil.cpu_times()
        command(root, "ares", "grade", "ps1", *flags)
        after = psutil.cpu_times()
        return after.user + after.system - before.user - before.system

    idle = statistics.median(cpu_of() for _ in range(3))
    each = (cpu_of("--force") - idle) / submissions
    print("\n| | One submission | The run | Submissions' worth |\n| --- | --- | --- | --- |")
    row(f"CPU of a run with nothing to grade among {submissions}", each, idle)


def grading_with_data(root, megabytes, submissions):
    """Each student hands the data back, as after a fetch, and a test reads from it."""
    test = "assert mean([1, 2, 6]) == 3 and open('data/table.bin', 'rb').read(1) == b'x'"
    policy = {"limits": {"timeout": 30}, "grading": {"shared": ["data"] if megabytes else []}}
    course = Course(
        root, policy, tests=[test], setup=SETUP, contents={"data/table.bin": "x" * (megabytes * 10**6 or 1)}
    )
    for number in range(submissions):
        folder = course.submit(f"s{number}", f"{RIGHT}  # {number}")
        (folder / "data").mkdir()
        (folder / "data/table.bin").hardlink_to(root / "release/ps1/data/table.bin")
    before = set(root.rglob("table.bin"))
    seconds = timed(command, root, "ares", "grade", "ps1")
    assert list(course.points().values()) == [1] * submissions
    course.run("nbgrader", "generate_feedback", "ps1")
    assert not megabytes or set(root.rglob("table.bin")) == before
    return seconds


def shared_data(rounds=3):
    with tempfile.TemporaryDirectory() as base:
        runs = [[grading_with_data(Path(base, f"{size}-{n}"), size, 20) for size in (0, 200)] for n in range(rounds)]
    print("\n| | No data | 200 MB shared | Ratio, at most 1.2 |\n| --- | --- | --- | --- |")
    row("grading 20 submissions", *map(statistics.median, zip(*runs, strict=True)))


def row(name, stock, ares):
    unit, scale = next(pair for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if stock * pair[1] >= 0.5)
    print(f"| {name} | {stock * scale:.4g} {unit} | {ares * scale:.4g} {unit} | {ares / stock:.2f} |", flush=True)


def kernels(folder):
    lay_out(folder, POLICY)
    rounds = [[one_round(folder, mode) for mode in ("stock", "kernel")] for _ in range(ROUNDS)]
    print("| | Stock | Ares | Ratio |\n| --- | --- | --- | --- |")
    for name in rounds[0][0]:
        row(name, *(min(each[side][name] for each in rounds) for side in (0, 1)))


def speed_up(name, stock, ares):
    print(f"| {name} | {stock:.3g} s | {ares:.3g} s | {stock / ares:.1f} times as fast |", flush=True)


def nbgrader_class(name, grade, submissions):
    stock, shared, isolated = against_nbgrader(grade, submissions)
    speed_up(f"{submissions} {name} submissions, with hidden tests and every default", stock, isolated)
    speed_up("the same, in one process and with nothing hidden", stock, shared)


def downloads():
    for submissions in (100, 1000):
        seconds, peak = benchmark_classes.download(submissions)
        print(f"| a download of {submissions} | {seconds:.3g} s | {peak / 1e6:.0f} MB |", flush=True)


PARTS = {  # each gets an empty folder
    "kernel": kernels,
    "idle": lambda _: idle_rows(),
    "small": lambda _: nbgrader_class("small", small_class, 100),
    "realistic": lambda _: nbgrader_class("realistic", realistic_class, 40),
    "otter": lambda _: speed_up("20 small submissions, against `otter run`", *against_otter(20)),
    "download": lambda _: downloads(),
    "unchanged": nothing_to_grade,
    "data": lambda _: shared_data(),
    "grader": lambda _: benchmark_grader.main(),
    "review": lambda _: benchmark_review.main(),
    "cells": lambda _: long_notebooks(),
    "rules": lambda folder: print(code_rules(folder)),
    "call": lambda folder: print(f"A call from an isolated test: {bridge_call(folder) * 1000:.2f} ms"),
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(f"The parts are: {', '.join(PARTS)}")
    compileall.compile_dir(Path(__file__).parents[1] / "ares_kernel", quiet=2)  # as an installation does
    for part in sys.argv[1:] or PARTS:
        print(f"\n## {part}", flush=True)
        with tempfile.TemporaryDirectory() as base:
            PARTS[part](Path(base))
