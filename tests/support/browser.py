"""Starts the viewer, and opens pages in a browser that fails the test if a page misbehaves."""

import re
import signal
from contextlib import contextmanager


@contextmanager
def viewing(project):
    """Run `metaharness view` on a free port, and yield its origin, such as "http://127.0.0.1:8642"."""
    with project.start("view", "--port", 0) as process:
        try:
            yield re.search(r"http://\S+(?=/)", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=20)
    assert "Traceback" not in errors, errors


@contextmanager
def browsing(chromium, origin, width=1200):
    """Yield a browser tab. The test fails if a page logs an error or a warning, or requests another origin."""
    page = chromium.new_page(viewport={"width": width, "height": 800})
    faults = []

    def on_request(route):
        if route.request.url.startswith(origin):
            route.continue_()
        else:
            faults.append(route.request.url)
            route.abort()

    def on_console(message):
        if message.type in ("error", "warning"):
            faults.append(message.text)

    page.route("**/*", on_request)
    page.on("console", on_console)
    page.on("pageerror", faults.append)
    yield page
    page.close()
    assert faults == []


def checked_text(page):
    """Return a page's text, after checking that it fits the window and that no injected markup took effect.

    The scripts that tests inject set `window.ran`.
    """
    page.wait_for_load_state()
    assert page.evaluate("window.ran") is None, page.url
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
    assert page.locator("main img, main script").count() == 0
    return page.inner_text("main")
