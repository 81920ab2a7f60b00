"""The report and the viewer, in headless Chromium."""

import http.client
import re
import tomllib
from urllib.parse import quote, urlsplit

import pytest
from support.browser import browsing, sound, viewing
from support.project import ECHO, harness
from support.server import KEY, Say

from metaharness.core.config import Config

EVIL = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
SECTIONS = [
    "Held-out differences",
    "Score against cost",
    "Best score against spend",
    "Lineage",
    "Candidates by episodes",
    "What changed from the seed",
    "Findings",
    "Spend by role",
    "How to reproduce it",
]


def agent(asked):
    better = harness(f"print({EVIL!r})", "return self.ctx.model('Think: ' + episode.input).text")
    files = {"better/harness.py": better, "better/proposal.toml": f'hypothesis = "{EVIL}"', "broken/harness.py": "def"}
    steps = [
        [("read", {"path": "archive/candidates/c000/source/harness.py"})],
        [("write", {"path": f"proposals/{name}", "content": text}) for name, text in files.items()],
        [],
    ]
    return Say(EVIL, steps[asked.step])


def model(asked):
    return (
        agent(asked) if asked.turns[0][0] == "system" else asked.prompt.split()[-1] if "Think" in asked.prompt else EVIL
    )


def get(origin, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(origin).netloc)
    connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def files(project):
    return {path: path.stat().st_mtime_ns for path in project.root.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.long
def test_the_viewer_follows_a_search_and_the_report_stands_alone(project, serve, chromium):
    """One search serves all of these, as it and the browser are slow to start."""
    server = serve(model, strict=False)
    settings = server.settings(price={"input": 1, "output": 5})
    settings["base_url"] += f"?api-key={KEY}x&code=sesame"
    project.write("harness/harness.py", ECHO)
    project.configure(model=settings, proposer={"kind": "agent", "proposals": 2, "model": settings})
    with viewing(project) as origin:
        with browsing(chromium, origin) as page:
            page.goto(origin)
            assert "Nothing yet" in sound(page)
            with project.start("search", "--candidates", 2) as search:
                page.get_by_text("Live: ").wait_for(timeout=90_000)
                page.get_by_text("better is better than the seed on held-out").wait_for(timeout=90_000)
                assert search.wait(60) == 0
            (project.state / "archive.duckdb").unlink()
            before = files(project)
            browse(page)
        with browsing(chromium, origin, width=375) as page:
            for path in ("", "/candidates", "/candidates/best", "/compare", "/iterations", "/iterations/1", "/sql"):
                page.goto(origin + path)
                sound(page)
        assert files(project) == before
        project.run("report", "--output", "report.html")
        refuse(project, origin)
        project.submit("later", harness("return 'red'"))
        (project.state / "archive.duckdb").unlink()
        for table in ("episodes", "events"):
            assert ">c003<" in get(origin, f"/sql?q=SELECT+max(candidate)+FROM+{table}")[1]
    read_report(project, chromium)


def browse(page):
    assert EVIL in sound(page) and page.locator("svg.chart").count() == 4
    page.locator("svg a[href='/candidates/c001']").first.click()
    assert f"Hypothesis\n{EVIL}" in sound(page) and "20 fixed, 0 broken" in sound(page)
    page.locator("td a").first.click()
    assert page.locator(".turn b").all_text_contents() == ["input", "output", "user", "reply", "answer", "grade"]
    assert EVIL in sound(page)
    page.get_by_text("Compare with c000").click()
    assert "differ at step 2" in sound(page) and EVIL in "".join(page.locator(".removed").all_inner_texts())

    page.get_by_role("link", name="Compare").click()
    page.fill("[name=a]", "better")
    page.fill("[name=b]", "seed")
    page.get_by_role("button").click()
    page.get_by_text("20 episodes broken").wait_for()

    page.get_by_role("link", name="Proposer").click()
    page.get_by_text("Iteration 1").click()
    assert EVIL in sound(page) and page.locator(".turn.call").count() == page.locator(".turn.tool").count() == 4
    page.locator(".files a").click()
    assert "max_tokens=8" in sound(page)

    page.get_by_role("link", name="SQL").click()
    page.fill("textarea", "SELECT split, max(answer), count(*) FROM episodes WHERE candidate = 'c000' GROUP BY ALL")
    page.get_by_role("button").click()
    page.get_by_text("1 row").wait_for()
    assert sound(page) and page.locator("td").all_inner_texts() == ["search", EVIL, "20"]


def refuse(project, origin):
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
    assert "in use" in project.run("view", "--port", urlsplit(origin).port, status=2).stderr


def read_report(project, chromium):
    path = project.root / "report.html"
    for width in (1200, 375):
        with browsing(chromium, path.as_uri(), width) as page:
            page.goto(path.as_uri())
            assert sound(page).split("\n")[1] == "better is better than the seed on held-out episodes, and is promoted."
            assert page.locator("h2").all_inner_texts() == SECTIONS and EVIL in sound(page)
            assert page.locator("svg.chart").count() == 4 and page.locator(".cells .s4").count() == 20
            settings = page.locator("details pre").text_content()
    assert Config.model_validate(tomllib.loads(settings)).proposer.proposals == 2
    assert not re.search(f"{KEY}|sesame|<script|(src|href)=.(http|/)|ticket \\d", path.read_text())
