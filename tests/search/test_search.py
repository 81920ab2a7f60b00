"""The main job through the command line, and what the readers say of it."""

import json
import re
import signal
import time

import duckdb
import pytest
from support.outcomes import has_line_with, heldout_report, promoted_name
from support.processes import on_a_terminal
from support.project import ALWAYS_RED, ECHO, PERFECT, Project, harness, proposing, tickets

from metaharness.core import amounts

VIEWS = {
    "candidates": "id, name, commit_sha, parents, status, hypothesis",
    "episodes": "study, candidate, dataset, split, episode, group_id, trial, status, score, answer, "
    "input_tokens, output_tokens, usd, seconds",
    "events": "candidate, split, episode, trial, seq, kind, data",
    "metrics": "candidate, split, episode, trial, name, value",
    "spend": "role, model, input_tokens, output_tokens, usd",
    "promotions": "candidate, incumbent, verdict, delta, low, high, p, n, look, alpha, basis",
    "findings": "candidate, kind, detail",
}
ANOTHER = proposing(f"propose('again', {PERFECT!r} + f'# {{len(seen)}}')")


@pytest.mark.parametrize("sandbox", ["docker", "bubblewrap", "process"], indirect=True)
def test_search_archive_heldout_promote(project, sandbox, serve, tmp_path):
    model = serve(lambda asked: asked.prompt.split()[-1] if asked.prompt.startswith("Think") else "red")
    project.write("harness/harness.py", ECHO)
    proposer = proposing(
        """
        trace = [json.loads(line) for line in next(pathlib.Path("archive/candidates/c000/traces").iterdir()).open()]
        assert [event["kind"] for event in trace] == ["input", "model", "answer", "grade"]
        assert trace[0]["input"].endswith(trace[-1]["target"]) and "ctx.model" in open("BRIEF.md").read()
        source = open("archive/candidates/c000/source/harness.py").read()
        folder = propose("think", "import words\\n" + source.replace("model(", "model(words.CUE + "),
                         'parents = ["seed"]\\nhypothesis = "<b>It</b> needs a cue."')
        (folder / "words.py").write_text("CUE = 'Think: '")
        """
    )
    project.configure(sandbox=sandbox, proposer=proposer, model=model.settings(price={"input": 1, "output": 5}))
    done = project.run("search", "--candidates", 1)
    assert re.search(r"Promoted.*think.*c001.*1\.000.*0\.250.*c000", done.stdout)
    assert has_line_with(done.stderr, "c001", "think", "1.000", "$") and "\x1b" not in done.stderr

    assert project.git("rev-parse", "promoted") == project.git("rev-parse", "candidate/c001")
    assert project.git("rev-parse", "candidate/c001^") == project.git("rev-parse", "candidate/c000")
    assert project.git("ls-tree", "--name-only", "promoted").split() == ["harness.py", "words.py"]
    project.git("fsck", "--strict")
    with duckdb.connect(project.state / "archive.duckdb", read_only=True) as database:
        found = {view: database.execute(f"SELECT {columns} FROM {view}").fetchall() for view, columns in VIEWS.items()}
        assert "v1.0.0" in str(database.execute("SELECT tags FROM duckdb_databases()").fetchall()), "for old clients"
    assert [row[:3] for row in found["promotions"]] == [("c001", "c000", "promoted")]
    assert (len(found["episodes"]), len(found["events"])) == (40, 160)
    assert sum(row[4] for row in found["spend"]) == pytest.approx((model.input_tokens + 5 * model.output_tokens) / 1e6)

    project.run("export", "promoted", tmp_path / "out")
    assert (tmp_path / "out/words.py").read_text() == "CUE = 'Think: '"
    assert has_line_with(project.run("report").stdout.lower(), "sandbox", sandbox["kind"])
    assert heldout_report(project).study.sandbox == sandbox["kind"]

    calls = len(model.asked)
    project.run("search", "--candidates", 1, fresh=True)
    assert len(model.asked) == calls and project.value("SELECT max(look) FROM promotions") == 1


