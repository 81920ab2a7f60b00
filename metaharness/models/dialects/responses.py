"""OpenAI Responses."""

from typing import Literal

from metaharness.core.records import Json
from metaharness.models.base import Message, Reply, ToolCall
from metaharness.models.dialects.base import Body, role_of, text_of, tool_call
from metaharness.models.dialects.chat import usage_of

_STAGES: dict[str, Json] = {
    "response.created": "opening",
    "response.queued": "opening",
    "response.in_progress": "opening",
    "response.completed": "end",
    "response.incomplete": "end",
    "response.failed": "error",
    "error": "error",
}
_UNSPOKEN = ("reasoning", "additional_tools")


class Responses:
    title = "OpenAI Responses"
    provider = "openai"
    path = "/responses"
    limit = "max_output_tokens"
    read: tuple[str, ...] = ("instructions", "input", "tools")

    def conversation(self, body: Body) -> tuple[str, list[Message]]:
        given = body.get("input") or []
        messages: list[Message] = []
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
            kind = item.get("type") or "message"
            if call := _call(item):
                said = messages.pop() if messages and messages[-1].role == "assistant" else Message(role="assistant")
                messages.append(said.model_copy(update={"tool_calls": [*said.tool_calls, call]}))
            elif kind.endswith("_output") and item.get("call_id"):
                result = text_of(item.get("output", item))
                messages.append(Message(role="tool", tool_call_id=item["call_id"], content=result))
            elif kind not in _UNSPOKEN:
                messages.append(Message(role=role_of(item), content=text_of(item.get("content", item))))
        return text_of(body.get("instructions")), messages

    def reply(self, body: Body) -> Reply:
        items = body["output"]
        calls = [call for item in items if (call := _call(item))]
        cut = (body.get("incomplete_details") or {}).get("reason")
        thoughts = [item for item in items if item.get("type") == "reasoning"]
        return Reply(
            text=text_of([item.get("content") for item in items if item.get("type") == "message"]),
            tool_calls=calls,
            stop_reason="refusal"
            if cut == "content_filter"
            else "length"
            if cut
            else "tool_calls"
            if calls
            else "stop",
            usage=usage_of(body.get("usage") or {}, "input_tokens", "output_tokens"),
            reasoning=[text for item in thoughts if (text := text_of(item.get("summary") or item.get("content")))],
        )

    def stage(self, event: Body) -> Literal["opening", "content", "end", "error"]:
        return _STAGES.get(event.get("type", ""), "content")  # type: ignore[no-any-return]

    def assemble(self, events: list[Body]) -> Body:
        whole = next((event["response"] for event in events if self.stage(event) == "end"), None)
        if whole is None:
            raise ValueError("the stream stops short")
        done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
        return {**whole, "output": whole.get("output") or done}  # some servers do not repeat the items at the end


def _call(item: Body) -> ToolCall | None:
    kind = item.get("type") or ""
    if not (kind.endswith("_call") and item.get("call_id")):
        return None
    arguments = next((item[name] for name in ("arguments", "input", "action", "operation") if name in item), None)
    return tool_call(item["call_id"], item.get("name") or kind.removesuffix("_call"), arguments)
