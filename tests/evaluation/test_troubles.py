"""A low score explains itself: its causes are counted, each with its setting, and no proposer is paid to fight them."""

import asyncio
import json

import pytest
from aiohttp.test_utils import TestClient, TestServer
from support.outcomes import api, has_line_with
from support.project import ECHO, PERFECT, harness
from support.server import KEY, Fail, Say

from metaharness import MetaharnessError
from metaharness.archive.store import Archive
from metaharness.core.config import ModelConfig
from metaharness.core.records import Cost, Scale, Trouble
from metaharness.evaluation.remedies import spoiling
from metaharness.evaluation.troubles import find_troubles, troubles_of
from metaharness.viewer.server import Viewer

MODELS = {
    "model": ModelConfig.parse(provider="openai", name="large", max_tokens=4000),
    "models.router": ModelConfig.parse(provider="openai", name="small", max_tokens=100),
}
PRICE = {"input": 1, "output": 5}


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)


def call(text="red", stop_reason="stop", *, asked=50, written=50, model="large", program=False, **reply):
    request = {"max_tokens": asked} | ({"dialect": "Chat Completions"} if program else {})
    reply |= {"text": text, "stop_reason": stop_reason}
    return {"kind": "model", "model": model, "request": request, "reply": reply, "usage": {"output_tokens": written}}


def refused(why):
    return {"kind": "model", "request": {}, "error": "no", "refused": why}


@pytest.mark.unit
@pytest.mark.parametrize(
    ("calls", "score", "expected"),
    [
        ([call()], 0, []),
        ([call("The", "length")] * 3, 0, ["cut_off model"]),
        ([call("The", "length", program=True)], 0, ["cut_off model"]),
        ([call("", "length", program=True)], 0, ["cut_off_thinking model"]),
        ([call("The", "length", program=True, reasoning=["hm"])], 0, ["cut_off_thinking model"]),
        ([call("", "length", written=4000)], 0, ["cut_off_by_table model"]),
        ([call("The", "length", asked=100, written=100, model="small")], 0, ["cut_off_by_table models.router"]),
        ([call("The", "length", asked=2000, written=300)], 0, ["cut_off_by_server model"]),
        ([call("", "length", written=3000)], 0, ["cut_off_by_server model"]),
        ([call(" \n")], 0, ["empty_reply model"]),
        ([call("", "tool_calls", tool_calls=[{}])], 0, []),
        ([call("", "refusal")], 0, ["model_refused model"]),
        ([refused("context"), refused("request")], 0, ["too_long model", "request_refused model"]),
        ([{"kind": "model", "request": {}, "error": "abandoned"}], 0, []),
        # A right answer is no trouble, unless it was a guess or the request was changed on its way.
        ([call("red, as", "length")], 1, []),
        ([refused("context"), call()], 1, []),
        ([call("", "length")], 1, ["cut_off model"]),
        ([call(prompt_cut=True, left_out=["stop"])], 1, ["prompt_cut model", "left_out model"]),
    ],
)
def test_the_troubles_of_model_calls(calls, score, expected):
    found = find_troubles([*calls, {"kind": "grade", "score": score}], Scale(), MODELS)
    assert [f"{trouble.kind} {trouble.table}" for trouble in found] == expected


@pytest.mark.unit
@pytest.mark.parametrize(
    ("kind", "score", "tokens", "spoils"),
    [
        ("cut_off", 0, 9, True),
        ("cut_off", 0.5, 9, False),
        ("left_out", 0, 9, False),
        ("prompt_cut", 0, 9, True),
        ("prompt_cut", 1, 9, False),
        ("no_answer", 0, 9, True),
        ("no_answer", 0, 0, False),
        ("timeout", 0, 0, True),
    ],
)
def test_which_troubles_spoil_a_run(kind, score, tokens, spoils):
    assert bool(spoiling([Trouble(kind=kind)], score, Cost(input_tokens=tokens), Scale())) == spoils


def counts(project, candidate="seed"):
    return {trouble.kind: trouble.count for trouble in api(project).describe(candidate).troubles}


def by_colour(**lines):
    """Return a harness that runs these lines on the tickets of each colour, and is right about the others."""
    branches = [f"if episode.input.endswith({colour!r}): {line}" for colour, line in lines.items()]
    return harness(*branches, "return episode.input.split()[-1]", top="import os, time")


async def viewer_page(project, path):
    async with TestClient(TestServer(Viewer(project.root, project.root / "scratch").application())) as client:
        return await (await client.get(path)).text()


def test_each_cause_is_counted_wherever_the_score_is_shown(project, serve):
    replies = {
        "red": Say("red, because it says so", cut_off=True),
        "green": Say("Let me think about this ticket", cut_off=True),
        "blue": Fail(400, "this exceeds the context window"),
        "amber": Say("<b>orange</b>"),
    }
    server = serve(lambda asked: replies[asked.prompt.split()[-1]])
    source = harness("return self.ctx.model(episode.input, max_tokens=8).text.partition(',')[0]")
    project.configure(model=server.settings()).write("harness/harness.py", source)

    outputs = [project.run("search", "--candidates", 0).stderr, project.run("show", "seed").stdout]
    outputs.append(project.run("report").stdout)
    api(project).report(project.root / "report.md")
    outputs.append((project.root / "report.md").read_text())
    outputs += [asyncio.run(viewer_page(project, path)) for path in ("/", "/candidates/seed")]
    for output in outputs:
        assert has_line_with(output.replace("\\", ""), 5, 20, 8, "max_tokens")

    assert counts(project) == {"cut_off": 5, "too_long": 5, "not_a_label": 5}
    troubles = project.json("show", "seed")["troubles"]
    assert troubles == project.report()["troubles"]
    example = next(trouble["episode"] for trouble in troubles if trouble["kind"] == "too_long")
    assert api(project).trace("seed", example)[0]["input"].endswith("blue")

    project.submit("sound", PERFECT)
    assert "lowered" not in project.run("show", "sound").stdout


