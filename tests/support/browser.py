"""A tab of real Chromium, on a gateway's dashboard."""

import contextlib
import copy
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import eventually

expect.set_options(timeout=45_000)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(program).exists():
            pytest.skip("needs Chromium: `apt-get install chromium`, or `playwright install chromium`")
        with playwright.chromium.launch(executable_path=program) as browser:
            yield browser


class Tab:
    """`mishaps` gets each script error, breach of the content security policy, and alert."""

    def __init__(self, browser, url, **options):
        self.mishaps = []
        self.agrees = True
        self._new_page(browser.new_context(base_url=url, locale="en-GB", timezone_id="Asia/Tokyo", **options))

    def beside(self):
        """Another tab with the same cookies, and the same `mishaps`."""
        other = copy.copy(self)
        other._new_page(self.page.context)
        return other

    def _new_page(self, context):
        self.page = context.new_page()
        self.page.set_default_timeout(45_000)
        self.page.on("pageerror", self.mishaps.append)
        self.page.on("console", lambda note: "Content Security Policy" in note.text and self.mishaps.append(note.text))
        self.page.on("dialog", self._answer)

    def open(self, path):
        return self.page.goto(path).status

    def sign_in(self, key):
        self.open("/")
        self.fill(key=key)
        self.press("Sign in")
        self.sees("Sign out", "footer")
        return self

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()

    def fill(self, **fields):
        for name, value in fields.items():
            if name in ("when", "target"):
                self.page.check(f"[name={name}][value={value}]")
            else:
                self.page.fill(f"[name={name}]", value)

    def sees(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text)

    def lists(self, path, ids):
        """Once history has caught up."""
        listed = self.page.locator("tbody a.id").all_text_contents
        eventually(lambda: self.open(path) == 200 and listed() == ids, what=lambda: f"{ids}; it lists {listed()}")

    def _answer(self, dialog):
        if dialog.type != "confirm":
            self.mishaps.append(dialog.message)
        dialog.accept() if self.agrees else dialog.dismiss()
