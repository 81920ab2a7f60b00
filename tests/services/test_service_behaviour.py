"""Calls through the gateway to servers that behave as real services do, with the settings that the manual gives.

Each module of support/services has the full list of its sources.
"""

import json

import pytest
from support.providers import charges_in, run_with_gateway
from support.server import Fail, Say
from support.services import VLLM, Anthropic, Gemini, Groq, Ollama, OpenAI, OpenRouter
from support.services.groq import TOOL_USE_FAILED
from support.services.manual import HEADINGS, documented, pointed_at
from support.services.openrouter import error_in_body, error_in_choice

from metaharness.core.errors import BudgetExhaustedError, UnavailableError
from metaharness.core.events import Notice
from metaharness.models.base import Message, Request, Tool
from metaharness.models.caller import Caller
from metaharness.models.errors import ContextLengthError, RefusedRequestError, RejectedError

pytestmark = pytest.mark.unit

LOOK_UP = Tool(name="look_up", parameters={"type": "object", "properties": {"word": {"type": "string"}}})
HANDBOOK = "".join(f"Rule {number}: a ticket about item {number} goes to its owner.\n" for number in range(400))
RECORDS = "".join(f'{{"ticket":{number},"state":"open","owner":"support","tags":["late"]}}\n' for number in range(400))


def say_green(asked):
    return "green"


def look_up_twice(asked):
    results = [text for role, text in asked.turns if role == "tool"]
    if len(results) < 2:
        return Say(calls=[("look_up", {"word": f"word {len(results)}"})])
    return " and ".join(results)


def failing_once(failure):
    """Return a script that first returns a Fail, or raises one of the service's own errors, and then answers."""
    failures = [failure]

    def script(asked):
        if not failures:
            return "green"
        if isinstance(failure, Fail):
            return failures.pop()
        raise failures.pop()

    return script


def question(text="What colour is grass?", **more):
    return Request(**{"messages": [Message(role="user", content=text)], "max_tokens": 16} | more)


def asking(*requests):
    """Return work that makes each request as an episode of its own, and returns the replies."""

    async def work(gateway):
        return [(await gateway.call(request, Caller("search"))).reply for request in requests]

    return work


def using_tools(rewrite=lambda messages: messages):
    """Return work that answers tool calls until there are none. `rewrite` edits the history before each request."""

    async def work(gateway):
        caller = Caller("search")
        messages = [Message(role="user", content="Look two words up.")]
        while True:
            request = Request(messages=rewrite(messages), tools=[LOOK_UP], max_tokens=4000)
            reply = (await gateway.call(request, caller)).reply
            if not reply.tool_calls:
                return reply
            (call,) = reply.tool_calls
            messages.append(Message(role="assistant", content=reply.text, tool_calls=[call]))
            messages.append(Message(role="tool", content=call.arguments["word"].upper(), tool_call_id=call.id))

    return work


@pytest.fixture
def notices():
    return []


@pytest.fixture
def run(tmp_path, notices):
    """Run work on the manual's [model] for a server's service, or on its [proposer.model]. Keywords replace keys."""

    def emit(event):
        if isinstance(event, Notice):
            notices.append(event.text)

    def run(server, work, *, proposer=False, block=0, limits=None, **keys):
        with pointed_at(server, documented(type(server), block)) as settings:
            table = settings["proposer"]["model"] if proposer else settings["model"]
            return run_with_gateway(tmp_path, {"price": None} | table | keys, work, emit, **limits or {})

    return run


@pytest.fixture
def booked(tmp_path):
    """Return a function that gives the dollars in the budget's journal."""
    return lambda: sum(charge.cost.usd for charge in charges_in(tmp_path))


# Thinking


@pytest.mark.parametrize("service", HEADINGS)
def test_a_short_answer_arrives_however_long_the_model_thinks(service, run, booked):
    """Thinking counts against the limit: BerriAI/litellm-docs#559, and Anthropic's "What's new in Claude Haiku 5.5"."""
    with service(say_green, thinking=3000, context=32_768) as server:
        first, second = run(server, asking(question(max_tokens=6), question("And a lime?")), reasoning_effort=None)
    assert [first.text, second.text] == ["green", "green"]
    assert second.usage.output_tokens == server.calls[-1].output_tokens > 3000
    assert booked() == pytest.approx(server.bill)
    assert sum("lime" in asked.prompt for asked in server.asked) == 1, "a later call starts with enough room"


def test_an_error_for_a_limit_that_thinking_used_up(run):
    """BerriAI/litellm#26987."""
    with OpenAI(say_green, cut_off_is_error=True) as server:
        (reply,) = run(server, asking(question()))
    assert reply.text == "green"


