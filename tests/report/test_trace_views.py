"""Traces as conversations, and the step at which two traces first differ."""

import pytest

from metaharness.report.builders.diff import find_divergence
from metaharness.report.renderers.conversation import Turn, turns

pytestmark = pytest.mark.unit


def trace_with_a_tool_call(call_id, final_reply):
    """Return three steps: the model calls a tool, the tool runs, and the model replies."""
    calls = [{"id": call_id, "name": "look", "arguments": {}}]
    question = {"role": "user", "content": "Go"}
    history = [
        question,
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "content": "a cat", "tool_call_id": call_id},
    ]
    return [
        {"kind": "model", "request": {"messages": [question]}, "reply": {"text": "", "tool_calls": calls}},
        {"kind": "action", "name": "look", "arguments": {}, "result": "a cat"},
        {"kind": "model", "request": {"messages": history}, "reply": {"text": final_reply, "tool_calls": []}},
    ]


def test_the_ids_of_tool_calls_and_printed_text_are_no_difference():
    noisy = [{"kind": "output", "text": "noise"}, *trace_with_a_tool_call("y", "cat")]
    assert find_divergence(trace_with_a_tool_call("x", "cat"), noisy).step is None


def test_traces_diverge_at_the_first_step_that_differs():
    cat = trace_with_a_tool_call("x", "cat")
    dog = trace_with_a_tool_call("y", "dog")
    assert find_divergence(cat, dog) == (3, cat[:2], cat[2:], dog[2:])


def test_a_trace_that_ends_early_diverges_at_its_end():
    whole = trace_with_a_tool_call("x", "cat")
    assert find_divergence(whole[:2], whole) == (3, whole[:2], [], whole[2:])


def test_a_conversation_shows_nothing_twice():
    trace = trace_with_a_tool_call("x", "cat")
    expected = [Turn("user", "Go"), Turn("call", "{}", "look"), Turn("tool", "a cat", "look"), Turn("reply", "cat")]
    assert turns(trace) == expected
    assert turns(trace[1:], before=trace[:1]) == expected[2:]
