"""Nothing that a student wrote runs or loads in the Formgrader or the feedback, in a real browser."""

import contextlib

import pytest
from courses import Course
from nbformat.v4 import new_markdown_cell, new_raw_cell
from playwright.sync_api import expect
from test_browser import page, picture  # noqa: F401
from test_two_servers import Server

pytestmark = pytest.mark.slow

RUN = "window.ran = 1"
REMOTE = "http://127.0.0.1:9/remote"
MARKUP = (
    f'<script>{RUN}</script><img src=x onerror="{RUN}"><img src="{REMOTE}"><iframe src="{REMOTE}"></iframe>'
    f'<form id="own" action="{REMOTE}"></form><a id="own" href="javascript:{RUN}">link</a>'
    f'<p style="background: url({REMOTE})">text</p><link rel="stylesheet" href="{REMOTE}">'
)
SVG = f'<svg xmlns="http://www.w3.org/2000/svg" width="60" height="60" onload="{RUN}"><circle cx="30" cy="30" r="25"/>'
ANSWER = f"""
import pandas, matplotlib.pyplot as plt
from IPython.display import HTML, SVG, Javascript, Markdown, Math, display
display(HTML({MARKUP!r}), Javascript({RUN!r}), Markdown({MARKUP!r}), Math(r"\\frac{{1}}{{2}}"))
display(SVG({SVG + f'<image href="{REMOTE}"/></svg>'!r}), pandas.DataFrame({{"column": [1, 2]}}))
plt.plot([1, 4, 9]); plt.show()
import yaml
def mean(xs): return 0
"""


def test_a_students_content_is_inert_and_still_readable(page, work):  # noqa: F811
    policy = {"allow": {"imports": ["pandas", "matplotlib", "IPython"]}, "limits": {"timeout": 60}}
    course = Course(work, policy=policy)
    cells = [new_markdown_cell(f"**Bold** $x^2$ ![]({REMOTE}) {MARKUP}"), new_raw_cell(MARKUP)]
    course.submit("s1", ANSWER, change=lambda own: own.extend(cells))
    course.run("ares", "grade", status=None)
    course.run("nbgrader", "generate_feedback", "ps1")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.context.route(lambda url: url == REMOTE or url.startswith("https:"), lambda route: route.abort())

    def check(name):
        expect(page.locator("table.dataframe")).to_contain_text("column")
        expect(page.locator("strong", has_text="Bold")).to_be_visible()
        expect(page.locator("img[src^='data:image/png']")).to_be_visible()
        expect(page.locator("img[src^='data:image/svg']")).to_be_visible()
        expect(page.get_by_text("Interactive content was removed").first).to_be_visible()
        expect(page.locator(".ares-card").first).to_contain_text("importing yaml")
        picture(page, name, full_page=True)
        assert page.evaluate("window.ran") is None
        assert page.locator("#own, [href^='javascript:window']").count() == 0
        assert REMOTE not in requested

    page.goto((work / "feedback/s1/ps1/p.html").as_uri())
    check("inert_feedback")
    with contextlib.closing(Server(work.parent, work)) as server:
        page.goto(server.url("files/ares-report/ps1/report.html"))
        page.get_by_role("searchbox").fill("s1")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Formgrader").first.click()
        check("inert_formgrader")