def test_each_limit_is_named(project, serve):
    source = by_colour(
        red="[self.ctx.model('a', max_tokens=1) for _ in range(3)]",
        green="self.ctx.model('a long prompt ' * 200, max_tokens=1)",
        blue="return 'x' * 5000",
    )
    project.configure(model=serve(lambda asked: "ok").settings(), sandbox={"calls": 2, "tokens": 200, "output": 1024})
    project.write("harness/harness.py", source)
    api(project).search(candidates=0)
    assert counts(project) == {"calls": 5, "tokens": 5, "output": 5}
    for trouble in api(project).describe("seed").troubles:
        assert f"`{trouble.kind}` under [sandbox]" in trouble.fix

    project.submit("hungry", by_colour(red="bytearray(1 << 60)", green="os.kill(os.getpid(), 9)", blue="1 / 0"))
    assert counts(project, "hungry") == {"memory": 5, "process": 5}


def test_a_seed_that_always_runs_out_of_time_is_told_the_setting(project):
    project.configure(sandbox={"timeout": 0.2}).write(
        "harness/harness.py", harness("time.sleep(60)", top="import time")
    )
    assert "`timeout` under [sandbox]" in project.run("search", "--candidates", 0, status=2).stderr


@pytest.mark.parametrize(
    ("settings", "target", "readable", "kind"),
    [
        ({"grader": "numeric"}, "7", "8", "no_number"),
        ({"grader": "json"}, '{"a": 1}', '{"a": 2}', "no_json"),
        ({"grader": "regex", "pattern": r"is (\d)"}, "7", "it is 8", "no_match"),
    ],
)
def test_a_wrong_answer_is_told_from_one_that_cannot_be_read(project, settings, target, readable, kind):
    rows = [{"text": f"ticket {n} is {('red', 'green', 'blue')[n % 3]}", "label": target} for n in range(80)]
    project.write_rows("tickets.csv", rows)
    project.write("harness/harness.py", by_colour(red=f"return {readable!r}", green="return None"))
    api(project.configure(task={"kind": "qa", **settings})).search(candidates=0)
    answers = [result.answer for result in api(project).describe("seed").results]
    assert counts(project) == {"no_answer": answers.count(None), kind: answers.count("blue")}


def with_paid_proposer(project, serve, price=PRICE):
    """Give the project a model that is always cut off. Return the proposer's server."""
    model = serve(lambda asked: Say("Let me think about this ticket", cut_off=True))
    write = ("write", {"path": "proposals/right/harness.py", "content": PERFECT})
    proposer = serve(lambda asked: "Done." if asked.step else Say(calls=[write]))
    project.write("harness/harness.py", ECHO)
    project.configure(model=model.settings(), proposer={"kind": "agent", "model": proposer.settings(price=price)})
    return proposer


def test_no_proposer_is_paid_for_a_spoiled_seed_unless_the_user_insists(project, serve):
    proposer = with_paid_proposer(project, serve)
    project.run("search", "--candidates", 0)
    error = project.run("search", "--candidates", 1, status=2).stderr
    assert "--force" in error and has_line_with(error, 20)
    with pytest.raises(MetaharnessError, match="force=True"):
        api(project).search(candidates=1)
    assert not proposer.asked and not api(project).heldout_report().looks

    project.run("search", "--candidates", 1, "--force", "--no-heldout")
    assert api(project).describe("right").score == 1


@pytest.mark.slow
@pytest.mark.parametrize("reason", ["free proposer", "stub", "sound candidate"])
def test_a_search_goes_on_where_the_stop_would_save_nothing(project, serve, reason):
    proposer = with_paid_proposer(project, serve, {"input": 0, "output": 0} if reason == "free proposer" else PRICE)
    if reason == "stub":
        project.write("harness/harness.py", harness("return None"))
    if reason == "sound candidate":
        project.submit("sound", PERFECT)
    project.run("search", "--candidates", 1, "--no-heldout")
    assert proposer.asked


@pytest.mark.slow
def test_only_search_runs_are_counted_and_a_proposer_gets_no_graders_reason(project, tmp_path):
    """Whether an answer is a label depends on the held-out labels too."""
    project.write("harness/harness.py", by_colour(red="return 'pink'"))
    project.submit("sound", PERFECT)
    api(project).heldout("sound")
    assert [(trouble["count"], trouble["of"]) for trouble in api(project).show("seed", unseal=True)["troubles"]] == [
        (5, 20)
    ]
    workspace = api(project).workspace(tmp_path / "workspace")
    assert not [path for path in workspace.rglob("*") if path.is_file() and b"not_a_label" in path.read_bytes()]


def test_a_result_from_before_troubles_were_stored_shows_what_its_trace_tells(project, serve):
    with_paid_proposer(project, serve)
    api(project).search(candidates=0)
    archive = Archive(project.state)
    result = next(iter(archive.results(archive.seed, "search").values()))
    old = result.model_copy(update={"troubles": None})
    assert "troubles" not in json.loads(old.model_dump_json())
    assert [trouble.kind for trouble in troubles_of(archive, old)] == ["cut_off"]
    assert troubles_of(archive, old.model_copy(update={"episode": "lost"})) == []
