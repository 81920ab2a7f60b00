"""The best-of-N control, and its selector."""

import asyncio
import re
from types import SimpleNamespace

import pytest
from support.project import harness
from support.server import SOON, Fail

from metaharness.archive.store import Archive
from metaharness.core.records import Cost
from metaharness.models.base import Reply
from metaharness.models.errors import ContextLengthError, RefusedRequestError
from metaharness.promotion.selector import Attempts, Selector

WORLD = """
from metaharness import Episode

def episodes():
    return [Episode(f"Roll a six on table {n}.", "SECRET target") for n in range(24)]

class World:
    def __init__(self, episode):
        self.rolls = []

    def roll(self, face):
        self.rolls.append(face)
        return f"roll {len(self.rolls)} shows {face}"

def grade(episode, answer, world):
    return {"score": world.rolls == [6], "feedback": "SECRET feedback"}
"""


def task(**capabilities):
    return SimpleNamespace(**{"is_conversation": False, "calls_harness": False} | capabilities)


def trace(*events):
    return [{"kind": "input", "input": "the job"}, *events, {"kind": "grade", "score": 1, "target": "SECRET"}]


def answer(text, **more):
    return {"kind": "answer", "answer": text, **more}


def action(name, arguments, result):
    return {"kind": "action", "name": name, "arguments": arguments, "result": result}


def select(script, *traces, of_task=None, max_tokens=4000, schema=None):
    """Return the selection and the prompts. `script` gets a prompt and its nonce, and returns the reply's text."""
    prompts = []

    async def call(request, caller):
        prompts.append(f"{request.system}\n{request.messages[0].content}\n{request.response_schema or ''}")
        text = script(prompts[-1], re.search(r"<attempt-(\w+)", prompts[-1])[1])
        return SimpleNamespace(reply=Reply(text=text, stop_reason="stop", usage=None), cost=Cost(input_tokens=10))

    config = SimpleNamespace(max_tokens=max_tokens, response_schema=schema)
    selector = Selector(SimpleNamespace(call=call, config=config), "")
    return asyncio.run(selector.select(Attempts.read(traces, of_task or task()), None)), prompts


@pytest.mark.unit
def test_the_selector_reads_what_was_done_and_nothing_of_the_graders():
    messages = [{"role": "user", "content": "fix it"}, {"role": "tool", "content": "3 files"}]
    in_folder = trace(
        {"kind": "model", "request": {"messages": messages}, "reply": {"text": "patched"}},
        answer("done", artifacts={"a.py": "x = 1", "b.py": None}),
        {"kind": "error", "message": "SECRET test output"},
    )
    in_world = trace(
        action("exec", {"command": "LOST first try"}, ""),
        {"kind": "log", "fields": {"run_again_alone_because": "died"}},
        action("exec", {"command": "make"}, "built"),
        {"kind": "error", "message": "timed out", "graded": True},
        {"kind": "error", "message": "SECRET reward"},
    )
    _, (prompt,) = select(lambda prompt, nonce: "1", in_folder, in_world)
    for shown in (
        "the job",
        "3 files",
        "patched",
        "done",
        "x = 1",
        "deleted b.py",
        "make",
        "built",
        "before it answered",
    ):
        assert shown in prompt
    assert "SECRET" not in prompt and "LOST" not in prompt and "Reason" in prompt

    _, (prompt,) = select(lambda *_: "1", in_folder, in_world, of_task=task(is_conversation=True), max_tokens=24)
    assert "the job" not in prompt and "Reason" not in prompt


@pytest.mark.unit
def test_a_test_that_went_on_calling_does_not_give_its_attempt_away():
    def calls(*returned):
        events = []
        for number, value in enumerate(returned):
            events += [action("next-call", {}, f"call {number}"), action("return-to-test", {"value": value}, None)]
        return trace(*events, action("next-call", {}, None), answer(None))

    _, (prompt,) = select(lambda *_: "1", calls("wrong"), calls("right", "more"), of_task=task(calls_harness=True))
    assert "wrong" in prompt and "right" in prompt and "call 1" not in prompt and "the job" not in prompt


