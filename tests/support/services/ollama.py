"""Ollama's OpenAI-compatible API, which cuts a long prompt without saying so.

Sources:
- A prompt that overflows is cut to half of the context and two tokens: ollama/ollama#17427 and #17889. Its start is
  lost, and only the count of tokens shows it: ollama/ollama#3839.
- `reasoning`, with an empty `content`: ollama/ollama#15288. The efforts: DevEmperor/DictateKeyboard#186.
- The usage, and that only `max_tokens` limits a reply: openai/openai.go in ollama/ollama, in a version of 2024.
"""

from support.services.base import FREE, Service, use_plain_usage

_EFFORTS = (None, "none", "low", "medium", "high", "max")


class Ollama(Service):
    """The script still sees the whole of a prompt that was cut."""

    prices = {"gpt-oss:20b": FREE}
    context = 4096
    needs_key = False

    def check(self, call):
        if self.effort(call) not in _EFFORTS:
            raise self.error(f"invalid reasoning value: '{self.effort(call)}'")
        if call.input_tokens > self.context:
            call.input_tokens = self.context // 2 + 2

    def limit(self, call):
        return call.body.get("max_tokens", self.context)

    def finish(self, call, reply):
        use_plain_usage(call, reply)
        reply["system_fingerprint"] = "fp_ollama"
        message = reply["choices"][0]["message"]
        message["content"] = call.say.text
        if call.thinking_tokens:
            message["reasoning"] = call.thinking
