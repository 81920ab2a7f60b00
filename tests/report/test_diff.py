"""`diff`, `list --tree` and `show`: what changed in behaviour."""

import pytest
from support.project import harness

from metaharness.core.amounts import show_change
from metaharness.report.behaviour import aligned
from metaharness.report.conversation import Turn, turns
from metaharness.report.lineage import as_tree


@pytest.mark.slow
def test_behaviour_lineage_and_outcome(project, serve):
    server = serve(lambda asked: "blue" if asked.prompt.startswith("Think") else "red", strict=False)
    ask = "self.ctx.model('Warm up')", "return self.ctx.model({} + episode.input).text"
    project.write("harness/harness.py", harness(ask[0], ask[1].format("''")))
    project.configure(model=server.settings())
    project.submit("thinker", harness("print('noise')", ask[0], ask[1].format("'Think hard. '")), "-m", "It helps.")
    project.submit("reader", harness("return episode.input.split()[-1]"), "--parent", "thinker")

    found = project.json("diff", "seed", "thinker")["behaviour"]
    assert [[row["input"].split()[-1] for row in found[word]] for word in ("fixed", "broken")] == [
        ["blue"] * 5,
        ["red"] * 5,
    ]
    assert found["score"]["low"] < found["score"]["delta"] == 0 < found["score"]["high"]
    tokens = project.rows(
        "SELECT avg(input_tokens + output_tokens) FROM episodes GROUP BY candidate ORDER BY candidate"
    )
    assert found["tokens"]["delta"] == pytest.approx(tokens[1][0] - tokens[0][0]) and found["tokens"]["low"] > 0
    short, full = (project.run("diff", "thinker", "reader", *flags).stdout for flags in (["--stat"], []))
    assert "Better than c001 on 20 search runs: +0.750" in short and "harness.py  +1 -3" in short and "@@" not in short
    assert "15 episodes fixed" in full and "@@" in full and "only held-out is free of that" in full

    episode = found["broken"][0]["episode"]
    shown = project.run("diff", "seed", "thinker", "--episode", episode[:6]).stdout
    before, after = shown.split("They part at step 3:")
    assert "Warm up" in before and "\n+  Think hard. ticket" in after and "\n-  red\n+  blue" in after
    assert project.json("diff", "seed", "seed", "--episode", episode)["traces"]["step"] is None
    assert "no episodes whose id" in project.run("diff", "seed", "thinker", "--episode", "zz", status=2).stderr

    tree = project.run("list", "--tree").stdout.splitlines()
    assert [line.split("  ev")[0].split("  fr")[0].rstrip() for line in tree] == [
        "c000 seed",
        "└─ c001 thinker",
        "   └─ c002 reader",
    ]
    hypothesis, outcome = project.run("show", "thinker").stdout.splitlines()[1:3]
    assert "It helps." in hypothesis and "Not shown to differ from c000" in outcome and "5 fixed, 5 broken" in outcome


def test_where_lower_is_better_a_fall_is_a_fix(project):
    task = """
    from metaharness import Episode

    def episodes():
        return [Episode(n) for n in range(40)]

    def grade(episode, answer):
        return answer
    """
    project.write("task.py", task)
    project.write("harness/harness.py", harness("return 0.9"))
    project.sections["task"] = {"kind": "python", "direction": "min", "sizes": {"search": 20, "heldout": 20}}
    project.configure(search={"trials": 2}).submit("lower", harness("return 0.1"))
    assert "Better than c000 on 40 search runs: -0.800" in (shown := project.run("diff", "seed", "lower").stdout)
    assert "20 fixed, 0 broken" in shown


def call(name, messages, reply=""):
    calls = [{"id": name, "name": "look", "arguments": {}}] * (not reply)
    return {"kind": "model", "request": {"messages": messages}, "reply": {"text": reply, "tool_calls": calls}}


def talk(name, last):
    first = [{"role": "user", "content": "Go"}]
    said = {"role": "assistant", "tool_calls": call(name, first)["reply"]["tool_calls"]}
    more = [*first, said, {"role": "tool", "content": "a cat", "tool_call_id": name}]
    return [
        call(name, first),
        {"kind": "action", "name": "look", "arguments": {}, "result": "a cat"},
        call(name, more, last),
    ]


def test_the_ids_of_tool_calls_part_no_traces_and_nothing_is_shown_twice():
    assert aligned(talk("x", "cat"), talk("y", "cat"))["step"] is None
    assert aligned(talk("x", "cat"), talk("y", "dog"))["step"] == aligned(talk("x", "")[:2], talk("x", ""))["step"] == 3
    assert turns(talk("x", "cat")) == [
        Turn("user", "Go"),
        Turn("call", "{}", "look"),
        Turn("tool", "a cat", "look"),
        Turn("reply", "cat"),
    ]


def test_a_long_line_of_descent_stays_narrow():
    tree = as_tree([{"id": n, "parents": [n - 1], "score": n} for n in range(2000)])
    assert max(len(stem) for stem, _ in tree) < 40 and (tree[-1][1]["depth"], tree[-1][1]["change"]) == (1999, 1)


@pytest.mark.parametrize(("score", "shown"), [(0.6, "+0.600"), (-0.00031, "-0.00031"), (-1e-17, "+0.000")])
def test_a_small_score_is_not_shown_as_zero(score, shown):
    assert show_change(score) == shown
