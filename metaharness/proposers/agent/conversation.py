"""The agent's messages, kept within its context."""

from metaharness.core.records import as_text
from metaharness.models.base import Message, Reply

_CHARACTERS_PER_TOKEN = 2.5  # on the low side, as suits JSON and hashes
_FIXED_TOKENS = 1500  # the system prompt and the tools


def _clip(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[:size]} [...]"


class Conversation:
    """It only grows, so that the provider's prompt cache holds. When full, it starts again from a recap."""

    def __init__(self, brief: str, context: int) -> None:
        self._brief = Message(role="user", content=brief)
        self._context = context
        self._steps: list[str] = []
        self._latest = ""
        self.messages = [self._brief]
        self.page = min(16_000, context // 3)  # characters in one tool result

    @property
    def reply_room(self) -> int:
        return self._context // 4

    def add(self, reply: Reply, results: list[str], remark: str = "") -> None:
        # Some servers refuse a history that holds the malformed arguments which they sent themselves.
        calls = [
            call if isinstance(call.arguments, dict) else call.model_copy(update={"arguments": {}})
            for call in reply.tool_calls
        ]
        answers = [
            Message(role="tool", tool_call_id=call.id, content=result or "(no output)")
            for call, result in zip(calls, results, strict=True)
        ]
        answers += [Message(role="user", content=remark)] if remark else []
        said = Message(role="assistant", content=reply.text or ("" if calls else "(no reply)"), tool_calls=calls)
        self.messages = [*self.messages, said, *answers]

        self._steps += [f"You said: {_clip(reply.text, 1500)}"] if reply.text else []
        for call, result in zip(calls, results, strict=True):
            self._steps.append(f"{call.name} {_clip(as_text(call.arguments), 200)} -> {_clip(result, 120)!r}")
        self._latest = "\n\n".join(answer.content for answer in answers)
        if reply.usage:
            size = reply.usage.input_tokens + reply.usage.output_tokens + _tokens(answers)
        if not reply.usage or size < _tokens(self.messages) / 4:  # a server that does not count, or miscounts
            size = _FIXED_TOKENS + _tokens(self.messages)
        if size + self.reply_room > self._context:
            self._restart()

    def shrink(self) -> bool:
        """After a refusal: assume half the context. False if there is nothing left to cut."""
        if not self._steps or self._context < 8000:
            return False
        self._context //= 2
        self._restart()
        return True

    def _restart(self) -> None:
        free = self._context - self.reply_room - _FIXED_TOKENS - _tokens([self._brief])
        room = max(1000, int(free * _CHARACTERS_PER_TOKEN))
        steps = "\n".join(self._steps)[-room // 4 :]
        recap = (
            "Your context was full, so the conversation starts again here. Your files are as you left them, and "
            "notes/ is the place for what you must not forget.\n\n"
            f"Your steps so far, shortened:\n{steps}\n\nThe latest results:\n{_clip(self._latest, room // 2)}"
        )
        self.messages = [self._brief, Message(role="user", content=recap)]


def _tokens(messages: list[Message]) -> int:
    return int(
        sum(len(message.model_dump_json(exclude_defaults=True).encode()) for message in messages)
        / _CHARACTERS_PER_TOKEN
    )
