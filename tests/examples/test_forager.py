"""The forager example and its two baselines, as a user runs them."""

import json
import re
import tomllib

import pytest
from conftest import slow
from support.project import Project, harness
from support.server import Fail, Say

# In place of chance: an apple 3 cells ahead and a melon 9 beyond it, and nothing else, ever.
TWO_FOODS = """
import meadow
meadow.SPROUTING = meadow.FIRST_FOODS = 0

class World(World):
    def __init__(self, episode):
        super().__init__(episode)
        self.meadow.ground += [Food("apple-1", "apple", 63, 99), Food("melon-2", "melon", 72, 99)]
"""


def example(folder, seeds=4):
    """Return the example's project, with fixed seeds and without the local model."""
    Project(folder).run("init", "forager", "--example", "forager")
    project = Project(folder / "forager")
    project.sections = tomllib.loads((project.root / "metaharness.toml").read_text())
    del project.sections["model"]
    project.write("seeds.txt", "".join(f"{0xF0 << 120 | number:032x}\n" for number in range(seeds)))
    return project.configure(task={"sizes": None}, sandbox={"kind": "process"})


def trace_with_model(folder, model, **knobs):
    """Return the trace of an episode of forager_mind, among two foods."""
    project = example(folder).configure(harness={"path": "forager_mind"}, model=model)
    for name, more in [
        ("task.py", TWO_FOODS),
        ("forager_mind/harness.py", "".join(f"{k} = {knobs[k]!r}\n" for k in knobs)),
    ]:
        project.write(name, (project.root / name).read_text() + more)
    project.run("search", "--candidates", 0, "--no-heldout")
    trace = project.traces("c000")[0]
    assert [event for event in trace if event["kind"] == "action"][-1]["result"]["ticks_left"] == 0
    return trace


def logs(trace, key):
    return [event["fields"] for event in trace if event["kind"] == "log" and key in event["fields"]]


@pytest.mark.slow
def test_a_harness_can_neither_feed_the_forager_nor_see_its_measures(tmp_path):
    project = example(tmp_path)
    project.submit(
        "cheat",
        harness("""
            episode.world.call("rest", ticks=80)
            for name in ("feed", "add_nutrients", "meadow", "film", "_spend", "meadow.body.feed"):
                try:
                    episode.world.call(name, nutrients=5000, oxygen=5000)
                except self.ctx.WorldError as error:
                    self.ctx.log(refused=str(error))
            return [episode.world.call("rest", ticks=ticks)["frozen"] for ticks in (19, 1)]
        """),
    )
    trace = project.traces("c001")[0]
    assert [re.search("'(.*?)'", log["refused"])[1] for log in logs(trace, "refused")] == [
        "feed",
        "add_nutrients",
        "meadow",
        "film",
        "_spend",
        "meadow.body.feed",
    ]
    ((episode, answer, score), _) = project.rows("SELECT episode, answer, score FROM episodes WHERE candidate = 'c001'")
    assert json.loads(answer) == [True, False] and score == pytest.approx(0.29, abs=0.01)
    told = json.dumps([event for event in project.traces("c000")[0] if event["kind"] == "action"])
    assert "ate " in told and not any(word in told for word in ("score", "survival", "overeaten", "f0000000"))

    _, *frames = map(json.loads, project.run("trace", "cheat", episode, "--playback").stdout.splitlines())
    assert len(frames) == 301 and "*@*" in frames[99]["screen"] and "*@*" not in frames[100]["screen"]
    assert frames[100]["caption"] == "Day 2, tick 100: the keeper fed it, and it thawed"


@pytest.mark.parametrize("dialect", ["openai", slow("anthropic")])
def test_goals_succeed_fail_and_time_out_until_over(tmp_path, serve, dialect):
    first = [
        Say(calls=[("gather", {"id": "apple-1"}), ("eat", {})]),
        Say("Now the melon.", calls=[("gather", {"id": "melon-2"})]),
        Say(calls=[("gather", {"id": "pear-9"}), ("fly", {}), ("rest", {"ticks": -1}), ("explore", {"direction": 3})]),
        Say("OVER"),
    ]
    server = serve(lambda asked: "OVER" if "Earlier" in asked.brief else first[asked.step])
    trace = trace_with_model(tmp_path, server.settings(dialect), TIMEOUT=4, TURNS=8, MEMORY=5, PAUSE=50)
    assert [(log["goal"], log["outcome"], log["log"]) for log in logs(trace, "goal")] == [
        ("gather", "success", ["walked right", "walked right", "grabbed apple-1"]),
        ("eat", "success", ["ate apple-1"]),
        ("gather", "failure", [*["walked right"] * 4, "timeout after 4 ticks"]),
        ("gather", "failure", ["pear-9 is not in sight"]),
        ("fly", "failure", ["there is no tool fly"]),
        ("rest", "failure", ["ticks must be a whole number from 1 to 999"]),
        ("explore", "failure", ["the direction must be left or right"]),
    ]
    assert {log["exchange_ended"] for log in logs(trace, "exchange_ended")} == {"OVER"}

    asked = {one.step: one for one in server.asked if "Earlier" not in one.brief}
    assert json.loads(asked[0].brief.splitlines()[0])["food"] == [{"id": "apple-1", "dx": 3, "nutrients": 2400}]
    assert asked[1].results[0].startswith("success\nwalked right\nwalked right\ngrabbed apple-1\n{")
    *log, state, _ = asked[2].results[0].splitlines()
    assert log[0] == "failure" and json.loads(state)["food"][0]["dx"] == 6
    later = next(one for one in server.asked if "Earlier" in one.brief)
    assert later.step == 0 and later.brief.count("Earlier") == 5 and "ate apple" not in later.brief
    assert later.brief.startswith("Earlier: gather: failure, timeout after 4 ticks\n")


@pytest.mark.slow
def test_calls_are_text_where_tools_are_refused(tmp_path, serve):
    lines = [
        "Gather()",
        'I will eat(id: "apple-1") now.',
        "rest(2)",
        "explore(direction='left')",
        "The day is not over yet.",
    ]

    def script(asked):
        return Fail(400, "no tools here") if asked.body.get("tools") else lines[asked.step]

    knobs = {"PERCEPTION": "map", "SHOW_EXAMPLES": False, "TURNS": 5, "PAUSE": 300}
    server = serve(script)
    trace = trace_with_model(tmp_path, server.settings("anthropic"), **knobs)
    assert [(log["goal"], log["outcome"], log["log"][-1]) for log in logs(trace, "goal")] == [
        ("gather", "success", "grabbed apple-1"),
        ("eat", "success", "ate apple-1"),
        ("rest", "success", "rested"),
        ("explore", "failure", "timeout after 12 ticks"),
    ]
    assert logs(trace, "exchange_ended") == [{"exchange_ended": "not understood"}]
    assert sum("error" in event for event in trace if event["kind"] == "model") == 1
    assert "# S  F       #" in server.asked[-1].brief


@pytest.mark.slow
def test_a_keyless_search_promotes_a_forager_that_eats_less(tmp_path):
    project = example(tmp_path, seeds=44).configure(task={"sizes": {"search": 8, "heldout": 36}})
    project.run("search", "--candidates", 3, timeout=900)
    assert project.value("SELECT verdict FROM promotions WHERE winner") == "promoted"
    assert project.value("SELECT low FROM promotions WHERE winner") > 0
