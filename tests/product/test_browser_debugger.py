"""JupyterLab's debugger in a real browser."""

import pytest
from playwright.sync_api import expect
from test_browser import lab, page, picture, samples  # noqa: F401  (fixtures)

pytestmark = pytest.mark.slow

CELL = "def area(width):\n    height = width + 1\n    return width * height\nprint('area', area(6))"


def test_a_student_stays_at_a_breakpoint_for_longer_than_the_timeout(lab, samples):  # noqa: F811
    policy = samples / "ares.yaml"
    policy.write_text(policy.read_text() + "limits: {timeout: 2}\n")
    browser = lab.page
    browser.locator('.jp-LauncherCard[data-category="Notebook"]', has_text="Ares sandboxed").click()
    lab.wait_for_kernel()
    cell = lab.notebook.locator(".jp-CodeCell").first
    cell.locator(".cm-content").click()
    browser.keyboard.insert_text(CELL)

    lab.notebook.locator(".jp-DebuggerBugButton:not([disabled])").click()
    expect(browser.locator(".jp-DebuggerSidebar")).to_be_visible()  # the `initialized` event opens it
    cell.locator(".cm-breakpoint-gutter .cm-gutterElement").nth(2).click()  # the first is a spacer
    expect(browser.locator(".jp-DebuggerBreakpoint")).to_have_count(1)
    cell.locator(".cm-content").click()
    browser.keyboard.press("Shift+Enter")

    frames = browser.locator(".jp-DebuggerCallstack-body li")
    variables = browser.locator(".jp-DebuggerVariables-body:not(.lm-mod-hidden)")
    expect(frames).to_contain_text(["area", "<module>"])
    expect(frames).to_contain_text(["Cell [*]", "Cell [*]"])
    expect(variables).to_contain_text("width")
    expect(variables).not_to_contain_text("height")
    expect(cell.locator(".jp-DebuggerEditor-highlight")).to_contain_text("height = width + 1")
    browser.wait_for_timeout(5000)  # past the timeout, and the supervisor's grace

    browser.keyboard.press("F10")
    expect(cell.locator(".jp-DebuggerEditor-highlight")).to_contain_text("return width * height")
    expect(variables.get_by_role("treeitem").filter(has_text="height")).to_contain_text("7")
    picture(browser, "debugger")
    browser.keyboard.press("F9")
    expect(cell.locator(".jp-Cell-outputArea")).to_contain_text("area 42")
    expect(variables).to_contain_text("area")
    assert not lab.notebook.locator(".ares-card").count()