def test_the_least_limit_of_the_responses_api(run, booked):
    """It refuses fewer than 16 tokens: earendil-works/pi#6265."""
    with OpenAI(say_green) as server:
        (reply,) = run(server, asking(question(max_tokens=6)), api="responses")
    assert reply.text == "green"
    assert reply.usage.reasoning_tokens == server.calls[-1].thinking_tokens > 0
    assert booked() == pytest.approx(server.bill)


@pytest.mark.parametrize("reasoning_parser", [True, False])
def test_thinking_is_traced_apart_from_the_answer(reasoning_parser, run):
    """docs.vllm.ai/en/v0.26.0/features/reasoning_outputs."""
    with VLLM(say_green, reasoning_parser) as server:
        (reply,) = run(server, asking(question()))
    assert reply.text == "green"
    assert server.calls[-1].thinking.strip() in json.dumps(reply.reasoning)


def test_room_to_think_does_not_overflow_a_small_context(run):
    """The reply's limit counts against the context: vllm-project/vllm#20409."""
    with VLLM(say_green, thinking=2500, context=8192) as server:
        (reply,) = run(server, asking(question()))
    assert reply.text == "green"


@pytest.mark.parametrize("service", [OpenAI, Anthropic, Gemini, OpenRouter, Groq, Ollama])
def test_the_manuals_effort_shortens_the_thinking(service, run):
    with service(say_green, thinking=400) as server:
        run(server, asking(question(max_tokens=1000)))
    assert [call.thinking_tokens for call in server.calls] == [100]


@pytest.mark.parametrize(
    ("service", "keys"),
    [
        (OpenAI, {"reasoning_effort": "none"}),
        (Anthropic, {"reasoning_effort": "none"}),
        (Anthropic, {"reasoning_effort": "none", "name": "claude-sonnet-5-5"}),
        (Ollama, {"reasoning_effort": "none"}),
        (VLLM, {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}),
    ],
)
def test_thinking_can_be_turned_off(service, keys, run):
    """Sonnet 5.5 has a way of its own: platform.claude.com/docs/en/models/sonnet-5-5/whats-new-sonnet-5-5."""
    with service(say_green) as server:
        (reply,) = run(server, asking(question()), **keys)
    assert reply.text == "green"
    assert [call.thinking_tokens for call in server.calls] == [0]


def test_gemini_is_paid_for_thinking_that_it_does_not_count_as_completion(run, booked):
    """Clarifai/clarifai-python#978."""
    with Gemini(say_green, thinking=5000) as server:
        (reply,) = run(server, asking(question(max_tokens=8000)), proposer=True)
    assert reply.usage.reasoning_tokens == 5000
    assert booked() == pytest.approx(server.bill)
    assert server.bill > 0.06


def test_geminis_address_may_end_in_a_slash_as_its_documentation_writes_it(run):
    with Gemini(say_green) as server:
        (reply,) = run(server, asking(question()), base_url=f"{server.url}/")
    assert reply.text == "green"


def test_gemini_does_not_bill_more_than_the_dollar_limit(run):
    """Clarifai/clarifai-python#978."""
    requests = [question(f"Item {number}?") for number in range(20)]
    with Gemini(say_green, thinking=5000) as server, pytest.raises(BudgetExhaustedError):
        run(server, asking(*requests), proposer=True, limits={"usd": 0.5})
    assert 0.3 < server.bill <= 0.5


# Tools


def test_openai_takes_tools_only_on_the_responses_api(run, booked):
    """BerriAI/litellm#34569. The model must go on reasoning, and get its reasoning back."""
    with OpenAI(look_up_twice) as server:
        reply = run(server, using_tools(), proposer=True)
    assert reply.text == "WORD 0 and WORD 1"
    assert all(call.thinking_tokens for call in server.calls)
    assert [item.get("type") for item in server.calls[-1].body["input"]].count("reasoning") == 2
    assert booked() == pytest.approx(server.bill)


def test_gemini_gets_its_thought_signatures_back(run):
    """0xsline/OpenChatCut#6."""
    with Gemini(look_up_twice) as server:
        reply = run(server, using_tools(), proposer=True)
    assert reply.text == "WORD 0 and WORD 1"
    assert server.refusals == []


def test_openrouter_gets_its_reasoning_details_back(run):
    """openrouter.ai/docs/use-cases/reasoning-tokens."""
    with OpenRouter(look_up_twice) as server:
        run(server, using_tools(), proposer=True)
    replies = [message for message in server.calls[-1].body["messages"] if message["role"] == "assistant"]
    assert [len(message["reasoning_details"]) for message in replies] == [1, 1]


