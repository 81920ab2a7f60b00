"""Groq, which answers 400 when the model writes a tool call that cannot be read.

Sources:
- The error's body: huggingface/smolagents#1119. That another attempt mends it: langchain-ai/langchain#30707.
- The words for a full context are as public code quotes them. I found no source for where the thinking is returned.
"""

from support.server import Fail
from support.services.base import Price, Service, use_plain_usage

TOOL_USE_FAILED = Fail(
    400,
    "Failed to call a function. Please adjust your prompt. See 'failed_generation' for more details.",
    {"code": "tool_use_failed", "failed_generation": '<function=read={"path": "notes"}</function>'},
)


class Groq(Service):
    base_path = "/openai/v1"
    prices = {"openai/gpt-oss-120b": Price(0.33, 0.71)}
    context = 131_072

    def check(self, call):
        if call.input_tokens > self.context:
            raise self.error("Please reduce the length of the messages or completion.", param="messages")

    def finish(self, call, reply):
        use_plain_usage(call, reply)
        reply["choices"][0]["message"].update(content=call.say.text, reasoning=call.thinking)