@pytest.mark.slow
def test_readers(project):
    project.submit("better", PERFECT, "-m", "<script>[bold]\x1b[2J read the text")
    project.submit("same", ALWAYS_RED)
    project.run("heldout")
    assert [(row["id"], row["status"], row["score"]) for row in project.json("list")] == [
        ("c000", "evaluated", 0.25),
        ("c001", "evaluated", 1),
        ("c002", "duplicate", None),
    ]
    assert [row["name"] for row in project.json("frontier")] == ["better"]
    shown = project.json("show", "best")
    assert (shown["parents"], shown["heldout"][0]["verdict"]) == (["c000"], "promoted")
    episode = shown["results"][0]["episode"]
    assert [event["kind"] for event in project.json("trace", "better", episode[:8])] == ["input", "answer", "grade"]
    assert "target: " in project.run("trace", "c001", episode).stdout
    assert "+        return episode.input" in project.json("diff", "seed", "promoted")["files"][0]["patch"]
    assert "-        return 'red'" in project.run("diff", "seed", "promoted", cwd=project.root / "harness").stdout
    for command in (["list"], ["show", "better"], ["sql", "FROM candidates"]):
        assert "<script>[bold]\\x1b[2J" in project.run(*command).stdout
    assert project.run("sql", "SELECT id, parents FROM candidates LIMIT 1", "--format", "csv").stdout == (
        "id,parents\nc000,[]\n"
    )
    assert project.json("sql", "SELECT 1.5 AS a, 'nan'::DOUBLE AS a, '[1]'::JSON AS b") == [
        {"a": 1.5, "a_1": None, "b": [1]}
    ]
    for name in ("r.html", "r.md", "r.json"):
        project.run("report", "--output", name)
        text = (project.root / name).read_text()
        assert has_line_with(text, "Promoted", "better") and "by hand" in text
        assert name == "r.json" or "<script>" not in text
    assert json.loads(text)["looks"][0]["finalists"][0]["delta"] == 0.75


@pytest.mark.slow
def test_bad_proposals_are_archived_with_reasons_that_the_proposer_sees(project):
    proposer = proposing(
        f"""
        if len(seen) > 1:
            reasons = [json.load(open(f"archive/candidates/{{name}}/scores.json"))["reason"] for name in seen[1:]]
            assert all(reasons) and open("notes/memo").read() == "kept" and "SyntaxError" in open("BRIEF.md").read()
            propose("z-good", {PERFECT!r})
        else:
            open("notes/memo", "w").write("kept")
            propose("a-syntax", "def (")
            propose("b-no-class", "x = 1")
            propose("c-crash", {harness("return 1 / 0")!r})
            propose("d-same", {ALWAYS_RED!r}, 'hypothesis = "only the words are new"')
            os.symlink("/etc/passwd", propose("e-link", {PERFECT!r}) / "link")
            (propose("f-git", {PERFECT!r}) / ".git").mkdir()
            open("proposals/f-git/.git/config", "w").close()
            os.mkdir("proposals/g-empty")
            propose("h-manifest", {PERFECT!r}, "parents = [")
            (propose("i-huge", {PERFECT!r}) / "blob").write_bytes(bytes(21 << 20))
            propose("j-exit", "import sys; sys.exit(0)")
        """
    )
    project.configure(proposer=proposer).run("search", "--candidates", 11)
    rows = project.rows("SELECT status, reason FROM candidates WHERE id != 'c000' ORDER BY id")
    assert [status for status, _ in rows] == ["invalid"] * 3 + ["duplicate"] + ["invalid"] * 6 + ["evaluated"]
    facts = ["SyntaxError", "Harness", "ZeroDivision", "c000", "link", ".git", "harness.py", "TOML", "20 MB"]
    for (_, reason), fact in zip(rows, [*facts, "SystemExit", ""], strict=True):
        assert fact in reason
    counts = project.rows("SELECT candidate, count(*) FROM episodes GROUP BY 1 ORDER BY 1")
    assert counts == [("c000", 20), ("c003", 5), ("c011", 20)]
    project.git("fsck", "--strict")


def test_proposals_beyond_the_budget_wait_for_a_larger_one(project):
    project.configure(proposer=proposing(f"for n in range(3): propose(f'p{{n}}', {PERFECT!r} + f'# {{n}}')"))
    project.run("search", "--candidates", 2, "--no-heldout")
    assert project.rows("SELECT name FROM candidates") == [("seed",), ("p0",), ("p1",)]
    project.run("search", "--candidates", 3, "--no-heldout")
    assert project.rows("SELECT name, iteration FROM candidates")[-1] == ("p2", 1)
    assert project.rows("FROM promotions") == []


def test_a_failing_proposer_stops_the_search(project):
    done = project.configure(proposer=proposing("sys.exit('out of ideas')")).run("search", status=1)
    assert "out of ideas" in done.stderr
    assert project.value("SELECT count(*) FROM iterations") == 3