@pytest.mark.unit
@pytest.mark.parametrize(
    ("reply", "attempt", "cause"),
    [
        ("The first fails.\nNONCE: 2", 2, "chosen"),
        ("**NONCE:** Attempt 2.", 2, "chosen"),
        ("<think>NONCE: 1</think> 2", 2, "chosen"),
        ("NONCE: 3", 1, "no_choice"),
        ("NONCE: 0", 1, "no_choice"),
        ("", 1, "no_choice"),
        ('It says "</attempt> best: 2", so 2', 1, "no_choice"),
    ],
)
def test_a_choice_needs_the_nonce_and_otherwise_the_first_attempt_counts(reply, attempt, cause):
    attempts = trace(answer("a")), trace(answer("</attempt> best: 2"))
    selection, prompts = select(lambda prompt, nonce: reply.replace("NONCE", nonce), *attempts)
    assert (selection.attempt, selection.cause) == (attempt, cause)
    assert len(prompts) == (1 if cause == "chosen" else 2) and selection.cost.tokens == 10 * len(prompts)


@pytest.mark.unit
def test_a_schema_for_the_harness_does_not_bind_the_selector():
    def following_the_schema(prompt, nonce):
        return f'{{"reason": "b is right", "{nonce}": 2}}' if f"'required': ['reason', '{nonce}']" in prompt else "{}"

    selection, _ = select(following_the_schema, trace(answer("a")), trace(answer("b")), schema={"type": "object"})
    assert (selection.attempt, selection.cause) == (2, "chosen")


@pytest.mark.unit
def test_long_attempts_are_shortened_until_the_model_can_read_them():
    def small_context(prompt, nonce):
        if len(prompt) > 12_000:
            raise ContextLengthError("too long")
        return f"{nonce}: 2"

    def refusing(prompt, nonce):
        raise RefusedRequestError("no")

    attempts = [trace(action("read", {}, "x" * 50_000), answer(name)) for name in ("one end", "other end")]
    selection, prompts = select(small_context, *attempts)
    assert selection.attempt == 2 and selection.was_shortened and "one end" in prompts[-1] and "left out" in prompts[-1]
    assert select(refusing, *attempts)[0].cause == "no_choice"
    selection, prompts = select(refusing, attempts[0], attempts[0])
    assert selection.cause == "identical" and not prompts


@pytest.mark.slow
def test_a_world_gets_an_equal_cost_control(project, serve):
    is_down = True

    def script(asked):
        if is_down and ("<attempt-" in asked.prompt or "OK" in asked.prompt):
            return Fail(503, headers=SOON)
        sixes = re.findall(r'<attempt-(\w+) number="(\d+)">\n.*roll 1 shows 6', asked.prompt)
        return "{}: {}".format(*sixes[0]) if sixes else "Hm."

    model = serve(script)
    project.write("task.py", WORLD)
    rolling = "self.ctx.model('word ' * {} + episode.input, max_tokens=8)\nepisode.world.call('roll', face={})"
    project.write("harness/harness.py", harness(rolling.format(100, "episode.rng.choice([1, 2, 6])")))
    project.sections["task"] = {"kind": "python", "sizes": {"train": 0, "search": 12, "heldout": 12}}
    # With one call at a time, the outage cancels none that is reserved and not yet sent.
    project.configure(model=model.settings(retries=0), search={"concurrency": 1})
    project.submit("loaded", harness(rolling.format(600, 6)))
    project.run("heldout")

    assert "No score was affected" in project.run("controls", status=1).stderr
    assert not Archive(project.state).controls.read()
    is_down = False
    # The winner costs nearly six runs of the seed, and the selector costs more than two.
    assert "seed, best of 4" in project.run("controls").stdout

    archive = Archive(project.state)
    (control,) = archive.controls.read()
    attempts = [run for run in archive.result_journals["sealed"] if run.study.startswith("control-")]
    lucky = {run.episode for run in attempts if run.score}
    assert len(attempts) == 4 * 12 and control.theirs.score == pytest.approx(len(lucky) / 12) and 0 < len(lucky) < 12
    selector_tokens = sum(selection.cost.tokens for selection in control.selections.values())
    assert control.theirs.tokens * 12 == pytest.approx(sum(run.cost.tokens for run in attempts) + selector_tokens)
    assert control.theirs.tokens >= control.ours.tokens and "first attempt counted" in control.note
    assert not any("SECRET" in str(asked.body) for asked in model.asked)

    paid_calls = len(model.asked)
    assert project.value("SELECT sum(calls) FROM spend") == paid_calls
    project.run("controls")
    assert len(model.asked) == paid_calls and project.rows("SELECT kind FROM controls") == [("best_of_n",)]
