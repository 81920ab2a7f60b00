"""A provider or an engine that fails never changes a score."""

import os
import signal
import threading
import time

import pytest
from support.engine import Engine
from support.outcomes import has_line_with, promoted_name
from support.project import ECHO, PERFECT, eventually, harness, proposing
from support.server import KEY, SOON, Dice, Fail, Say

STREAMING = """
import json, os, urllib.request

def ask(prompt, timeout=None):
    body = json.dumps({"messages": [{"role": "user", "content": prompt}], "stream": True, "max_tokens": 8}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, timeout) as reply:
        events = [json.loads(line[6:]) for line in reply if line.startswith(b"data: {")]
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
"""


def swallowing(expression, top=STREAMING):
    return harness(f"try: return {expression}", "except BaseException: return 'wrong'", top=top)


def last_word(asked):
    return asked.prompt.split()[-1]


def scores(project):
    query = "SELECT candidate, split, episode, status, score, answer, input_tokens, output_tokens FROM episodes"
    return project.rows(f"{query} ORDER BY ALL", "--unseal"), project.rows("SELECT verdict, delta FROM promotions")


@pytest.mark.slow
@pytest.mark.long
def test_with_30_percent_of_calls_failing_the_scores_are_the_same(project, serve):
    dice, failed = Dice(), []
    faults = [Fail(status, headers=SOON) for status in (429, 500, 502, 503, 529)] + [Fail(0), Fail(0, stall=60)]

    def flaky(asked):
        chance = dice.roll(asked)
        if chance.random() >= 0.3:
            return last_word(asked)
        failed.append(chance.choice(faults + [Say(last_word(asked), broken=True)] * 2 * ("stream" in asked.body)))
        return failed[-1]

    server = serve(last_word)
    both = swallowing("ask('Again: ' + self.ctx.model(episode.input, max_tokens=8).text)")
    project.write("harness/harness.py", swallowing("self.ctx.model(episode.input + ' red', max_tokens=8).text"))
    project.configure(model=server.settings(timeout="2s"), proposer=proposing(f"propose('p', {both!r})"))
    project.run("search", "--candidates", 1)
    calm, calls = scores(project), len(server.asked)
    project.state.rename(project.root / "calm")
    server.script = flaky
    # The notice names only the first fault, and any of them may come first.
    assert has_line_with(project.run("search", "--candidates", 1).stderr, "scripted", "again")
    assert scores(project) == calm and calm[1] == [("promoted", 0.75)]
    assert len(failed) > 0.3 * calls
    assert all(fault in failed for fault in faults)
    assert any(isinstance(fault, Say) for fault in failed)


def test_calls_slow_down_to_a_rate_limit(project, serve):
    refused = []

    def limited(asked):
        refused.append(server.running >= 4)
        return Fail(429, headers=SOON) if refused[-1] else last_word(asked)

    server = serve(limited, delay=0.05)
    project.write("harness/harness.py", ECHO)
    project.configure(model=server.settings(), search={"concurrency": 32, "trials": 8}).run("search", "--candidates", 0)
    assert project.rows("SELECT count(*), avg(score) FROM episodes") == [(160, 1)]
    assert sum(refused) < 80


@pytest.mark.slow
def test_a_stall_is_cut_off_at_the_episodes_limit_and_tried_again(project, serve):
    def stalls_once(asked):
        first = [other.prompt for other in server.asked].count(asked.prompt) == 1
        return Fail(0, stall=120) if first and asked.prompt.endswith("blue") else last_word(asked)

    server = serve(stalls_once)
    project.write("harness/harness.py", swallowing("self.ctx.model(episode.input).text"))
    project.configure(model=server.settings(), sandbox={"timeout": "2s"}).run("search", "--candidates", 0, timeout=100)
    assert project.rows("SELECT DISTINCT status, score FROM episodes") == [("ok", 1)]


