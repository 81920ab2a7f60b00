"""The gateway and its parts: the budget's cap, the reply cache, prices and the throttle."""

import asyncio
import json
import logging
import math

import pytest
from support.outcomes import has_line_with
from support.providers import HELLO, PRICE, charges_in, run_with_gateway, say_hello
from support.server import KEY, SOON, Fail, Say

from metaharness.archive.storage.reply_cache import ReplyCache
from metaharness.archive.store import Archive
from metaharness.core.config import BudgetConfig, ModelConfig
from metaharness.core.errors import BudgetExhaustedError
from metaharness.core.records import Cost
from metaharness.models.base import Reply, Usage
from metaharness.models.budget import Amounts, Budget
from metaharness.models.caller import BilledResponse, Caller
from metaharness.models.gateway import Gateway
from metaharness.models.prices import Prices
from metaharness.models.throttle import Throttle


class CountingModel:
    """Answers each call with the number of calls so far."""

    identity = "counting"
    slots = 8
    calls = 0

    def input_bound(self, request, conversation):
        return 100

    async def complete(self, request, conversation):
        self.calls += 1
        return Reply(text=str(self.calls), stop_reason="stop", usage=Usage(input_tokens=10, output_tokens=1))


def counting_gateway(archive, **limits):
    config = ModelConfig.parse(provider="openai", name="m", price=PRICE)
    return Gateway(config, CountingModel(), Budget(BudgetConfig(**limits), archive))


@pytest.mark.parametrize(("limit", "cap"), [("usd", 0.02), ("tokens", 6000)])
def test_concurrent_calls_cannot_pass_the_cap(tmp_path, serve, limit, cap):
    server = serve(lambda asked: "word " * 100, delay=0.02)

    def flood(gateway):
        return asyncio.gather(*(say_hello(gateway) for _ in range(64)), return_exceptions=True)

    for _ in range(2):  # The second run starts from the journal.
        outcomes = run_with_gateway(tmp_path, server.settings(), flood, **{limit: cap})
        assert any(isinstance(outcome, BudgetExhaustedError) for outcome in outcomes)
    billed = {
        "usd": (server.input_tokens * PRICE["input"] + server.output_tokens * PRICE["output"]) / 1e6,
        "tokens": server.input_tokens + server.output_tokens,
    }
    assert 0.8 * cap < billed[limit] <= cap


def test_a_reply_that_cannot_be_stored_is_mended(tmp_path, serve):
    server = serve(lambda asked: Say("half \ud83d", [("add", '{"x": 1e999}')]))
    reply = run_with_gateway(tmp_path, server.settings()).reply
    assert (reply.text, reply.tool_calls[0].arguments) == ("half ?", '{"x": Infinity}')


def test_the_log_has_a_retry_but_no_key_and_no_text(tmp_path, serve, caplog):
    replies = iter([Fail(500, f"quoted {KEY}", headers={"retry-after": "0"}), "private"])
    with caplog.at_level(logging.DEBUG, "metaharness"):
        run_with_gateway(tmp_path, serve(lambda asked: next(replies)).settings())
    assert "TransientError" in caplog.text
    assert [text for text in (KEY, "quoted", "hello", "private") if text in caplog.text] == []


@pytest.mark.parametrize(
    ("first_fault", "fact"),
    [
        *((Fail(status, "private", headers=SOON), status) for status in (429, 500, 502, 503, 529)),
        (Fail(0), "ServerDisconnectedError"),
        (Fail(0, stall=60), "1s"),
    ],
)
def test_one_notice_names_the_first_of_several_faults(tmp_path, serve, first_fault, fact):
    replies = iter([first_fault, Fail(408, headers=SOON)])
    server = serve(lambda asked: next(replies, "OK"), strict=False)
    settings = server.settings(timeout="1s") if first_fault.stall else server.settings()
    events = []
    run_with_gateway(tmp_path, settings, emit=events.append)
    (notice,) = events
    assert has_line_with(notice.text, "scripted", fact, "again")
    assert "private" not in notice.text


@pytest.mark.unit
@pytest.mark.parametrize(
    ("role", "temperature", "is_shared"),
    [("search", None, True), ("search", 0.7, False), ("heldout", 0, True), ("heldout", None, False)],
)
def test_two_episodes_share_a_reply_unless_it_is_a_sample(tmp_path, role, temperature, is_shared):
    gateway = counting_gateway(Archive(tmp_path))
    cache = ReplyCache(tmp_path / "replies.sqlite")
    request = HELLO.model_copy(update={"temperature": temperature})

    async def call(episode):
        return await gateway.call(request, Caller(role, cache, episode=episode))

    assert [asyncio.run(call(episode)).reused for episode in ("a", "b", "a")] == [False, is_shared, True]
    assert len(charges_in(tmp_path)) == gateway.model.calls


