"""Budgets over a whole search, by the model server's own count."""

import pytest
from support.outcomes import api, has_line_with, heldout_report, latest_verdict, promoted_name
from support.project import ECHO, PERFECT, harness, proposing
from support.server import Fail, Say

PRICE = {"input": 100, "output": 100}
CUED = ECHO.replace("model(", "model('Think. ' + ")


def answer(asked):
    return asked.prompt.split()[-1] if asked.prompt.startswith("Think") else "red"


@pytest.fixture
def model(project, serve):
    server = serve(answer)
    project.write("harness/harness.py", ECHO)
    proposer = proposing(f"propose('p', {CUED!r} + f'# {{len(seen)}}')")
    project.configure(model=server.settings(price=PRICE), proposer=proposer, search={"cache": False})
    return server


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "cap"), [("--usd", 0.6), ("--tokens", 6000), ("--episodes", 250)])
def test_the_cap_holds_and_heldout_is_still_paid_for(project, model, flag, cap):
    done = project.run("search", flag, cap)
    tokens = model.input_tokens + model.output_tokens
    used = {"--usd": tokens * 100 / 1e6, "--tokens": tokens, "--episodes": len(model.asked)}[flag]
    assert 0.7 * cap < used <= cap
    assert f"metaharness search {flag} " in done.stderr and promoted_name(project)
    assert project.value("SELECT sum(input_tokens + output_tokens) FROM spend") == tokens


def test_the_proposer_is_paid_from_the_same_budget_and_cannot_take_it_all(project, model, serve):
    write = ("write", {"path": "proposals/p/harness.py", "content": CUED})
    proposer_model = serve(lambda asked: Say("I shall go on for ever. " * 40, [write]))
    project.configure(proposer={"kind": "agent", "command": None, "model": proposer_model.settings(price=PRICE)})
    project.run("search", "--usd", 4)
    assert sum(server.input_tokens + server.output_tokens for server in (model, proposer_model)) * 100 / 1e6 <= 4
    assert proposer_model.asked[-1].body["max_tokens"] < proposer_model.asked[0].body["max_tokens"]
    role, warning = proposer_model.asked[-1].turns[-1]
    assert role == "user" and "budget" in warning
    assert promoted_name(project) == "p"
    assert project.rows("SELECT role FROM spend") == [("heldout",), ("proposer",), ("search",)]


def test_an_episode_that_cannot_be_afforded_stays_pending(project, model):
    swallowing = harness("try: return [self.ctx.model('x' * 400).text for _ in range(3)][0]", "except BaseException: 0")
    project.write("harness/harness.py", swallowing)
    assert "--tokens 10000" in project.run("search", "--tokens", 5000).stderr
    assert project.value("SELECT status FROM candidates") == "pending"
    assert project.rows("SELECT DISTINCT status, answer FROM episodes") == [("ok", "red")]
    project.run("search", "--tokens", "1M", "--candidates", 0)
    assert project.json("show", "seed")["score"] == 0.25


@pytest.mark.slow
def test_an_expensive_newcomer_cannot_use_up_what_heldout_needs(project, model):
    expensive = CUED.replace("'Think. '", "'Think. ' * 60")
    project.configure(proposer=proposing(f"propose('p', {CUED!r} if len(seen) == 1 else {expensive!r})"))
    project.run("search", "--tokens", 5000)
    assert heldout_report(project).promoted == "c001"
    assert project.value("SELECT status FROM candidates WHERE id = 'c002'") == "pending"


@pytest.mark.slow
def test_time_stops_a_proposer_and_counts_only_while_running(project):
    project.configure(proposer=proposing(f"propose('p', {PERFECT!r}); import time; time.sleep(3600)"))
    done = project.run("search", "--time", "50s", timeout=120)
    assert "--time 1m40s" in done.stderr
    assert "time budget" in project.value("SELECT failure FROM iterations LIMIT 1")
    project.run("search", "--time", "10m", "--candidates", 1)
    assert promoted_name(project) == "p"


def test_budgets_that_cannot_work_are_refused_or_named(project, model):
    project.configure(model={"price": None})
    assert "price = { input" in project.run("search", "--usd", "$5", status=2).stderr
    assert not project.state.exists()
    assert has_line_with(project.run("search", "--episodes", 100, status=2).stderr, "episodes", 120)
    assert model.asked == []
    assert has_line_with(project.run("search", "--episodes", 130).stderr, "episodes budget", 1, "candidate")


def test_a_dollar_budget_that_nothing_draws_on_still_ends(project):
    project.configure(proposer=proposing("[propose(f'p{n}', '') for n in range(25)]"), budget={"usd": 5})
    assert "20 candidates" in project.run("search").stderr
    assert project.value("SELECT count(*) FROM candidates") == 21


