"""The manual's screenshots. Set ARES_TESTS_SCREENSHOTS to `docs` to replace them."""

import pytest
from playwright.sync_api import expect
from preloaded import command
from reviews import Desk, review_server
from test_browser import lab, page, picture, samples  # noqa: F401

pytestmark = pytest.mark.slow


def test_a_card(lab, samples):  # noqa: F811
    (samples / "answers.txt").write_text("42")
    lab.page.locator('.jp-LauncherCard[data-category="Notebook"]', has_text="Ares sandboxed").click()
    lab.wait_for_kernel()
    output = lab.run('def load(path):\n    return open(path).read()\n\nload("answers.txt")')
    expect(output.locator(".ares-card")).to_contain_text("This exercise may read: data/")
    lab.wait_for_kernel()
    picture(lab.notebook.locator(".jp-CodeCell").first, "cards")


def test_the_sample_courses_report(page, samples):  # noqa: F811
    course = samples / "course"
    command(course, "nbgrader", "generate_assignment", "ps1")
    command(course, "ares", "grade", "ps1", status=1)
    page.set_viewport_size({"width": 1100, "height": 600})
    page.goto((course / "ares-report/ps1/report.html").as_uri())
    expect(page.get_by_text("Stopped: the cell ran for more than").first).to_be_visible()
    picture(page, "report", full_page=True)


def test_an_essay_in_the_review(page, samples):  # noqa: F811
    command(samples, "ares", "grade", "--tests", "lms/test_hw1.py", "--submissions", "lms/download", status=1)
    page.set_viewport_size({"width": 1200, "height": 640})
    with review_server(samples) as (address, _):
        desk = Desk(page, address)
        page.get_by_role("link", name="essay").click()
        desk.press("r1\tNames extreme days\n", "r1\tNames the spread\n", "j", "1")
        assert desk.text("score") == "1 / 2"
        picture(page, "review")
