"""From a complaint to the regrade, in a real browser."""

import shlex

import pytest
import yaml
from courses import RIGHT, WRONG, Course
from playwright.sync_api import expect
from test_browser import page, picture  # noqa: F401

pytestmark = pytest.mark.slow

MARKUP = "# </script><img src=x onerror=alert(1)>"


def test_from_a_complaint_to_new_points_for_all_who_share_its_cause(page, work):  # noqa: F811
    course = Course(work)
    needs_a_file = f"{MARKUP}\ndef mean(xs):\n    open('log.txt', 'w').close()\n    return sum(xs) / len(xs)"
    policy = course.source / "ares.yaml"
    fixed = policy.read_text()
    policy.write_text(yaml.safe_dump(yaml.safe_load(fixed) | {"allow": {}}))
    answers = [needs_a_file] * 6 + ["def mean(xs): return xs.mean()"] * 4 + [WRONG] * 2 + [RIGHT] * 28
    for number, answer in enumerate(answers):
        course.submit(f"s{number:02}", answer)
    course.run("ares", "grade", "ps1", status=1)
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((work / "ares-report/ps1/report.html").as_uri())
    expect(page.locator("#causes .cause").first).to_contain_text("18 points")
    picture(page, "desk")

    page.keyboard.type("/s03\n")
    panel = page.get_by_role("dialog")
    panel.get_by_role("button", name="test1").click()
    expect(panel).to_contain_text(MARKUP)
    link = panel.get_by_role("link", name="Graded notebook").evaluate("link => link.href")
    assert link == (work / "autograded/s03/ps1/p.ipynb").as_uri()
    panel.locator(".cause").click()
    expect(panel.locator(".sharer > :first-child")).to_have_text([f"s{number:02}" for number in range(6)])
    trial, regrade = map(shlex.split, panel.locator("pre").all_inner_texts())

    policy.write_text(fixed)
    assert "6 gained" in course.run(*trial, status=None)
    assert course.points()["s03"] == 0
    assert "6 gained" in course.run(*regrade, status=1)  # the others are out of date now
    course.run("ares", "report")
    page.set_viewport_size({"width": 380, "height": 800})
    page.reload()
    page.get_by_role("searchbox").fill("s03")
    expect(page.locator("#matrix .total").first).to_have_text("3 / 3")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not errors