@pytest.mark.slow
def test_a_request_that_takes_too_long_is_a_timeout_and_spends_no_more(project, serve):
    server = serve(lambda asked: Fail(0, stall=1500) if asked.prompt == "essay" else "OK")
    project.write("harness/harness.py", swallowing("[self.ctx.model('essay', max_tokens=9000) for _ in range(50)]"))
    project.configure(model=server.settings(), sandbox={"timeout": "1s"})
    assert has_line_with(project.run("search", "--candidates", 0, status=2, timeout=100).stderr, "seed", " 1s")
    assert project.rows("SELECT status, count(*) FROM episodes GROUP BY ALL") == [("timeout", 5)]
    assert sum(asked.prompt == "essay" for asked in server.asked) == 3 * 5


@pytest.mark.slow
def test_a_program_that_gives_up_during_back_off_is_not_scored_for_it(project, serve):
    def busy_once(asked):
        first = [other.prompt for other in server.asked].count(asked.prompt) == 1
        return Fail(429, headers={"retry-after": "3"}) if first and asked.prompt.endswith("blue") else last_word(asked)

    server = serve(busy_once)
    project.write(
        "harness/harness.py", swallowing("ask(episode.input, timeout=2 if 'blue' in episode.input else None)")
    )
    project.configure(model=server.settings()).run("search", "--candidates", 0)
    assert project.rows("SELECT DISTINCT status, score FROM episodes") == [("ok", 1)]
    assert sum(asked.prompt.endswith("blue") for asked in server.asked) == 2 * 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure", "fact"),
    [
        (Fail(401, f"{KEY} is revoked"), "TEST_KEY"),
        (Fail(400, "API key not valid. Please pass a valid API key."), "TEST_KEY"),
        (Fail(400, "This organization has been disabled (request 7f3a)."), "account"),
        (Fail(429, error={"code": "insufficient_quota"}), "funds"),
        (Fail(429, headers={"retry-after": "7200"}), "2h00m"),
        (Fail(529, headers=SOON), "529"),
    ],
    ids=["revoked", "400", "disabled", "empty", "long wait", "lasting"],
)
def test_what_lasts_stops_the_search_with_one_message_and_resumes(project, serve, failure, fact):
    server = serve(lambda asked: failure if len(server.asked) > 15 else last_word(asked))
    project.write("harness/harness.py", swallowing("[self.ctx.model(episode.input).text for _ in '12'][0]"))
    said = project.configure(model=server.settings()).run("search", "--candidates", 0, status=1).stderr
    _progress, error = said.split("error: ")
    assert fact in error and "same command" in error and KEY not in said
    assert project.rows("FROM episodes WHERE score = 0") == []
    answered = project.value("SELECT count(*) FROM events WHERE data->>'reply' IS NOT NULL")
    server.script, before = last_word, len(server.asked)
    project.run("search", "--candidates", 0)
    assert project.rows("SELECT count(*), avg(score) FROM episodes") == [(20, 1)]
    assert len(server.asked) - before <= 40 - answered


@pytest.mark.slow
def test_one_candidates_requests_cannot_stop_the_search(project, serve):
    replies = {
        "long": Fail(400, "prompt is too long: 300000 tokens"),
        "large": Fail(429, "Request too large for the model on tokens per min"),
        "odd": Fail(400, "no such field"),
        "flagged": Fail(403, "flagged by moderation"),
        "crash": Fail(500, headers=SOON),
    }
    server = serve(lambda asked: replies.get(asked.prompt, "OK"))
    sources = {name: harness(f"return self.ctx.model({name!r}).text") for name in replies}
    sources |= {"build": harness("return 1", init="ctx.model('crash')"), "sound": PERFECT}
    proposer = proposing(f"[propose(*pair) for pair in {sources!r}.items()]")
    project.configure(model=server.settings(retries=1), proposer=proposer).run("search", "--candidates", 7)
    assert dict(project.rows("SELECT name, status FROM candidates WHERE iteration = 1")) == {
        **dict.fromkeys(["long", "large", "odd"], "invalid"),
        **dict.fromkeys(["flagged", "crash", "build"], "pending"),
        "sound": "evaluated",
    }
    assert promoted_name(project) == "sound"


