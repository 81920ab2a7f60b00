"""How a call is fitted to a model that thinks or that refuses a parameter. tests/services has each service's manner."""

import pytest
from support.providers import charges_in, run_with_gateway
from support.server import Fail, Say

from metaharness.archive.storage.reply_cache import ReplyCache
from metaharness.models.base import Message, Request, Tool
from metaharness.models.caller import Caller
from metaharness.models.errors import ContextLengthError, RefusedRequestError, RejectedError

pytestmark = pytest.mark.unit


def question(text="What colour is grass?", **more):
    return Request(**{"messages": [Message(role="user", content=text)], "max_tokens": 16} | more)


def asking(*requests, role="search", replies=None):
    async def work(gateway):
        return [await gateway.call(request, Caller(role, replies)) for request in requests]

    return work


def thinking_for(tokens, answer="green"):
    """A model whose server leaves its thinking in the text. The server counts four characters as a token."""

    def script(asked):
        text = f"<think>{'hmm ' * tokens}</think>\n\n{answer}"
        for stop in asked.body.get("stop", []):
            text = text.partition(stop)[0]
        room = asked.body["max_tokens"] * 4
        return Say(text[:room], cut_off=len(text) > room)

    return script


def limits_of(server):
    return [asked.body["max_tokens"] for asked in server.asked]


def test_room_grows_until_the_answer_fits_and_later_calls_start_with_it(tmp_path, serve):
    server = serve(thinking_for(20_000))
    first, second = run_with_gateway(tmp_path, server.settings(), asking(question(), question("And leaves?")))
    assert (first.reply.text, second.reply.text) == ("green", "green")
    assert limits_of(server)[:4] == [16, 2048, 8192, 32_768] and len(server.asked) == 5
    assert (first.retries, second.retries) == (3, 0)
    assert first.event()["request"]["max_tokens"] == 16 and "hmm" in first.event()["reply"]["reasoning"][0]
    assert sum(charge.cost.output_tokens for charge in charges_in(tmp_path)) == server.output_tokens


def test_a_stated_max_tokens_bounds_the_thinking_and_raising_it_asks_again(tmp_path, serve):
    server = serve(thinking_for(1500))

    def reply(max_tokens):
        replies = ReplyCache(tmp_path / "replies.sqlite")
        (record,) = run_with_gateway(
            tmp_path, server.settings(max_tokens=max_tokens), asking(question(), replies=replies)
        )
        replies.close()
        return record.reply.text, record.reply.stop_reason, record.reused

    assert reply(1000) == ("", "length", False)
    assert max(limits_of(server)) == 1000
    assert reply(1000) == ("", "length", True)
    assert reply(4000) == ("green", "stop", False)


def test_thinking_without_end_is_given_up(tmp_path, serve):
    server = serve(thinking_for(70_000))
    stating_the_default = server.settings(max_tokens=16_000)  # It is in the same study, so it must act the same.
    (record,) = run_with_gateway(tmp_path, stating_the_default, asking(question()))
    assert (record.reply.text, record.reply.stop_reason) == ("", "length")
    assert limits_of(server) == [16, 2048, 8192, 32_768, 64_000]


def test_a_long_answer_is_no_reason_for_more_room(tmp_path, serve):
    server = serve(thinking_for(100, answer="green " * 5000))
    (record,) = run_with_gateway(tmp_path, server.settings(reasoning_effort="low"), asking(question()))
    assert record.reply.stop_reason == "length" and limits_of(server) == [2048]


def test_thinking_in_one_call_does_not_lengthen_the_answer_of_another(tmp_path, serve):
    def script(asked):
        if asked.prompt == "Think.":
            return Say("green", thinking="hm")
        text = "Let me see. " * 20 + "green"
        room = asked.body["max_tokens"] * 4
        return Say(text[:room], cut_off=len(text) > room)

    (alone,) = run_with_gateway(tmp_path, serve(script).settings(), asking(question()))
    for other in (question("Think."), question("Think.", reasoning_effort="high")):
        _, after_other = run_with_gateway(tmp_path, serve(script).settings(), asking(other, question()))
        assert after_other.reply == alone.reply and alone.reply.stop_reason == "length"


def test_a_model_that_does_not_think_keeps_the_calls_limit_and_stop(tmp_path, serve):
    server = serve(lambda asked: Say("green, but in a dry summer", cut_off=True))
    run_with_gateway(tmp_path, server.settings(), asking(question(max_tokens=6), question(max_tokens=6, stop=["."])))
    assert limits_of(server) == [6, 6] and server.asked[1].body["stop"] == ["."]


