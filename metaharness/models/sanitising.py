"""Makes a provider's response safe to store."""

import json
from collections.abc import Mapping

from metaharness.core.keys import redact
from metaharness.core.records import storable
from metaharness.models.base import Reply, ToolCall
from metaharness.models.caller import ProviderResponse

# How deep a trace nests a request or a reply. That much of the limit on nesting must be left free.
TRACE_NESTING = 8


def sanitised(response: ProviderResponse, keys: Mapping[str, str]) -> ProviderResponse:
    """Return a response that JSON can hold, without the keys. A proxy server may put its key into its reply."""
    response = response.model_copy(update={"reply": _storable_reply(response.reply)})
    if not keys:
        return response
    return ProviderResponse.model_validate(redact(response.model_dump(), keys))


def _storable_reply(reply: Reply) -> Reply:
    """Mend what JSON cannot hold. A model can produce half a character, or a number that overflows."""
    try:
        reasoning, opaque = storable([reply.reasoning, reply.opaque])
    except ValueError:
        reasoning, opaque = [], {}
    mended = {
        "text": storable(reply.text),
        "alternatives": storable(reply.alternatives),
        "tool_calls": [_storable_call(call) for call in reply.tool_calls],
        "reasoning": reasoning,
        "opaque": opaque,
    }
    return reply.model_copy(update=mended)


def _storable_call(call: ToolCall) -> ToolCall:
    """Arguments that cannot be stored as JSON are stored as raw text."""
    try:
        arguments = storable(call.arguments, depth=TRACE_NESTING)
    except ValueError:
        arguments = json.dumps(call.arguments)
    return ToolCall(id=storable(call.id), name=storable(call.name), arguments=arguments)