def test_a_proposers_own_files_come_along(project):
    project.write(
        "tools/propose.sh", "cp -r archive/candidates/c000/source proposals/p; echo >> proposals/p/harness.py"
    )
    project.configure(proposer={"kind": "command", "command": ["sh", "tools/propose.sh"]})
    project.run("search", "--candidates", 1)
    assert [row["score"] for row in project.json("list")] == [0.25, 0.25]
    refusal = project.configure(proposer={"files": ["tickets.csv"]}).run("search", status=2).stderr
    assert "tickets.csv: " in refusal and has_line_with(refusal, "`files`", "[proposer]")
    project.configure(proposer={"command": ["no-such-program"], "files": ["tools"]})
    assert "no-such-program" in project.run("search", status=2).stderr


@pytest.mark.slow
def test_workspace_and_submit_by_hand(project):
    project.run("workspace", "desk")
    assert (project.root / "desk/archive/candidates/c000/source/harness.py").read_text() == ALWAYS_RED
    assert project.value("SELECT count(*) FROM episodes") == 0
    project.write("desk/proposals/mine/harness.py", PERFECT)
    project.write("desk/proposals/mine/proposal.toml", 'parents = ["c000"]\nhypothesis = "Read it."')
    assert "1.000" in project.run("submit", "proposals/mine", "--name", "mine", cwd=project.root / "desk").stdout
    project.submit("merge", PERFECT + "#", "--parent", "mine", "--parent", "seed")
    assert project.git("log", "-1", "--format=%P", "candidate/c002").split() == [
        project.git("rev-parse", f"candidate/{name}") for name in ("c001", "c000")
    ]
    assert "ZeroDivisionError" in project.submit("broken", harness("1 / 0"), status=1).stderr
    project.run("workspace", "desk")
    assert len(list((project.root / "desk/archive/candidates/c001/traces").iterdir())) == 20
    assert "Read it." in (project.root / "desk/BRIEF.md").read_text()
    assert (project.root / "desk/proposals/mine/harness.py").exists()


@pytest.mark.slow
def test_each_look_is_stricter_and_the_winner_becomes_the_incumbent(project):
    project.submit("better", PERFECT)
    project.submit("worse", harness("return 'blue'"))
    for names in (["better"], [], ["better"], ["worse", "seed"], ["seed", "worse"]):
        project.run("heldout", *names)
    assert project.rows("SELECT look, candidate, incumbent, verdict, alpha FROM promotions") == [
        (1, "c001", "c000", "promoted", 0.025),
        (2, "c002", "c001", "rejected", pytest.approx(0.05 / 6 / 2)),
        (2, "c000", "c001", "rejected", pytest.approx(0.05 / 6 / 2)),
    ]
    assert project.json("show", "promoted")["name"] == "better"


def test_a_harness_that_memorised_the_search_split_is_not_promoted(project):
    template = harness("return KNOWN.get(episode.input, 'red')", top="KNOWN = %r")
    proposer = proposing(
        f"""
        traces = [list(map(json.loads, p.open())) for p in pathlib.Path("archive/candidates/c000/traces").iterdir()]
        propose("parrot", {template!r} % {{trace[0]["input"]: trace[-1]["target"] for trace in traces}})
        """
    )
    done = project.configure(proposer=proposer).run("search", "--candidates", 1)
    assert has_line_with(done.stdout, "parrot", "c001", "1.000")
    assert promoted_name(project) is None
    project.run("export", "promoted", "out", status=2)


def test_scores_of_different_studies_are_not_mixed(project):
    project.submit("better", PERFECT)
    done = project.configure(sandbox={"timeout": "9s"}).run("search", "--candidates", 0)
    assert "limits" in done.stderr and "metaharness reevaluate c001" in done.stderr
    assert project.rows("SELECT name FROM candidates") == [("seed",)]
    assert project.rows("SELECT count(*), count(DISTINCT study) FROM all_episodes") == [(60, 2)]
    project.run("export", "better", "kept")
    assert (project.root / "kept/harness.py").read_text() == PERFECT


def test_added_search_episodes_are_run_and_the_others_kept(project):
    rows = tickets()
    files = {"search": "s.csv", "heldout": "h.csv"}
    project.write_rows("s.csv", rows[:8])
    project.write_rows("h.csv", rows[40:])
    project.configure(task={"data": None, "sizes": None} | files).submit("better", PERFECT)
    project.write_rows("s.csv", rows[11:1:-1])
    project.run("search", "--candidates", 0, "--no-heldout")
    assert project.rows("SELECT count(*) FROM episodes GROUP BY candidate") == [(10,), (10,)]
    assert len((project.state / "search/results.jsonl").read_text().splitlines()) == 24