def test_a_stop_sequence_ends_the_answer_and_not_the_thinking(tmp_path, serve):
    server = serve(thinking_for(5, answer="green hmm and more"))
    (record,) = run_with_gateway(tmp_path, server.settings(), asking(question(max_tokens=99, stop=[" hmm"])))
    assert (record.reply.text, record.reply.left_out) == ("green", ["stop"])


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("It is grass.\n</think>\n\ngreen", "green"),
        ("Models write <think> and </think> tags.", "Models write <think> and </think> tags."),
        ("Close it with </think>.", "Close it with </think>."),
    ],
)
def test_only_thinking_is_taken_out_of_a_reply(tmp_path, serve, text, answer):
    (record,) = run_with_gateway(tmp_path, serve(lambda asked: text).settings(), asking(question()))
    assert record.reply.text == answer


def test_room_to_think_never_passes_the_budget(tmp_path, serve):
    server = serve(thinking_for(20_000))
    (record,) = run_with_gateway(tmp_path, server.settings(), asking(question(), role="proposer"), usd=0.2)
    assert record.reply.stop_reason == "length"
    assert 0.1 < sum(charge.cost.usd for charge in charges_in(tmp_path)) <= 0.2


def test_a_prompt_that_is_too_long_is_refused_whatever_the_room(tmp_path, serve):
    server = serve(lambda asked: Fail(400, "maximum context length is 8 tokens"))
    with pytest.raises(ContextLengthError):
        run_with_gateway(tmp_path, server.settings(reasoning_effort="low"), asking(question()))
    assert limits_of(server)[-1] == 16


def refusing(*names):
    def script(asked):
        refused = [name for name in names if name in asked.body]
        return Fail(400, f"Unsupported parameter: '{refused[0]}'") if refused else "green"

    return script


def test_each_refused_parameter_of_a_call_is_left_out_and_found_once(tmp_path, serve):
    server = serve(refusing("top_p", "reasoning_effort", "tool_choice"))
    settings = {"reasoning_effort": "low", "tool_choice": "required", "extra_body": {"top_p": 0.5, "seed": 1}}
    request = question(temperature=0, tools=[Tool(name="add")], **settings)
    for record in run_with_gateway(tmp_path, server.settings(), asking(request, request)):
        assert record.reply.left_out == ["extra_body.top_p", "reasoning_effort", "tool_choice"]
    assert len(server.asked) == 5
    assert (server.asked[-1].body["seed"], server.asked[-1].body["temperature"]) == (1, 0)


def test_one_refused_value_does_not_cost_another_call_its_parameter(tmp_path, serve):
    def script(asked):
        if "oneOf" in str(asked.body):
            return Fail(400, "response_format: 'oneOf' is not supported")
        return Fail(400, "Unsupported value: 'seed'") if asked.body.get("seed") == -1 else "{}"

    server = serve(script)

    async def work(gateway):
        with pytest.raises(RefusedRequestError, match="oneOf"):
            await asking(question(response_schema={"oneOf": []}))(gateway)
        sound = question(response_schema={"type": "object"}, extra_body={"seed": 1})
        return await asking(question(extra_body={"seed": -1}), sound)(gateway)

    refused, sound = run_with_gateway(tmp_path, server.settings(), work)
    assert (refused.reply.left_out, sound.reply.left_out) == (["extra_body.seed"], [])
    assert {"response_format", "seed"} <= server.asked[-1].body.keys()


def test_a_refused_setting_of_the_table_stops_the_command_in_the_providers_words(tmp_path, serve):
    server = serve(refusing("reasoning_effort"))
    with pytest.raises(RejectedError, match="Unsupported parameter: 'reasoning_effort'"):
        run_with_gateway(tmp_path, server.settings(reasoning_effort="low"), asking(question()))


def test_a_wrong_value_is_not_taken_for_an_unsupported_parameter(tmp_path, serve):
    server = serve(lambda asked: Fail(400, "temperature: range: 0..1") if "temperature" in asked.body else "OK")
    with pytest.raises(RefusedRequestError, match=r"range: 0\.\.1"):
        run_with_gateway(tmp_path, server.settings(), asking(question(temperature=1.5)))


def test_reasoning_goes_back_to_the_turn_that_it_came_with_although_ids_repeat(tmp_path, serve):
    server = serve(lambda asked: Say(calls=[("add", {})], thinking=f"thought {asked.step}"))
    server._ids = iter(lambda: "call_0", None)

    async def talk(gateway):
        caller = Caller("search")
        messages = [Message(role="user", content="sum?")]
        for _ in range(3):
            reply = (await gateway.call(question(messages=messages, tools=[Tool(name="add")]), caller)).reply
            result = Message(role="tool", tool_call_id="call_0", content="2")
            messages = [*messages, Message(role="assistant", tool_calls=reply.tool_calls), result]

    run_with_gateway(tmp_path, server.settings(), talk)
    sent_back = [message.get("reasoning_content") for message in server.asked[-1].body["messages"]]
    assert sent_back == [None, "thought 0", None, "thought 1", None]
