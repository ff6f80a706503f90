import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright keeps an event loop running, under which `asyncio.run` refuses to work."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """Fails its test on an uncaught error, a dialog or a breach of the page's policy."""
    context = browser.new_context(locale="en-GB", viewport={"width": 1280, "height": 800})
    context.set_default_timeout(PATIENCE_MS)
    opened, problems = context.new_page(), []
    opened.on("pageerror", lambda error: problems.append(error.stack))
    opened.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    opened.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
    yield opened
    context.close()
    assert not problems