def test_an_outage_is_never_scored(project, model):
    project.write("harness/harness.py", harness("try: return self.ctx.model('hi').text", "except Exception: return 0"))
    model.script = lambda asked: Fail(503)
    project.configure(model={"retries": 0})
    assert "503" in project.run("search", "--candidates", 0, status=1).stderr
    assert project.rows("SELECT DISTINCT status, score FROM episodes") == [("unavailable", None)]
    model.script = answer
    project.run("search", "--candidates", 0)
    assert project.json("show", "seed")["score"] == 0.25


@pytest.mark.slow
def test_making_hard_episodes_unavailable_gains_nothing(project, model):
    model.script = lambda asked: Fail(500) if asked.prompt == "fail" else "OK"
    project.write("harness/harness.py", harness("return 'red' if episode.input[-3:] in ('red', 'een') else 'blue'"))
    ducking = harness(
        "if episode.input.endswith(('amber', 'green')): self.ctx.model('fail')", "return episode.input.split()[-1]"
    )
    project.configure(model={"retries": 0}, search={"concurrency": 1}).submit("ducking", ducking)
    assert project.json("show", "ducking")["score"] == 1 and project.json("show", "best")["name"] == "seed"
    project.run("heldout", "ducking")
    assert project.value("SELECT verdict FROM promotions") == "inconclusive"


@pytest.mark.slow
def test_the_clock_stops_for_back_off_but_not_for_the_model(project, model):
    failed = set()

    def once(asked):
        first = asked.prompt not in failed
        failed.add(asked.prompt)
        return Fail(429, headers={"retry-after": "3"}) if first else "red"

    model.script = once
    project.configure(sandbox={"timeout": "2s"}).run("search", "--candidates", 0)
    assert project.rows("SELECT DISTINCT status FROM episodes") == [("ok",)]
    model.script, model.delay = answer, 0.7
    done = project.submit("slow", harness("return [self.ctx.model('hi').text for _ in range(4)][0]"), status=1)
    assert project.rows("SELECT DISTINCT status FROM episodes WHERE candidate = 'c001'") == [("timeout",)]
    assert " 2s" in done.stderr


def test_an_expensive_candidate_blocks_neither_the_cheap_ones_nor_a_resumed_heldout(project, model):
    expensive = CUED.replace("'Think. '", "'Think. ' * 300")
    project.configure(proposer=proposing(f"propose('a-expensive', {expensive!r}); propose('b-cheap', {CUED!r})"))
    for flags in (["--no-heldout"], ["--no-heldout"], []):
        done = project.run("search", "--tokens", 25_000, "--candidates", 2, *flags)
    assert has_line_with(done.stderr, "a-expensive", "pending", "tokens")
    assert promoted_name(project) == "b-cheap"


def test_submit_leaves_the_heldout_reserve_alone(project):
    project.configure(budget={"episodes": 120}).submit("better", PERFECT)
    assert has_line_with(project.submit("more", PERFECT + "#", status=1).stderr, "episodes", "held-out")
    project.run("heldout")
    assert promoted_name(project) == "better"


def test_learning_that_cannot_end_does_not_start(project, model):
    learner = ECHO + "    def learn(self, episode, answer, feedback): pass"
    project.write("harness/harness.py", learner)
    for _ in range(2):
        project.run("search", "--candidates", 0, "--episodes", 15)
    assert model.asked == []
    project.run("search", "--candidates", 0, "--episodes", 30)
    project.run("search", "--candidates", 0, "--episodes", 30)
    assert len(model.asked) == 30


@pytest.mark.slow
def test_a_proposer_that_repeats_itself_for_free_is_stopped(project):
    project.configure(proposer=proposing("[propose(f'p{n}', '') for n in range(15)]"))
    assert api(project).search(episodes=1000).stop_reason == "nothing_evaluated"
    assert project.value("SELECT count(*) FROM candidates WHERE iteration IS NOT NULL") == 21  # 7 batches


@pytest.mark.slow
def test_heldout_episodes_that_were_unavailable_complete_the_same_look(project, model):
    project.configure(model={"retries": 0}).submit("better", CUED)
    model.script = lambda asked: Fail(503) if asked.prompt.endswith(("green", "blue")) else answer(asked)
    project.run("heldout")
    assert latest_verdict(project) == ("inconclusive", "unavailable")
    model.script = answer
    project.run("heldout")
    assert project.rows("SELECT look, verdict FROM promotions") == [(1, "promoted")]