def test_anthropic_gets_its_signed_thinking_back(run):
    """anomalyco/opencode#48637."""
    with Anthropic(look_up_twice) as server:
        reply = run(server, using_tools(), proposer=True)
    assert reply.text == "WORD 0 and WORD 1"
    assert json.dumps(server.calls[-1].body).count('"signature"') == 2
    assert server.refusals == []


def drop_old_turns(messages):
    return [messages[0], *messages[1:][-2:]]


def shorten_old_results(messages):
    old = [item.model_copy(update={"content": "..."}) if item.role == "tool" else item for item in messages[:-1]]
    return [*old, messages[-1]]


@pytest.mark.parametrize("trim", [drop_old_turns, shorten_old_results])
def test_a_harness_may_trim_a_history_that_has_signed_thinking(trim, run):
    """A signature is bound to all that came before it: anomalyco/opencode#46653."""

    def look_up_three_times(asked):
        return Say(calls=[("look_up", {"word": "more"})]) if len(server.calls) < 3 else "Done."

    with Anthropic(look_up_three_times) as server:
        reply = run(server, using_tools(trim))
    assert reply.text == "Done."
    assert sum(text == "MORE" for _, text in server.asked[-1].turns) == 1


def test_groq_is_asked_again_after_a_broken_tool_call(run):
    """huggingface/smolagents#1119."""
    with Groq(failing_once(TOOL_USE_FAILED)) as server:
        (reply,) = run(server, asking(question(tools=[LOOK_UP], max_tokens=1000)))
    assert reply.text == "green"
    failed, repeated = server.asked
    assert repeated.body == failed.body


# Refusals


@pytest.mark.parametrize(
    ("service", "keys", "left_out"),
    [
        (OpenAI, {}, {"temperature", "stop"}),
        (OpenAI, {"api": "responses"}, {"temperature", "stop"}),
        (OpenAI, {"reasoning_effort": "none"}, {"stop"}),
        (Anthropic, {}, {"temperature", "stop"}),
        (Gemini, {}, {"stop"}),
    ],
)
def test_a_refused_parameter_is_left_out_and_named(service, keys, left_out, run, booked):
    """johny-b/llmcomp#69, OpenHands/software-agent-sdk#1837, The-PR-Agent/pr-agent#2456, and OpenAI's SDK on `stop`.

    While a model thinks, the gateway applies `stop` itself, so that is left out for every service.
    """
    requests = [question(text, temperature=0, stop=["\n"]) for text in ("Grass?", "A lime?")]
    with service(lambda asked: "green\nIt has chlorophyll.") as server:
        replies = run(server, asking(*requests), **keys)
    assert [(reply.text, set(reply.left_out)) for reply in replies] == [("green", left_out)] * 2
    assert booked() == pytest.approx(server.bill)


@pytest.mark.parametrize(("service", "keys"), [(OpenAI, {}), (OpenAI, {"api": "responses"}), (Anthropic, {})])
def test_a_schema_that_does_not_close_its_objects(service, keys, run):
    """Strict schemas must forbid further properties: dottxt-ai/outlines#844 and ax-llm/ax#458."""
    schema = {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]}
    with service(lambda asked: '{"colour": "green"}') as server:
        (reply,) = run(server, asking(question(response_schema=schema)), **keys)
    assert json.loads(reply.text) == {"colour": "green"}
    assert '"required": ["colour"]' in json.dumps(server.calls[-1].body)


@pytest.mark.parametrize("service", [service for service in HEADINGS if service is not Ollama])
def test_a_full_context_is_told_from_other_refusals(service, run):
    """Each service has its own words, which its module quotes."""
    with service(say_green, context=4096) as server, pytest.raises(ContextLengthError):
        run(server, asking(question(HANDBOOK)))


@pytest.mark.parametrize("service", HEADINGS)
def test_another_refusal_is_given_in_the_services_words(service, run):
    """Gemini's error is a JSON list: 0xsline/OpenChatCut#6."""
    words = "The name of a tool may not start with a digit."
    with service(failing_once(Fail(400, words))) as server, pytest.raises(RefusedRequestError) as refusal:
        run(server, asking(question()))
    assert not isinstance(refusal.value, ContextLengthError)
    assert words in refusal.value.problem


def test_a_key_that_needs_a_workspace(run, monkeypatch):
    """cloudflare/cloudflare-os#402. Without the header every call is refused, so the command must stop."""
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", "wrkspc_01")
    with Anthropic(say_green, workspace="wrkspc_01") as server:
        with pytest.raises(RejectedError, match="anthropic-workspace-id"):
            run(server, asking(question()))
        (reply,) = run(server, asking(question()), block=1)
    assert reply.text == "green"