def test_an_agent_goes_on_from_its_last_turn_after_an_outage(project, serve):
    steps = [
        [("run", {"command": "date +%N > notes/time"})],
        [("write", {"path": "proposals/p/harness.py", "content": PERFECT})],
        [],
    ]
    proposer_model = serve(
        lambda asked: Fail(503, headers=SOON) if len(proposer_model.asked) > 1 else Say("", steps[asked.step])
    )
    project.configure(proposer={"kind": "agent", "model": proposer_model.settings(price={"input": 1, "output": 1})})
    said = project.run("search", "--candidates", 1, "--usd", 5, status=1).stderr
    assert has_line_with(said, "proposer", 503) and has_line_with(said, "same command", "iteration")
    assert project.rows("FROM iterations") == []
    proposer_model.script, proposer_model.asked = lambda asked: Say("Next.", steps[asked.step]), []
    project.run("search", "--candidates", 1, "--usd", 5)
    assert promoted_name(project) == "p"
    assert [asked.step for asked in proposer_model.asked] == [1, 2]
    assert (project.state / "proposer/notes/time").exists()
    assert (project.state / "proposer/transcripts/001.stopped-1.jsonl").exists()


def test_a_conversation_that_is_forbidden_costs_its_iteration_only(project, serve):
    write = ("write", {"path": "proposals/p/harness.py", "content": PERFECT})
    replies = [Say("", [write]), Fail(403, "flagged by moderation")]
    proposer_model = serve(lambda asked: replies[asked.step])
    project.configure(proposer={"kind": "agent", "model": proposer_model.settings()})
    project.run("search", "--candidates", 1)
    assert promoted_name(project) == "p"


def test_a_proposer_whose_time_went_on_back_off_has_a_second_try(project, serve):
    replies = [Say("", [("write", {"path": "proposals/p/harness.py", "content": PERFECT})]), "Done."]
    proposer_model = serve(
        lambda asked: replies[asked.step] if len(proposer_model.asked) > 1 else Fail(429, headers={"retry-after": "60"})
    )
    project.configure(proposer={"kind": "agent", "model": proposer_model.settings(), "timeout": "3s"})
    project.run("search", "--candidates", 1, "--no-heldout")
    assert project.rows("SELECT number, proposals FROM iterations") == [(1, 1)]


def test_a_train_episode_that_an_outage_cut_short_is_learned_once(project, serve):
    server = serve(lambda asked: Fail(500) if len(server.asked) == 3 else "OK")
    learn = "\n    def learn(self, episode, *_):\n        self.n += 1\n        self.ctx.model(episode.input)\n"
    project.write("harness/harness.py", harness("return self.n - len(self.ctx.train)", init="self.n = 0") + learn)
    project.configure(model=server.settings(retries=0)).run("search", "--candidates", 0)
    assert project.rows("SELECT DISTINCT answer FROM episodes WHERE split = 'search'") == [("0",)]
    assert len(server.asked) == project.value("SELECT count(*) + 1 FROM episodes WHERE split = 'train'")


