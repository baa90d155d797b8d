"""Drives the system's Chromium, and checks what should hold of every page."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal
from urllib.parse import urlsplit

from playwright.sync_api import Browser, ConsoleMessage, Page, Request, ViewportSize, expect, sync_playwright

from harness import INTEROP

DESKTOP: ViewportSize = {"width": 1280, "height": 800}
PHONE: ViewportSize = {"width": 360, "height": 740}
VIEWS: list[tuple[ViewportSize, Literal["light", "dark"]]] = [(PHONE, "dark"), (DESKTOP, "dark"), (DESKTOP, "light")]
PATIENCE_MS = 30_000

# A request to any other host fails here, and never leaves the machine.
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"

AXE = INTEROP / "node_modules/axe-core/axe.min.js"
VIOLATIONS = """async () => {
  const { violations } = await axe.run({ preload: false, resultTypes: ["violations"] });
  return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id} at ${node.target}: ${node.failureSummary}`));
}"""
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@contextmanager
def launched() -> Iterator[Browser]:
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "install Chromium, or name it in CHROMIUM"
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=[ONLY_LOOPBACK, "--disable-gpu"]) as it,
    ):
        yield it


@contextmanager
def watched(browser: Browser) -> Iterator[Page]:
    """A page in a new profile. At its end, fails if it had an error, broke its CSP, or loaded from another origin."""
    faults: list[str] = []

    def on_message(message: ConsoleMessage) -> None:
        # A refusal is an answer like any other. Violations of the CSP are logged as errors too.
        if message.type == "error" and "the server responded with a status of 4" not in message.text:
            faults.append(message.text)

    def on_request(request: Request) -> None:
        if not request.is_navigation_request() and urlsplit(request.url).netloc != urlsplit(request.frame.url).netloc:
            faults.append(f"{request.frame.url} asked for {request.url}")

    with browser.new_context(viewport=DESKTOP, locale="en-GB") as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("console", on_message)
        context.on("request", on_request)
        context.on("weberror", lambda error: faults.append(str(error.error)))
        yield context.new_page()
    assert not faults, faults


def flaws(page: Page) -> list[str]:
    """What axe-core finds in each view, and any sideways scrolling."""
    found = []
    page.wait_for_load_state()
    page.evaluate(AXE.read_text())
    for size, scheme in VIEWS:
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        where = f"{urlsplit(page.url).path}, {size['width']} wide, {scheme}"
        if overflow := page.evaluate(OVERFLOW):
            found.append(f"{where}: scrolls sideways by {overflow}")
        found += [f"{where}: {violation}" for violation in page.evaluate(VIOLATIONS)]
    return found


def press(page: Page, button: str) -> None:
    """Waits for the page that the button leads to, and for its script."""
    with page.expect_event("load"):
        page.get_by_role("button", name=button, exact=True).click()


def follow(page: Page, link: str) -> None:
    """By the keyboard, since a live update may replace the link between the two halves of a click."""
    with page.expect_event("load"):
        page.get_by_role("link", name=link).first.press("Enter")
