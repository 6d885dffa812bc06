"""What the Formgrader's dialogs say, and the way from the report into it, in a real browser."""

import contextlib

import nbformat
import pytest
from courses import RIGHT, Course, graded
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


def test_a_damaged_notebook_is_graded_by_hand_from_the_report_in_jupyterlab(page, work):  # noqa: F811
    course = Course(work, setup="from math import isclose" + "\n#" * 120, generate=False)
    source = nbformat.read(course.source / "p.ipynb", 4)
    source.cells.append(graded("", "essay", 2, solution=True))
    nbformat.write(source, course.source / "p.ipynb")
    course.run("nbgrader", "generate_assignment", "ps1")
    damaged = course.submit("ada") / "p.ipynb"
    intact = damaged.read_text()
    damaged.write_text("{")
    course.submit("bob", "import yaml\ndef mean(xs): return yaml.safe_load('3')")
    course.run("ares", "grade", status=1)
    page.context.route(lambda url: not url.startswith(("http://127.0.0.1:", "blob:")), lambda route: route.abort())
    with contextlib.closing(Server(work.parent, work)) as server:
        page.goto(server.url("lab/tree/ares-report/ps1/report.html"))
        report = page.frame_locator(".jp-HTMLViewer iframe")
        expect(report.locator("#refresh")).to_have_text("ares report ps1")
        picture(page, "untrusted")
        page.get_by_role("button", name="Trust HTML").click()
        expect(report.locator("#rates .line", has_text="essay")).to_have_text("essaygraded by hand, 1 still to grade")
        expect(report.locator("#matrix tr", has_text="bob").locator(".square.stopped")).to_have_count(3)
        picture(page, "viewer")

        def follow(name):
            with page.context.expect_page() as opened:
                report.get_by_role("link", name=name).click()
            return opened.value

        report.locator("#matrix tr", has_text="ada").get_by_role("button", name="test1").click()
        with follow("Graded notebook") as lab:
            expect(lab.locator(".jp-Notebook")).to_contain_text("not valid JSON")
            picture(lab, "placeholder_in_lab")
        with follow("Formgrader") as grader:
            expect(grader.locator("#test1")).to_be_in_viewport()
            expect(grader.locator("#test1")).to_be_focused()
            index = grader.evaluate("[...document.querySelectorAll('.tabbable')].indexOf(document.activeElement)")
            assert f"?index={index}#" in grader.url
            picture(grader, "landing")
            for name in ("test0", "test1", "test2", "essay"):
                with grader.expect_response(lambda response: response.request.method == "PUT"):
                    grader.locator(f"#{name}").fill("0.5")
                    grader.locator(f"#{name}").blur()
            picture(grader, "placeholder", full_page=True)
        course.run("ares", "report", "ps1")
        assert (course.rows()["ada"]["points"], course.rows()["ada"]["review"]) == (2, False)
        page.get_by_title("Rerender HTML Document").first.click()
        page.get_by_role("button", name="Trust HTML", exact=True).click()
        expect(report.locator("#matrix .total").first).to_have_text("2 / 5")

        def press(column):
            page.goto(server.url("formgrader/manage_submissions/ps1"))
            page.locator("tr", has_text="ada").locator(f"td.{column} a").click()
            expect(page.locator("#success-modal pre")).to_be_visible()
            picture(page, column, animations="disabled")
            return page.locator("#success-modal pre").inner_text()

        assert "Traceback" not in press("generate-feedback")
        assert "not valid JSON" in (work / "feedback/ada/ps1/p.html").read_text()
        damaged.write_text(intact)
        assert "the manual grade of 0.5 counts" in press("autograde").splitlines()[0]
