"""The report and the viewer, in headless Chromium."""

import http.client
import json
import re
import threading
import tomllib
from urllib.parse import quote, urlsplit

import pytest
from support.browser import browsing, checked_text, viewing
from support.project import ECHO, harness
from support.server import KEY, Say

from metaharness.core.config import Config

EVIL = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
SECTIONS = [
    "Held-out differences",
    "With no model",
    "What may have lowered the search score of c000 seed",
    "Score against cost",
    "Best score against spend",
    "Lineage",
    "Candidates by episodes",
    "What changed from the seed",
    "Findings",
    "Spend by role",
    "How to reproduce it",
]


def proposer_reply(asked):
    """Read the seed, write one better and one broken proposal, and stop."""
    better = harness(f"print({EVIL!r})", "return self.ctx.model('Think: ' + episode.input).text")
    files = {"better/harness.py": better, "better/proposal.toml": f'hypothesis = "{EVIL}"', "broken/harness.py": "def"}
    steps = [
        [("read", {"path": "archive/candidates/c000/source/harness.py"})],
        [("write", {"path": f"proposals/{name}", "content": text}) for name, text in files.items()],
        [],
    ]
    return Say(EVIL, steps[asked.step])


def model(asked):
    """Play the proposer's model, and a harness's model that is right only when it is told to think."""
    first_role, _ = asked.turns[0]
    if first_role == "system":
        return proposer_reply(asked)
    return asked.prompt.split()[-1] if "Think" in asked.prompt else EVIL


def get(origin, path, method="GET", **headers):
    """Return the status and the text of a response."""
    connection = http.client.HTTPConnection(urlsplit(origin).netloc)
    connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def modification_times(project):
    return {path: path.stat().st_mtime_ns for path in project.root.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.long
def test_the_viewer_follows_a_search_and_the_report_stands_alone(project, serve, chromium):
    """This is one test, because the search and the browser are slow to start."""
    search_was_shown = threading.Event()

    def model_that_waits_for_the_page(asked):
        """Keep the search running until the page has shown it. It could otherwise end between two polls."""
        search_was_shown.wait(120)
        return model(asked)

    server = serve(model_that_waits_for_the_page, strict=False)
    settings = server.settings(price={"input": 1, "output": 5})
    settings["base_url"] += f"?api-key={KEY}x&code=sesame"
    project.write("harness/harness.py", ECHO)
    project.configure(model=settings, proposer={"kind": "agent", "proposals": 2, "model": settings})
    with viewing(project) as origin:
        with browsing(chromium, origin) as page:
            page.goto(origin)
            assert "metaharness search" in checked_text(page) and page.locator(".verdict").count() == 0
            with project.start("search", "--candidates", 2, "--force") as search:
                page.locator("#state", has_text="search").wait_for(timeout=90_000)
                search_was_shown.set()
                page.locator(".verdict.good", has_text="c001").wait_for(timeout=90_000)
                assert search.wait(60) == 0
            page.locator("#state:empty").wait_for(state="attached")
            (project.state / "archive.duckdb").unlink()
            before = modification_times(project)
            click_through_the_pages(page)
        with browsing(chromium, origin, width=375) as page:
            for path in ("", "/candidates", "/candidates/best", "/compare", "/iterations", "/iterations/1", "/sql"):
                page.goto(origin + path)
                checked_text(page)
        assert modification_times(project) == before
        project.run("report", "--output", "report.html")
        check_refused_requests(project, origin)
        project.submit("later", harness("return 'red'"))
        (project.state / "archive.duckdb").unlink()
        for table in ("episodes", "events"):
            assert ">c003<" in get(origin, f"/sql?q=SELECT+max(candidate)+FROM+{table}")[1]
    check_report_file(project, chromium)


def click_through_the_pages(page):
    assert EVIL in checked_text(page) and page.locator("svg.chart").count() == 4
    page.locator("svg a[href='/candidates/c001']").first.click()
    text = checked_text(page)
    assert f"Hypothesis\n{EVIL}" in text and "20 fixed" in text and " 0 broken" in text
    page.locator("td a").first.click()
    assert page.locator(".turn b").all_text_contents() == ["input", "output", "user", "reply", "answer", "grade"]
    assert EVIL in checked_text(page)
    page.get_by_role("link", name="c000 seed").click()
    assert "step 2" in checked_text(page) and EVIL in "".join(page.locator(".removed").all_inner_texts())

    page.get_by_role("link", name="Compare").click()
    page.fill("[name=a]", "better")
    page.fill("[name=b]", "seed")
    page.get_by_role("button").click()
    page.locator("h2", has_text=re.compile("^20 .*broken")).wait_for()

    page.get_by_role("link", name="Proposer").click()
    page.get_by_text("Iteration 1").click()
    assert EVIL in checked_text(page) and page.locator(".turn.call").count() == page.locator(".turn.tool").count() == 4
    page.locator(".files a").click()
    assert "max_tokens=8" in checked_text(page)

    page.get_by_role("link", name="SQL").click()
    page.fill("textarea", "SELECT split, max(answer), count(*) FROM episodes WHERE candidate = 'c000' GROUP BY ALL")
    page.get_by_role("button").click()
    page.get_by_text("1 row").wait_for()
    assert checked_text(page) and page.locator("td").all_inner_texts() == ["search", EVIL, "20"]


def check_refused_requests(project, origin):
    assert get(origin, "/", Host="localhost:9")[0] == 200
    for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test:80", "a@127.0.0.1"):
        assert get(origin, "/", Host=host)[0] == 403
    assert get(origin, "/sql?q=SELECT+1", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 403
    assert get(origin, "/sql", "POST")[0] == 405
    sealed = next(project.state.glob("sealed/**/c001/**/*-0.jsonl")).name.partition("-")[0]
    for path in (f"/candidates/c001/{sealed}", f"/compare?episode={sealed}", "/source/c001?path=../tickets.csv", "/x"):
        assert get(origin, path)[0] == 404
    for query in (f"FROM '{project.root}/tickets.csv'", f"COPY (SELECT 1) TO '{project.root}/out'", "DROP VIEW spend"):
        assert 'class="problem"' in get(origin, f"/sql?q={quote(query)}")[1]
    assert not (project.root / "out").exists()
    port = str(urlsplit(origin).port)
    assert port in project.run("view", "--port", port, status=2).stderr


def check_report_file(project, chromium):
    path = project.root / "report.html"
    project.run("report", "--output", "report.json")
    report = json.loads((project.root / "report.json").read_text())
    assert report["promoted"] == "c001" and report["verdict"].startswith("better ")
    for width in (1200, 375):
        with browsing(chromium, path.as_uri(), width) as page:
            page.goto(path.as_uri())
            assert checked_text(page).split("\n")[1] == report["verdict"]
            assert page.locator("h2").all_inner_texts() == SECTIONS and EVIL in checked_text(page)
            assert page.locator("svg.chart").count() == 4 and page.locator(".cells .s4").count() == 20
            settings = page.locator("details pre").text_content()
    assert Config.model_validate(tomllib.loads(settings)).proposer.proposals == 2
    html = path.read_text()
    assert not re.search(f"{KEY}|sesame|<script|(src|href)=.(http|/)", html)
    search_inputs = {trace[0]["input"] for trace in project.traces("c000")}
    assert set(re.findall(r"ticket \d+(?: is \w+)?", html)) == search_inputs  # and so no held-out input
