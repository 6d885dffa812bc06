import nbformat
import pytest
from nbformat.v4 import new_code_cell
from otter_courses import OtterAssignment, case, question
from playwright.sync_api import expect
from preloaded import command
from test_browser import lab, page, picture, samples  # noqa: F401

pytestmark = pytest.mark.slow


def test_a_student_solves_the_first_week(lab, samples):  # noqa: F811
    command(samples / "course", "nbgrader", "generate_assignment", "week1")
    lab.page.goto(lab.page.url.partition("/lab")[0] + "/lab/tree/course/release/week1/first_programs.ipynb")
    lab.wait_for_kernel()
    setup, answer, test = (lab.notebook.locator(".jp-CodeCell").nth(number) for number in range(3))

    def run(cell, code=None):
        cell.locator(".cm-content").click()
        if code:
            lab.page.keyboard.press("Control+A")
            lab.page.keyboard.insert_text(code)
        lab.page.keyboard.press("Control+Enter")

    def answer_with(operator):
        run(answer, f"w = float(input('Width: '))\nh = float(input('Height: '))\nprint('Area:', w {operator} h)")
        for prompt in ("Width: ", "Height: "):
            field = answer.locator(".jp-Stdin", has_text=prompt).locator("input")
            field.fill("3")
            field.press("Enter")
        expect(answer).to_contain_text("Area: 6.0" if operator == "+" else "Area: 9.0")

    run(setup)
    answer_with("+")
    run(test)
    expect(test.locator(".ares-card").last).to_contain_text("Width: 4Height: 2.5Area: 6.5")
    picture(lab.notebook, "run_cell")

    answer_with("*")  # without saving
    run(test)
    expect(test.locator(".jp-Cell-outputArea")).to_have_text("Correct!")


def test_a_student_exports_an_otter_notebook_with_widgets(lab, samples):  # noqa: F811
    answer = "def square(x):\n    return x * x"
    cells = [
        new_code_cell("import ipywidgets\nwith ipywidgets.Output(): print(1)\nipywidgets.interact(lambda x: x, x=1);"),
        *question("q1", answer + "  # SOLUTION", case(True, "square(3)", 9, "square")),
    ]
    (samples / "hw").mkdir()
    assignment = OtterAssignment(samples / "hw", cells, tests={"ok_format": True})
    command(samples / "hw", "ares", "init", "dist")
    nbformat.write(assignment.notebook(q1=answer), samples / "hw/dist/student/hw.ipynb")
    lab.page.goto(lab.page.url.partition("/lab")[0] + "/lab/tree/hw/dist/student/hw.ipynb")
    lab.wait_for_kernel()
    lab.menu("Run", "Run All Cells")
    export = lab.notebook.locator(".jp-CodeCell", has_text="run_tests=True")
    expect(export).to_contain_text("q1 results: All test cases passed")
    expect(export.get_by_role("link")).to_be_visible()
    expect(lab.notebook).not_to_contain_text("Traceback")
    expect(lab.notebook.locator(".ares-card")).to_have_count(0)
    picture(lab.notebook, "otter_export")
