"""A real, headless Chromium for the tests of web pages."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.support.commands import need

PATIENCE_MILLISECONDS = 120_000  # it only ends a hung test
expect.set_options(timeout=PATIENCE_MILLISECONDS)


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(program, "Chromium was not found. Install it: apt install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )
        with contextlib.closing(browser):
            yield browser


def new_page(browser, **options):
    """A page that lists its scripts' errors in `errors`, and the URLs that it asks for in `requested`."""
    page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | options)
    page.set_default_timeout(PATIENCE_MILLISECONDS)
    page.errors, page.requested = [], []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("request", lambda request: page.requested.append(request.url))
    return page
