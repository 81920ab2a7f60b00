"""The viewer, and a browser that watches what a page does."""

import re
import signal
from contextlib import contextmanager


@contextmanager
def viewing(project):
    with project.start("view", "--port", 0) as process:
        try:
            yield re.search(r"http://\S+(?=/)", process.stdout.readline())[0]
        finally:
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=20)[1]
    assert "Traceback" not in errors, errors


@contextmanager
def browsing(chromium, origin, width=1200):
    """A page that may log no error, run no script of a trace's, and ask nothing of anyone else."""
    page, faults = chromium.new_page(viewport={"width": width, "height": 800}), []

    def vet(route):
        is_ours = route.request.url.startswith(origin)
        faults.extend([] if is_ours else [route.request.url])
        return route.continue_() if is_ours else route.abort()

    page.route("**/*", vet)
    page.on("console", lambda message: faults.append(message.text) if message.type in ("error", "warning") else None)
    page.on("pageerror", faults.append)
    yield page
    page.close()
    assert faults == []


def sound(page):
    """Its text, once it is known to have run nothing and to fit the window."""
    page.wait_for_load_state()
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth > innerWidth]") == [None, False], page.url
    assert page.locator("main img, main script").count() == 0
    return page.inner_text("main")
