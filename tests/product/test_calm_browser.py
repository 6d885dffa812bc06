"""An endless print in JupyterLab."""

import pytest
from playwright.sync_api import expect
from test_browser import lab, page, picture, samples  # noqa: F401  (fixtures)

pytestmark = pytest.mark.slow


def test_after_an_endless_print_the_tab_answers_and_the_card_is_in_view(lab, samples):  # noqa: F811
    policy = samples / "ares.yaml"
    policy.write_text(policy.read_text() + "limits: {timeout: 5}\n")
    lab.page.set_viewport_size({"width": 1100, "height": 800})
    lab.page.locator('.jp-LauncherCard[data-category="Notebook"]', has_text="Ares sandboxed").click()
    lab.wait_for_kernel()
    output = lab.run("while True: print('hello')")
    expect(output).to_contain_text("folded away")
    lab.page.locator(".lm-MenuBar-itemLabel", has_text="Kernel").click()
    expect(lab.page.locator(".lm-Menu")).to_contain_text("Interrupt Kernel")
    lab.page.keyboard.press("Escape")
    card = output.locator(".ares-card", has_text="Stopped")
    expect(card).to_be_visible()
    picture(lab.page, "endless-print")
    expect(card).to_be_in_viewport()
    assert output.inner_text().count("hello") < 30
    expect(lab.run("6 * 7")).to_contain_text("42")