@pytest.mark.parametrize("text", [HANDBOOK, RECORDS], ids=["prose", "json"])
def test_a_prompt_that_ollama_cut_is_reported(text, run, notices):
    """ollama/ollama#17889."""
    with Ollama(say_green) as server:
        (whole,) = run(server, asking(question(text[:12_000])))
        assert not whole.prompt_cut
        notices.clear()
        (cut,) = run(server, asking(question(text)))
    assert cut.usage.input_tokens == 2050
    assert cut.prompt_cut
    assert any("context" in notice for notice in notices)


# OpenRouter


@pytest.mark.parametrize(
    "failure", [error_in_body(502, "Provider returned error"), error_in_choice(502, "Provider disconnected", "re")]
)
def test_an_outage_inside_a_200_is_never_an_answer(failure, run):
    """openrouter.ai/docs/api/reference/errors-and-debugging."""
    with OpenRouter(failing_once(failure)) as server:
        (reply,) = run(server, asking(question()))
    assert reply.text == "green"
    with OpenRouter(failing_once(failure)) as server, pytest.raises(UnavailableError):
        run(server, asking(question()), retries=0)


def test_a_refusal_inside_a_200_is_a_refusal(run):
    failure = error_in_body(400, "The image cannot be read.")
    with OpenRouter(failing_once(failure)) as server, pytest.raises(RefusedRequestError, match="cannot be read"):
        run(server, asking(question()))


def test_a_hosts_own_words_are_unwrapped(run):
    """vectorize-io/hindsight#58."""
    failure = Fail(400, "The name of a tool may not start with a digit.", {"host": "DeepInfra"})
    with OpenRouter(failing_once(failure)) as server, pytest.raises(RefusedRequestError, match="with a digit"):
        run(server, asking(question()))


@pytest.mark.parametrize(("keys", "host_count"), [({}, 1), ({"extra_body": {}}, 3)])
def test_openrouter_can_be_pinned_and_its_cost_is_booked(keys, host_count, run, booked):
    """openrouter.ai/docs/features/provider-routing."""
    with OpenRouter(say_green) as server:
        run(server, asking(*(question(f"Item {number}?", max_tokens=1000) for number in range(3))), **keys)
    assert len(set(server.hosts)) == host_count
    assert booked() == pytest.approx(server.bill)


def test_with_the_users_own_key_the_hosts_cost_is_booked_too(run, booked):
    """`usage.cost` is then only OpenRouter's fee. The source is public code that reads `is_byok`."""
    with OpenRouter(say_green, own_key=True) as server:
        run(server, asking(question(max_tokens=1000)))
    assert booked() == pytest.approx(server.bill)


# Bills


@pytest.mark.parametrize("service", [Anthropic, OpenRouter])
def test_claude_caches_what_a_harness_repeats(service, run, booked):
    """It caches only up to a `cache_control`: openrouter.ai/docs/guides/best-practices/prompt-caching."""
    requests = [question(f"Item {number}?", system=HANDBOOK, max_tokens=1000) for number in range(10)]
    with service(say_green, thinking=0) as server:
        run(server, asking(*requests), proposer=True)
    uncached_usd = sum(call.input_tokens for call in server.calls) * 2 / 1e6
    assert server.bill < 0.4 * uncached_usd
    assert booked() == pytest.approx(server.bill)


@pytest.mark.parametrize("service", [Anthropic, OpenRouter])
def test_claude_is_not_paid_to_cache_prompts_that_never_repeat(service, run):
    """A write costs a quarter more than plain input."""
    requests = [question(f"Handbook {number}\n{HANDBOOK}".replace("Rule", f"Rule {number}.")) for number in range(10)]
    with service(say_green, thinking=0) as server:
        run(server, asking(*requests), proposer=True)
    uncached_usd = sum(call.input_tokens for call in server.calls) * 2 / 1e6
    assert server.bill < 1.1 * uncached_usd


def test_a_call_below_the_long_context_tier_is_not_reserved_at_it(run, booked):
    """Haiku 5.5 costs five times as much above 100,000 tokens: genai-prices 0.4.0.

    The later prompts have 150,000 bytes and 40,000 tokens. A token for each byte would reserve $0.10 for a call that
    costs $0.005.
    """
    log = [f"Line {number}: the service answered in time.\n" for number in range(3800)]
    requests = [question("".join(log[:lines]), max_tokens=1000) for lines in (2000, 3000, 3700, 3800)]
    with Anthropic(say_green) as server:
        replies = run(server, asking(*requests), limits={"usd": 0.04})
    assert [reply.text for reply in replies] == ["green"] * 4
    assert booked() == pytest.approx(server.bill)


def test_a_call_in_the_long_context_tier_is_booked_at_it(run, booked):
    with Anthropic(say_green) as server:
        run(server, asking(question(HANDBOOK * 25, max_tokens=1000)))
    assert server.calls[0].input_tokens > 100_000
    assert booked() == pytest.approx(server.bill)
