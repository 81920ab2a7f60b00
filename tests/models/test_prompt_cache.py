"""Where requests are marked for Claude's prompt cache. tests/services checks the bills that result."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metaharness.models.base import Message, Request, Tool
from metaharness.models.conversation import EarlierTurn
from metaharness.models.prompt_cache import PromptCache
from metaharness.models.providers.requests import messages_request

pytestmark = pytest.mark.unit

RULES = "".join(f"Rule {number}: be kind.\n" for number in range(200))


def request(*texts, **more):
    roles = ["user", "assistant"]
    messages = [Message(role=roles[index % 2], content=text) for index, text in enumerate(texts)]
    return Request(messages=messages, max_tokens=16, **more)


def marks_of(*requests):
    cache = PromptCache()
    return [cache.breakpoints(one, is_conversation=False) for one in requests]


def test_the_lines_that_prompts_share_are_marked_at_one_place():
    prompts = [f"{RULES}Question:\n{text}" for text in ("a", "b\nmore", "b\nother")]
    end_of_shared = {0: [len(f"{RULES}Question:\n")]}
    assert marks_of(*map(request, prompts)) == [{}, end_of_shared, end_of_shared]


def test_a_conversation_is_marked_at_its_last_two_ends():
    marks = marks_of(request(RULES), request(RULES, "a", "bb"), request(RULES, "a", "bb", "c", "ddd"))
    assert marks[2] == {2: [2], 4: [3]}


def test_a_text_is_not_split_beside_tools():
    tools = [Tool(name="add")]
    assert marks_of(request(f"{RULES}a", tools=tools), request(f"{RULES}b", tools=tools)) == [{}, {}]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([RULES, "\n", " ", "\r\n", "word"]), max_size=5).map("".join), max_size=5))
def test_marking_keeps_the_text_and_makes_no_blank_block(prompts):
    cache = PromptCache()
    for prompt in filter(str.strip, prompts):
        asked = request(prompt, system=prompts[0])
        body = messages_request(asked, [EarlierTurn()] * 2, cache.breakpoints(asked, is_conversation=False))
        texts = [block["text"] for block in body["messages"][0]["content"]]
        assert "".join(texts) == prompt and all(text.strip() for text in texts)
        assert json.dumps(body).count("cache_control") <= 4
