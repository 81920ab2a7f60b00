"""The model's side: its tools, and the reading of its replies."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

SYSTEM = """You control a forager on flat ground. Keep it fed. Hunger runs from 0 to 1, and near 1 it freezes.
Never let it eat when hunger is low: 1000 nutrients lower hunger by 0.1, and eating past 0 harms it.
It has two hands. Food rots, also in its hands. Walking tires it and makes it hungry faster than resting.
Set one goal at a time with a tool. You are then told whether it succeeded, with a log.
When nothing more is needed for now, reply OVER."""

# A tool's one parameter, that parameter's type, and what the tool does.
GOALS = {
    "gather": ("id", "string", "Walk to a food in sight and pick it up. With no id, the nearest."),
    "eat": ("id", "string", "Eat a food that it is holding. With no id, the one held longest."),
    "explore": ("direction", "string", "Walk left or right until new food is in sight."),
    "rest": ("ticks", "integer", "Rest for some ticks."),
}
TOOLS = [
    {"name": name, "description": does, "parameters": {"type": "object", "properties": {parameter: {"type": kind}}}}
    for name, (parameter, kind, does) in GOALS.items()
]
IN_TEXT = "\n".join(
    [SYSTEM, "Reply with one line: OVER, or one of these tools."]
    + [f"{name}({parameter}): {does}" for name, (parameter, _, does) in GOALS.items()]
)
QUESTION = "\nWhich tool do you call?"
CALL = re.compile(rf"\b({'|'.join(GOALS)})\(\s*(?:\w+\s*[:=]\s*)?[\"']?([^\"')]*)[\"']?\s*\)", re.IGNORECASE)
# All before a closing tag is thinking, because a chat template may have written the opening tag.
THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*", re.DOTALL)
OVER = re.compile(r"^\W*OVER\b|\bOVER\W*$", re.MULTILINE)


@dataclass
class Call:
    """`argument` is None if it was left out. Only a provider's own tool calls have an `id`."""

    goal: str
    argument: Any
    id: str | None = None


def _from_provider(call: Any) -> Call:
    if not isinstance(call.arguments, dict):  # the model's raw text, which was no JSON object
        return Call(call.name, call.arguments, call.id)
    return Call(call.name, next(iter(call.arguments.values()), None), call.id)


class Mind:
    """Uses the provider's tool calls. Where those are refused, as by the local model, a call is a line of text.

    `examples` are turns that show the model such lines.
    """

    def __init__(self, ctx: Any, examples: list[tuple[str, str]]) -> None:
        self._ctx = ctx
        self._examples = [
            message
            for asked, answer in examples
            for message in ({"role": "user", "content": asked}, {"role": "assistant", "content": answer})
        ]
        self._has_tools: bool | None = None
        self._messages: list[dict[str, Any]] = []

    def begin(self, situation: str) -> None:
        self._messages = [{"role": "user", "content": situation}]

    def tell(self, news: str, call: Call) -> None:
        role = {"role": "tool", "tool_call_id": call.id} if call.id else {"role": "user"}
        self._messages.append({**role, "content": news})

    def ask(self) -> list[Call] | None:
        """The goals that it sets. None is OVER, and an empty list is a reply that could not be understood."""
        reply = self._reply()
        text = THINKING.sub("", reply.text).strip() or "..."
        self._messages.append({"role": "assistant", "content": text, "tool_calls": reply.tool_calls})
        if reply.tool_calls:
            return [_from_provider(call) for call in reply.tool_calls]
        if not self._has_tools and (written := CALL.search(text)):
            return [Call(written[1].lower(), written[2].strip() or None)]
        return None if OVER.search(text) else []

    def _reply(self) -> Any:
        if self._has_tools is not False:
            try:
                reply = self._ctx.model(self._messages, system=SYSTEM, tools=TOOLS, max_tokens=1024)
            except self._ctx.ModelError:
                if self._has_tools:
                    raise
                self._has_tools = False
            else:
                self._has_tools = True
                return reply
        messages = [
            {**message, "content": message["content"] + QUESTION} if message["role"] == "user" else message
            for message in [*self._examples, *self._messages]
        ]
        return self._ctx.model(messages, system=IN_TEXT, max_tokens=128)