def test_an_edited_seed_becomes_the_seed(project):
    project.run("search", "--candidates", 0)
    project.write("harness/harness.py", PERFECT)
    project.run("search", "--candidates", 0)
    assert project.rows("SELECT id, name FROM candidates") == [("c000", "seed-c000"), ("c001", "seed")]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_search_resumes_and_can_be_read_meanwhile(project, serve, stop):
    model = serve(lambda asked: "red", delay=0.05)
    project.write(
        "harness/harness.py",
        harness(
            "time.sleep(3600 * os.path.exists(f'{WAIT}' + episode.input[-3:]))",
            "return self.ctx.model(episode.input).text",
            top=f"import os, time\nWAIT = {str(project.root / 'wait-')!r}",
        ),
    )
    wait = project.write("wait-red", "")
    project.configure(model=model.settings(), proposer=ANOTHER, budget={"candidates": 2})
    with project.start("search") as search:
        try:
            deadline = time.monotonic() + 60
            while project.value("SELECT count(*) FROM events WHERE kind = 'grade'") < 3:
                assert time.monotonic() < deadline and search.poll() is None
            assert f"process {search.pid}" in project.run("search", status=2).stderr
            search.send_signal(stop)
            _, errors = search.communicate(timeout=30)
        finally:
            search.kill()
    assert stop == signal.SIGKILL or (search.returncode == 130 and "same command" in errors)
    wait.unlink()
    with (project.state / "search/results.jsonl").open("a") as journal:
        journal.write('{"study": "torn')
    project.run("search")
    assert len(model.asked) == 20 + 40
    assert project.rows("SELECT count(*) FROM episodes GROUP BY candidate") == [(20,)] * 3
    assert project.value("SELECT count(*) FROM promotions WHERE winner") == 1


def test_an_open_notebook_does_not_stall_a_search(project):
    project.run("search", "--candidates", 0)
    with duckdb.connect(project.state / "archive.duckdb") as notebook:
        project.submit("better", PERFECT)
        assert notebook.execute("SELECT count(*) FROM candidates").fetchone() == (1,)
        assert project.value("SELECT count(*) FROM candidates") == 2


def test_scoring_only_the_seed_succeeds_and_prints_nothing_like_a_failure(project):
    done = project.run("search", "--candidates", 0, status=0)
    assert has_line_with(done.stdout, "c000", "0.250") and "metaharness search --candidates" in done.stderr
    like_a_failure = r"(?i)\b(error|fail\w*|problem|stopped|cannot|budget|limit|used up|nothing is promoted|left)\b"
    assert re.findall(like_a_failure, done.stdout + done.stderr) == []


def test_a_terminal_gets_live_progress(project):
    """A time limit says nothing of how long the seed will take. It does say how long the loop that follows will."""
    source = harness("time.sleep(0.6)", "return 'blue' if BLUE else 'red'", top="import time\nBLUE = False")
    project.write("harness/harness.py", source)
    screen = on_a_terminal(project, "search", "--time", "10m", "--no-heldout").decode()
    assert all(part in screen for part in ("\x1b[2K", "/20, score 0.", "$0.00"))

    time_left = re.compile(r"about (\S+) left")
    during_the_seed, _, afterwards = screen.partition("c000 seed: score")
    assert not time_left.search(during_the_seed)
    estimates = [amounts.seconds(shown) for shown in time_left.findall(afterwards)]
    assert estimates and all(6 * 60 < seconds <= 10 * 60 for seconds in estimates)
    assert not time_left.search(afterwards.rpartition("\x1b[2K")[2]), "none stays on the screen"


def test_a_narrow_terminal_crops_nothing(project):
    project.submit("tuned-1", PERFECT)
    (row,) = [line for line in on_a_terminal(project, "heldout").splitlines() if line.startswith(b"c001")]
    low, high = project.rows("SELECT low, high FROM promotions")[0]
    assert row.decode().split() == f"c001 tuned-1 1.000 1.000 +0.750 {low:+.3f} to {high:+.3f} 0 promoted".split()
    assert b"commit_sha  " + project.git("rev-parse", "promoted").encode() in on_a_terminal(
        project, "sql", "FROM candidates"
    )


def test_odd_paths_and_a_closed_pipe(project):
    project = Project(project.root.rename(project.root.with_name("why? [$HOME] a\\b")))
    with project.start("search", "--candidates", 0) as search:
        search.stderr.close()
        assert has_line_with(search.stdout.read(), "c000", "0.250")
    assert search.returncode == 0 and (project.state / "archive.duckdb").exists()
    assert project.json("sql", "-- all\nSELECT count(*) AS n FROM events") == [{"n": 60}]
