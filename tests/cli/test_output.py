"""What a search prints: success reads as success, and the time left is believable or absent."""

import re

import pytest
from support.project import ECHO, PERFECT, proposing

from metaharness.core.events import Activity, CandidateEvaluated, Notice, Spending
from metaharness.core.records import Candidate, CandidateStatus, Totals
from metaharness.project import progress

TIME_LEFT = re.compile(r"about \S+ left")


def test_scoring_only_the_seed_reads_as_a_success(project):
    done = project.run("search", "--candidates", 0)
    said = done.stderr + done.stdout
    assert "c000" in done.stdout and "0.250" in done.stdout
    assert "metaharness show c000" in said and "metaharness search --candidates" in said
    assert not re.search(r"(?i)nothing is promoted|no more|used up|budget|error|fail", said)


def test_a_candidates_line_has_all_that_was_spent(project, serve):
    project.write("harness/harness.py", ECHO)
    said = project.configure(model=serve(lambda asked: "red").settings()).run("search", "--candidates", 0).stderr
    tokens = project.value("SELECT sum(input_tokens + output_tokens) FROM episodes")
    assert tokens > 0 and re.search(rf"c000 seed: score.* {tokens:,} tokens", said)


def test_a_winner_that_is_copied_over_the_seed_is_announced(project):
    project.submit("better", PERFECT)
    project.write("harness/harness.py", PERFECT)
    assert re.search("seed is now .*c001 better", project.run("search", "--candidates", 0).stderr)
    assert "seed is now" not in project.run("search", "--candidates", 0).stderr


def test_a_distant_limit_gives_no_time_left(project):
    project.configure(proposer=proposing(f"propose('p', {PERFECT!r})"))
    done = project.run("search", "--candidates", 1, "--time", "110h")
    assert "c001" in done.stderr and not TIME_LEFT.search(done.stderr + done.stdout)


@pytest.fixture
def show(monkeypatch, capsys):
    """Give events to a display that is not on a terminal, after a silence, and return the lines that it prints."""
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    display = progress.ProgressDisplay()

    def show(*events, after=0):
        now[0] += after
        for event in events:
            display(event)
        return capsys.readouterr().err.splitlines()

    return show


def spending(seconds_left):
    return Spending(usd=1.5, tokens=2000, seconds=60, seconds_left=seconds_left)


@pytest.mark.unit
def test_the_status_has_the_time_left_only_if_more_is_to_come(show):
    assert show(spending(600), Activity("c001 p", 3, 20)) == []
    (line,) = show(spending(600), after=20)
    assert all(fact in line for fact in ("3/20", "$1.50", "2,000", "about 10m00s left"))
    for seconds_left in (None, 0, 5):
        (line,) = show(spending(seconds_left), after=20)
        assert "3/20" in line and not TIME_LEFT.search(line)


@pytest.mark.unit
def test_a_line_that_may_be_the_last_has_no_time_left(show):
    candidate = Candidate(id="c001", name="p", tree="t", commit_sha="", origin="submit", parents=[], hypothesis="")
    status = CandidateStatus.model_construct(status="evaluated", reason="")
    totals = Totals.model_construct(score=0.5, tokens=10, failed=2, unavailable=0)
    result, notice = show(spending(110 * 3600), CandidateEvaluated(candidate, status, totals, 0.5), Notice("Stopped."))
    assert all(fact in result for fact in ("c001 p", "0.500", "2 failed", "$1.50"))
    assert not TIME_LEFT.search(result + notice)


@pytest.mark.unit
def test_an_interruption_is_reported_once(capsys):
    with pytest.raises(KeyboardInterrupt), progress.ProgressDisplay():
        progress.report_interruption()
        raise KeyboardInterrupt
    progress.report_interruption()
    assert len(capsys.readouterr().err.splitlines()) == 1
