"""What the Formgrader's dialogs say, and the way from the report into it, in a real browser."""

import contextlib

import pytest
from courses import RIGHT, Course
from playwright.sync_api import expect
from test_browser import page, picture  # noqa: F401
from test_two_servers import Server

pytestmark = pytest.mark.slow


def test_the_dialogs_name_the_cause_and_the_report_opens_the_submission(page, work, secret):  # noqa: F811
    course = Course(work)
    course.submit("s1", f"open({str(secret)!r})\n{RIGHT}")
    page.context.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:")), lambda route: route.abort())
    with contextlib.closing(Server(work.parent, work)) as server:
        page.goto(server.url("formgrader/manage_assignments"))
        page.locator("td.num-submissions a").click()
        page.locator("td.autograde a").click()
        expect(page.locator("#success-modal pre")).to_be_visible()
        picture(page, "autograde", animations="disabled")
        first, second, *_ = page.locator("#success-modal pre").inner_text().splitlines()
        assert first == "s1: blocked" and f"reading {secret}" in second

        def find_the_student(address):
            page.goto(address)
            page.get_by_role("searchbox").fill("s1")
            page.keyboard.press("Enter")

        find_the_student(server.url("files/ares-report/ps1/report.html"))
        notebook = page.get_by_role("link", name="Graded notebook").first.get_attribute("href")
        assert notebook.endswith("/lab/tree/autograded/s1/ps1/p.ipynb")
        page.get_by_role("link", name="Formgrader").first.click()
        expect(page.locator("input.score").first).to_be_visible(timeout=20_000)
        expect(page.locator("body")).to_contain_text(str(secret))

        find_the_student((work / "ares-report/ps1/report.html").as_uri())
        page.locator("#server").fill(server.url("lab"))
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="Formgrader").first.click()
        expect(opened.value.locator("input.score").first).to_be_visible(timeout=20_000)

        with (course.source / "ares.yaml").open("a") as policy:
            policy.write("limtis: 1\n")
        page.goto(server.url("formgrader/manage_assignments"))
        page.locator("td.assign a").click()
        expect(page.locator("#error-modal pre")).to_contain_text("limtis")
        picture(page, "typo", animations="disabled")
        assert "Traceback" not in page.locator("#error-modal").inner_text()
        assert (work / "release/ps1/ares.seal").exists()
