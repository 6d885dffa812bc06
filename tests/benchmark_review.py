"""How quickly `ares review` answers in a large class: `python tests/benchmark.py review`."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from courses import RIGHT
from downloads import Homework
from helpers import write_notebook
from nbformat.v4 import new_markdown_cell
from playwright.sync_api import sync_playwright
from reviews import Desk, review_server

from ares_kernel.standalone.results import MANIFEST, OutputResults

QUESTIONS = 20  # half of them are essays
# Presses two keys, and waits until the mark is saved and the next answer is on the page.
STEP = """async () => {
    const began = performance.now();
    for (const key of "fn") document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    await queue;
    return (performance.now() - began) / 1000;
}"""


def graded_class(folder, students):
    """One submission is graded, and its results are copied with an answer of their own for each student."""
    test = "def test_{}(notebook):\n    assert notebook.mean([1]) == 1\n"
    homework = Homework(folder, "".join(map(test.format, range(QUESTIONS // 2))), "auto")
    essays = [
        new_markdown_cell("It is $x^2$. " * 30, metadata={"tags": ["ares-points:2"]}) for _ in range(QUESTIONS // 2)
    ]
    write_notebook(folder / "solution.ipynb", [RIGHT, *essays])
    homework.submit("s0", RIGHT, *essays)
    homework.grade()
    results = OutputResults(homework.output)
    record = results.records.read("s0")
    for student in (f"s{number}" for number in range(1, students)):
        answers = dict.fromkeys(record.answers, (student, ""))
        results.records.write(record.model_copy(update={"student": student, "answers": answers}))
        shutil.copytree(homework.output / "graded/s0", homework.output / "graded" / student)
        results.manifest.people[student] = results.manifest.people["s0"]
    (homework.output / MANIFEST).write_text(results.manifest.model_dump_json())


def main():
    print("| Students | The front page | The first question | A mark and the next answer |\n| --- | --- | --- | --- |")
    for students in (100, 1000):
        with tempfile.TemporaryDirectory() as base, sync_playwright() as playwright:
            graded_class(Path(base), students)
            with (
                review_server(base) as (address, _),
                playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
            ):
                page = browser.new_page()
                began = time.perf_counter()
                desk = Desk(page, address)
                page.wait_for_selector("#matrix tbody tr")
                opened = time.perf_counter()
                page.goto(address.replace("/?", "/grade?"))
                desk.press()
                shown = time.perf_counter()
                step = statistics.median(page.evaluate(STEP) for _ in range(30))
                assert desk.text("position").startswith("31 of")
        print(f"| {students} | {opened - began:.2f} s | {shown - opened:.2f} s | {step:.3f} s |", flush=True)
