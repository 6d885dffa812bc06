"""Runs `ares review`, and works in its page with the keyboard."""

import contextlib
import signal
import subprocess

from helpers import BIN, ENVIRONMENT
from playwright.sync_api import expect


@contextlib.contextmanager
def review_server(folder, *words):
    """Yields the address, and the process."""
    options = {"cwd": folder, "env": ENVIRONMENT | {"BROWSER": "true"}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "ares", "review", *words], **options) as server:
        try:
            server.stdout.readline()
            yield server.stdout.readline().strip(), server
        finally:
            server.send_signal(signal.SIGTERM)
            server.communicate()


class Desk:
    def __init__(self, page, address):
        self.page, self.errors = page, []
        page.on("pageerror", lambda error: self.errors.append(error))
        page.goto(address)

    def begin(self):
        while self.page.evaluate("!document.activeElement.matches('a.action')"):
            self.page.keyboard.press("Tab")
        self.page.keyboard.press("Enter")
        self.press()

    def press(self, *steps):
        """Types each step, and waits for the page to finish it."""
        expect(self.page.locator("main[aria-busy=false]")).to_be_visible()
        for step in steps:
            for at, part in enumerate(step.split("\t")):
                if at:
                    self.page.keyboard.press("Tab")
                self.page.keyboard.type(part)
            expect(self.page.locator("main[aria-busy=false]")).to_be_visible()

    def text(self, name):
        return self.page.locator(f"#{name}").inner_text()

    @property
    def question(self):
        return self.page.locator("#questions").input_value().rpartition("/")[2]
