"""Whether a notebook's time grows faster than its length: `python tests/benchmark.py cells`."""

import contextlib
import tempfile
from pathlib import Path

from benchmark_classes import timed
from courses import Course, graded
from helpers import Kernel, command, lay_out, write_notebook

SIZES = (50, 500)
ROUNDS = 3
ANSWERS = (
    "def scale{n}(xs):\n    return [x * {n} for x in xs]",
    "class Box{n}:\n    def __init__(self, item):\n        self.item = item",
    "values{n} = scale{n}([1, 2, 3])\nprint(values{n})",
    "box{n} = Box{n}(values{n})\nbox{n}.item",
)
TEST = "assert scale{n}([1]) == [{n}] and Box{n}(2).item == 2 and box{n}.item == values{n}"


def cells_of(size):
    """Every fifth is a test of the four before it."""
    cells = []
    for n in range(size // 5):
        cells += [graded(text.format(n=n), f"answer{n}-{k}", solution=True) for k, text in enumerate(ANSWERS)]
        cells.append(graded(TEST.format(n=n), f"test{n}", 1))
    return cells


def policy_of(isolated):
    return {"trusted": {"isolated": isolated}, "limits": {"timeout": 30}}


def in_kernel(folder, cells, isolated):
    """The cells alone, so that start-up hides nothing. Each counts with its best time."""
    lay_out(folder, policy_of(isolated), trusted=cells)
    rounds = []
    for _ in range(ROUNDS):
        with contextlib.closing(Kernel(folder, "kernel")) as kernel:
            kernel.ok("pass")
            rounds.append([timed(kernel.ok, each.source) for each in cells])
    return sum(map(min, zip(*rounds, strict=True)))


def in_ares_run(folder, cells, isolated):
    lay_out(folder, policy_of(isolated), trusted=cells)
    write_notebook(folder / "n.ipynb", cells)
    return min(timed(command, folder, "ares", "run", "n.ipynb") for _ in range(ROUNDS))


def in_grading(folder, cells, isolated):
    course = Course(folder, policy_of(isolated))
    write_notebook(course.source / "p.ipynb", cells)
    course.run("nbgrader", "generate_assignment", "ps1", "--force")
    write_notebook(folder / "submitted/s/ps1/p.ipynb", cells)
    seconds = min(timed(command, folder, "ares", "grade", "ps1", "--force") for _ in range(ROUNDS))
    assert course.points() == {"s": len(cells) // 5}
    return seconds


def long_notebooks():
    print(f"\n| | {SIZES[0]} cells | {SIZES[1]} cells | Ratio |\n| --- | --- | --- | --- |")
    for name, measure in {"in the kernel": in_kernel, "`ares run`": in_ares_run, "`ares grade`": in_grading}.items():
        for isolated in (False, True):
            times = []
            for size in SIZES:
                with tempfile.TemporaryDirectory() as base:
                    folder = Path(base, "work")
                    folder.mkdir()
                    times.append(measure(folder, cells_of(size), isolated))
            short, long = times
            label = "the same, isolated" if isolated else name
            print(f"| {label} | {short:.3g} s | {long:.3g} s | {long / short:.1f} |", flush=True)
