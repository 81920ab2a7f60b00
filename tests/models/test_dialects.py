"""Each dialect reads what it writes, and the guard refuses what would reach past the sandbox."""

import asyncio
import json

import pytest

from metaharness.models.base import Reply, ToolCall, Usage
from metaharness.models.dialects import DIALECTS, MESSAGES
from metaharness.models.dialects.sse import read_events, write_events
from metaharness.models.errors import RefusedRequestError
from metaharness.models.proxy import guard

pytestmark = pytest.mark.unit
every_dialect = pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
USAGE = Usage(input_tokens=7, output_tokens=3)
REPLIES = [
    Reply(text="cut", stop_reason="length", usage=USAGE),
    Reply(
        text="Wait.", tool_calls=[ToolCall(id="1", name="f", arguments={"a": 1})], stop_reason="tool_calls", usage=USAGE
    ),
]


@every_dialect
@pytest.mark.parametrize("reply", REPLIES)
def test_a_reply_reads_back_whole_and_streamed(dialect, reply):
    assert dialect.read_reply(dialect.write_reply(reply, "m")) == reply
    assert dialect.read_reply(dialect.join_stream(dialect.write_stream(reply, "m"))) == reply


@every_dialect
def test_a_stream_that_stops_short_is_an_error(dialect):
    with pytest.raises(ValueError):
        dialect.join_stream(dialect.write_stream(REPLIES[0], "m")[:-2])


def test_events_are_found_however_the_stream_is_cut():
    events = [{"type": "a", "text": "é"}, {"b": 1}]
    stream = write_events(events, end_with_done=False).replace("\n", "\r\n").encode()

    async def byte_by_byte():
        for byte in stream:
            yield bytes([byte])

    async def read():
        return [json.loads(event.data) async for event in read_events(byte_by_byte())]

    assert asyncio.run(read()) == events


@pytest.mark.parametrize(("max_tokens", "budget"), [(9000, 8000), (4000, 2000), (1500, 1024), (1000, None)])
def test_the_thinking_budget_stays_below_the_limit(max_tokens, budget):
    body = MESSAGES.prepare_to_forward({"thinking": {"type": "enabled", "budget_tokens": 8000}}, max_tokens)
    assert (body["max_tokens"], body["thinking"].get("budget_tokens")) == (max_tokens, budget)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"tools": [{"type": "shell", "environment": {"type": "container"}}]}, "code_execution"),
        ({"messages": [{"content": [{"type": "tool_addition", "tool": {"type": "mcp"}}]}]}, "remote_mcp"),
        ({"input": [{"type": "input_file", "file_url": "http://127.0.0.1:9/a"}]}, "web_search"),
        ({"tools": [{"type": "never_heard_of"}]}, "never_heard_of"),
        ({"conversation": "abc"}, "`conversation`"),
        ({"input": [{"id": "someone_elses"}]}, "`id`"),
    ],
)
def test_the_guard_refuses_and_names_the_cause(body, named):
    with pytest.raises(RefusedRequestError, match=named):
        guard.check_request(body, [], {"mine": 40}, "model")


@pytest.mark.parametrize(
    ("body", "hidden_tokens"),
    [
        ({"tools": [{"type": "shell"}, {"name": "f", "input_schema": {"url": "http://127.0.0.1:9"}}]}, 0),
        ({"previous_response_id": "mine"}, 40),
        ({"input": [{"type": "input_image", "image_url": "data:image/png;base64,"}]}, 5000),
    ],
)
def test_the_guard_counts_the_tokens_that_a_request_hides(body, hidden_tokens):
    assert guard.check_request(body, [], {"mine": 40}, "model") == hidden_tokens


def test_a_request_is_pinned_to_the_projects_model_and_tariff():
    body = {"model": "other", "service_tier": "priority", "system": [{"cache_control": {"ttl": "1h"}}]}
    assert guard.pin_model(body, "ours") == {"model": "ours", "system": [{"cache_control": {}}]}