@pytest.mark.unit
def test_cache_keys_and_cached_replies_keep_their_released_form():
    caller = Caller("search", scope=["s"], episode="e")
    assert caller.key(["m", "r"], 0) == "7b8e118fef79c2e2dcb7a57c57928cc5-1"
    assert caller.key(["m", "r"], 0.7) == "36db7ba473e2bc3684c6f5a110f5e4c9-1"
    reply = Reply(text="hi", stop_reason="stop", usage=None).model_dump()
    answer = {"status": 200, "type": "application/json", "body": "{}"}
    delivery = {"reply": reply, "answer": answer, "ids": {}}
    stored = {"delivery": delivery, "cost": Cost().model_dump(), "seconds": 1.0, "charge": 3}
    assert json.loads(BilledResponse.model_validate_json(json.dumps(stored)).model_dump_json()) == stored


@pytest.mark.unit
def test_each_reserve_is_out_of_reach_of_the_roles_before_it(tmp_path):
    budget = Budget(BudgetConfig(tokens=1000), Archive(tmp_path))
    budget.heldout_reserve = Amounts(tokens=300)
    budget.evaluation_reserve = Amounts(tokens=200)
    assert [budget.left("tokens", role) for role in ("heldout", "search", "proposer")] == [1000, 700, 500]
    assert budget.left("usd", "search") == math.inf
    assert [budget.short_of(Amounts(tokens=600), role) for role in ("search", "smoke")] == [None, "tokens"]


@pytest.mark.unit
def test_an_unsettled_call_counts_at_its_worst_until_its_reply_is_reused(tmp_path):
    killed = Budget(BudgetConfig(), Archive(tmp_path))
    reservation = asyncio.run(killed.reserve("search", "m", Cost(input_tokens=500)))
    resumed = Budget(BudgetConfig(), Archive(tmp_path))
    assert resumed.spent.tokens == 500
    resumed.reuse(reservation.id, Cost(input_tokens=20))
    assert resumed.spent.tokens == 20


@pytest.mark.unit
@pytest.mark.parametrize(("tokens", "expected"), [(50_000, 16_000), (10_000, 9000), (100, 2000)])
def test_a_proposers_reply_is_shortened_to_fit_the_budget(tmp_path, tokens, expected):
    request = HELLO.model_copy(update={"max_tokens": 16_000})
    fitted = counting_gateway(Archive(tmp_path), tokens=tokens).fit_to_budget(request, Caller("proposer"))
    assert fitted.max_tokens == expected


@pytest.mark.unit
@pytest.mark.parametrize(
    ("provider", "name", "usd"),
    [
        ("anthropic", "claude-haiku-4-5", 0.006),
        ("openai", "gpt-4o-mini", 0.00075),
        ("openai", "mine", None),
        ("local", "any", 0),
    ],
)
def test_known_models_need_no_price(provider, name, usd):
    cost = Prices(ModelConfig.parse(provider=provider, name=name)).cost(Usage(input_tokens=1000, output_tokens=1000))
    assert cost.usd == pytest.approx(usd)


@pytest.mark.unit
@pytest.mark.parametrize(("provider", "usd"), [("anthropic", 2.5), ("openai", 2)])
def test_the_worst_case_includes_writing_to_the_prompt_cache(provider, usd):
    prices = Prices(ModelConfig.parse(provider=provider, name="m", price=PRICE))
    assert prices.worst(1_000_000, 0).usd == pytest.approx(usd)


@pytest.mark.unit
def test_the_throttle_falls_once_for_calls_that_fail_together_and_then_recovers():
    throttle = Throttle(100)

    async def hold_a_slot():
        async with throttle.slot():
            await asyncio.sleep(0)

    async def run_eight():
        await asyncio.gather(*(hold_a_slot() for _ in range(8)))

    asyncio.run(run_eight())
    for _ in range(8):
        throttle.note_failure(started_at=0, overloaded=True)
    assert throttle.limit == 4
    for _ in range(1000):
        throttle.note_success()
    assert throttle.limit == 100
