"""`diff`, `list --tree` and `show` from the command line, on candidates that really ran."""

import re

import pytest
from support.project import harness

from metaharness.report.types import SELECTION_WARNING


def numbers_in(line):
    """Return the numbers of a line that are not part of a word or an id."""
    return re.findall(r"(?<![\w.])[-+]?\d+(?:\.\d+)?", line)


@pytest.mark.slow
def test_diff_tree_and_show_describe_a_change(project, serve):
    """The seed always says red, `thinker` always says blue, and `reader` is always right."""
    server = serve(lambda asked: "blue" if asked.prompt.startswith("Think") else "red", strict=False)
    warm_up = "self.ctx.model('Warm up')"
    project.write("harness/harness.py", harness(warm_up, "return self.ctx.model('' + episode.input).text"))
    project.configure(model=server.settings())
    thinker = harness("print('noise')", warm_up, "return self.ctx.model('Think hard. ' + episode.input).text")
    project.submit("thinker", thinker, "-m", "It helps.")
    project.submit("reader", harness("return episode.input.split()[-1]"), "--parent", "thinker")

    behaviour = project.json("diff", "seed", "thinker")["behaviour"]
    check_behaviour(project, behaviour)
    check_printed_diff(project)
    check_one_episode(project, behaviour["broken"][0]["episode"])
    check_tree_and_show(project)


def check_behaviour(project, behaviour):
    assert [episode["input"].split()[-1] for episode in behaviour["fixed"]] == ["blue"] * 5
    assert [episode["input"].split()[-1] for episode in behaviour["broken"]] == ["red"] * 5
    assert behaviour["score"]["low"] < behaviour["score"]["delta"] == 0 < behaviour["score"]["high"]
    query = "SELECT avg(input_tokens + output_tokens) FROM episodes GROUP BY candidate ORDER BY candidate"
    (seed_tokens,), (thinker_tokens,), _ = project.rows(query)
    assert behaviour["tokens"]["delta"] == pytest.approx(thinker_tokens - seed_tokens)
    assert behaviour["tokens"]["low"] > 0


def check_printed_diff(project):
    short = project.run("diff", "thinker", "reader", "--stat").stdout
    outcome = short.splitlines()[2]
    assert outcome.startswith("Better") and "c001 thinker" in outcome and numbers_in(outcome)[:2] == ["20", "+0.750"]
    assert "harness.py  +1 -3" in short and "@@" not in short

    full = project.run("diff", "thinker", "reader").stdout
    assert re.search(r"^15 .*fixed", full, re.MULTILINE) and "@@" in full and SELECTION_WARNING in full


def check_one_episode(project, episode):
    shown = project.run("diff", "seed", "thinker", "--episode", episode[:6]).stdout
    shared, differing = shown.split("step 3")
    assert "Warm up" in shared and "\n+  Think hard. ticket" in differing and "\n-  red\n+  blue" in differing
    assert project.json("diff", "seed", "seed", "--episode", episode)["traces"]["step"] is None
    assert "'zz'" in project.run("diff", "seed", "thinker", "--episode", "zz", status=2).stderr


def check_tree_and_show(project):
    tree = project.run("list", "--tree").stdout
    assert re.findall(r"^.*?c\d+ \w+", tree, re.MULTILINE) == ["c000 seed", "└─ c001 thinker", "   └─ c002 reader"]
    hypothesis, outcome = project.run("show", "thinker").stdout.splitlines()[1:3]
    assert "It helps." in hypothesis
    assert "Not shown" in outcome and "c000 seed" in outcome and "5 fixed" in outcome and "5 broken" in outcome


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

    outcome = project.run("diff", "seed", "lower").stdout.splitlines()[2]
    assert outcome.startswith("Better") and "c000 seed" in outcome and numbers_in(outcome)[:2] == ["40", "-0.800"]
    assert "20 fixed" in outcome and " 0 broken" in outcome
