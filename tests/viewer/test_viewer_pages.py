"""The viewer's pages, requested in this process with no browser."""

import asyncio

import pytest
from aiohttp.test_utils import TestClient, TestServer
from support.reports import with_a_winner

from metaharness.report.renderers import wording
from metaharness.viewer.pages.base import PageRequest
from metaharness.viewer.server import Viewer

pytestmark = pytest.mark.unit

PAGES = [
    "/",
    "/candidates",
    "/candidates?order=score",
    "/candidates?order=newest",
    "/candidates/c001",
    "/candidates/c001/s1",
    "/source/c001?path=harness.py",
    "/compare",
    "/compare?episode=s1",
    "/iterations",
    "/runs",
    "/sql",
]
MISSING = [
    "/candidates/c001/h0",
    "/compare?episode=h0",
    "/candidates/c009",
    "/candidates?start=x",
    "/iterations/1",
    "/imported?name=..&trace=x",
]


@pytest.fixture(scope="module")
def responses(tmp_path_factory):
    """Return the status and the text of each page, by its path."""
    root = with_a_winner(tmp_path_factory.mktemp("won")).root

    async def fetch_all():
        fetched = {}
        async with TestClient(TestServer(Viewer(root, root / "scratch").application())) as client:
            for path in PAGES + MISSING:
                response = await client.get(path)
                fetched[path] = response.status, await response.text()
        return fetched

    return asyncio.run(fetch_all())


def test_every_page_is_served_and_none_has_a_sealed_episode(responses):
    statuses = {path: status for path, (status, _) in responses.items()}
    assert statuses == dict.fromkeys(PAGES, 200) | dict.fromkeys(MISSING, 404)
    assert not any("secret" in text for _, text in responses.values())


@pytest.mark.parametrize("path", ["/", "/candidates/c001", "/candidates/c001/s1", "/compare", "/compare?episode=s1"])
def test_a_page_names_its_candidates_and_shows_episodes_by_their_text(responses, path):
    _, text = responses[path]
    assert "c000 seed" in text and "c001 few-shot" in text and "open question 1" in text


def test_a_candidates_page_explains_looks_and_unsealing(responses):
    _, text = responses["/candidates/c001"]
    assert wording.ABOUT_LOOKS in text and "--unseal" in text


def test_the_links_between_pages_keep_the_query():
    page = PageRequest(None, {"start": "2", "order": "score", "candidate": "c001"}).paginate("abcde", size=2)
    assert (page.items, page.first, page.last, page.total) == ("cd", 3, 4, 5)
    assert (page.previous_link, page.next_link) == ("?order=score&start=0", "?order=score&start=4")