# The first run stops the processes itself, so the freeze always falls inside an episode. The supervisor is stopped
# before its worker and continued after it: one that sees its worker stopped ends the sandbox for that other reason.
FREEZING = """
import os, pathlib, signal, time
from _metaharness_guest.leftovers import state_and_parent

def freeze_once(record, frozen):
    if os.path.exists(record):
        return
    worker = os.getppid()
    supervisor = state_and_parent(worker)[1]
    pids = [state_and_parent(supervisor)[1]] if frozen == "host" else [supervisor, worker]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
        while state_and_parent(pid)[0] != "T":
            time.sleep(0.01)
    pathlib.Path(record + ".new").write_text(" ".join(map(str, pids)))
    os.rename(record + ".new", record)
    time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize("frozen", ["host", "sandbox", "for good"])
def test_standing_still_is_no_timeout(project, tmp_path, frozen):
    record = tmp_path / "stopped"
    project.write("harness/harness.py", harness(f"freeze_once({str(record)!r}, {frozen!r})", "return 1", top=FREEZING))
    project.configure(sandbox={"timeout": "2s"}, search={"concurrency": 1}, task={"sizes": {"search": 5, "heldout": 2}})
    with project.start("search", "--candidates", 0) as search:
        try:
            assert eventually(record.exists)
            if frozen != "for good":
                time.sleep(2.2)  # just past the episode's limit
                for pid in reversed(record.read_text().split()):
                    os.kill(int(pid), signal.SIGCONT)
            assert search.wait(60) == 0
        finally:
            search.kill()
    assert project.rows("SELECT status, count(*) FROM episodes GROUP BY ALL") == [("ok", 5)]
    reasons = str(project.rows("SELECT data FROM events WHERE data LIKE '%run_again_alone_because%'"))
    assert "not running" in reasons or "answering" in reasons


def test_a_paid_proposer_whose_proposals_never_run_does_not_drain_the_budget(project, serve):
    def broken(asked):
        write = ("write", {"path": "proposals/p/harness.py", "content": f"def {len(proposer_model.asked)}"})
        return Say("Done.") if asked.step else Say("", [write])

    proposer_model = serve(broken)
    project.configure(proposer={"kind": "agent", "model": proposer_model.settings()})
    assert "metaharness list" in project.run("search", "--candidates", 100, status=1).stderr
    assert project.value("SELECT count(*) FROM iterations") == 5
    assert len(proposer_model.asked) == 10


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [2, None])
def test_a_docker_engine_that_dies(project, serve, image, monkeypatch, seconds):
    engine = Engine()

    def fatal(asked):
        if len(server.asked) == 7:
            engine.die()
            if seconds:
                threading.Timer(seconds, lambda: setattr(engine, "up", True)).start()
            time.sleep(0.2)
        return last_word(asked)

    server = serve(fatal)
    monkeypatch.setenv("DOCKER_HOST", engine.address)
    project.write("harness/harness.py", swallowing("self.ctx.model(episode.input).text"))
    project.configure(model=server.settings(), sandbox={"kind": "docker", "image": image}, search={"concurrency": 2})
    if seconds is None:
        assert "Docker engine" in project.run("search", "--candidates", 0, status=1).stderr
        engine.up = True
    project.run("search", "--candidates", 0)
    engine.close()
    assert project.rows("SELECT count(*), avg(score) FROM episodes") == [(20, 1)]


def test_no_key_reaches_the_archive_or_a_message(project, serve):
    server = serve(lambda asked: Fail(400, f"bad: {KEY}") if "green" in asked.prompt else f"You sent {asked.key}")
    project.write(
        "harness/harness.py", harness("print(ask('hi'))", "return self.ctx.model(episode.input).text", top=STREAMING)
    )
    project.write("old.jsonl", f'{{"role": "user", "content": "export KEY={KEY}"}}')
    project.configure(model=server.settings())
    runs = [project.run("search", "--candidates", 0), project.run("import", "old.jsonl")]
    assert "You sent [key]" in project.value("SELECT max(answer) FROM episodes")
    runs += [project.submit("leaky", f"# {KEY}\n{PERFECT}", status=2)]
    address = server.settings()["base_url"].replace("//", f"//me:{KEY}x@").replace(str(server.server_port), "1")
    address += f"?api-key={KEY}y"
    runs += [project.configure(model={"base_url": address, "retries": 0}).run("search", "--candidates", 0, status=1)]
    runs += [project.configure(model={"api_key_env": "gsk_" + "a1B2" * 8}).run("search", "--candidates", 0, status=2)]
    assert has_line_with(runs[2].stderr, "harness.py", "key") and "a1B2" not in runs[4].stderr
    assert not any(KEY in run.stdout + run.stderr for run in runs)
    assert not [path for path in project.state.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
