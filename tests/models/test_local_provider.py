"""What the local provider does beyond the conformance suite, with the real model."""

import asyncio

import pytest
from support.providers import open_local_model

from metaharness.models.base import ConversationState, Message, Request

pytestmark = [pytest.mark.long, pytest.mark.slow]


@pytest.fixture
def model(pytestconfig):
    return open_local_model(pytestconfig)


def complete(model, request):
    return asyncio.run(model.complete(request, ConversationState()))


def test_stops_limits_and_sampling(model):
    def ask(text, max_tokens=20, **options):
        request = Request(messages=[Message(role="user", content=text)], max_tokens=max_tokens, **options)
        reply = complete(model, request)
        assert reply.usage.input_tokens == model.input_bound(request, ConversationState())
        return reply

    question = "What is the capital of France?"
    first, *repeats = (ask(question, system="Answer in one sentence.") for _ in range(4))
    assert "Paris" in first.text
    assert repeats == [first] * 3, "caching the prefix must change no reply"
    stopped = ask(question, stop=["Paris"])
    assert stopped.text and "Paris" not in stopped.text and stopped.stop_reason == "stop"
    cut_off = ask(question, max_tokens=2)
    assert (cut_off.usage.output_tokens, cut_off.stop_reason) == (2, "length")
    samples = {ask("Name a word.", temperature=2, max_tokens=6).text for _ in range(3)}
    assert len(samples) > 1


def test_calls_are_batched_and_no_reply_changes(model):
    things = ["cat", "dog", "car", "tree", "book", "ship", "very old clock"]
    requests = [
        Request(messages=[Message(role="user", content=f"Describe a {thing}.")], max_tokens=3 + number, stop=["that"])
        for number, thing in enumerate(things)
    ]

    async def run_together():
        pending = await asyncio.gather(*map(model.queue, requests * model.slots))
        running_at_once = sum(not reply.done() for reply in pending)
        return running_at_once, await asyncio.gather(*pending)

    running_at_once, replies = asyncio.run(run_together())
    assert running_at_once > model.slots
    assert replies == [complete(model, request) for request in requests] * model.slots
