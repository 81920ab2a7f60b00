"""Gemini's OpenAI-compatible API, with Gemini 3 models.

Sources:
- The address: ai.google.dev/gemini-api/docs/openai.
- `completion_tokens` leaves thinking out, and `total_tokens` has it: Clarifai/clarifai-python#978.
- The thought signature, its place, and that an error is a JSON list: 0xsline/OpenChatCut#6.
- Unknown fields: liliMozi/openhanako#394 and MinLL/SkyrimNet-GamePlugin#77.
- The words for a full context are as public code quotes them, with no thread to name.
- I found no source for the list of known fields, for the cache's minimum, or for a cut-off message having no `content`.
"""

from support.services.base import Price, RefusalError, Service
from support.services.prompts import PromptCache

_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 503: "UNAVAILABLE"}
_KNOWN_FIELDS = {
    *("model", "messages", "tools", "tool_choice", "max_tokens", "max_completion_tokens", "temperature", "top_p"),
    *("stop", "n", "stream", "stream_options", "response_format", "reasoning_effort", "extra_body"),
}


class Gemini(Service):
    base_path = "/v1beta/openai"
    prices = {
        "gemini-3.5-flash-lite": Price(0.3, 2.5, 0.03),
        "gemini-3.1-pro-preview": Price(2, 12, 0.2, long_from=200_000, long=Price(4, 18, 0.4)),
    }
    context = 1_048_576

    def __init__(self, script, **options):
        super().__init__(script, **options)
        self._cache = PromptCache(min_tokens=4096)
        self._signatures = {}  # By the id of the first tool call of each reply.

    def error(self, message, status=400):
        error = {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}
        return RefusalError(status, [{"error": error}])

    def check(self, call):
        unknown_fields = sorted(call.body.keys() - _KNOWN_FIELDS)
        if unknown_fields:
            raise self.error(f'Invalid JSON payload received. Unknown name "{unknown_fields[0]}": Cannot find field.')
        if call.input_tokens > self.context:
            message = f"The input token count ({call.input_tokens}) exceeds the maximum number of tokens allowed "
            raise self.error(f"{message}({self.context}).")
        for position, message in enumerate(call.body["messages"]):
            if message.get("tool_calls"):
                self._check_signature(message["tool_calls"][0], position)

    def use_cache(self, call):
        read_tokens, _ = self._cache.use(call.model, call.blocks, [len(call.blocks) - 1])
        return read_tokens, 0

    def finish(self, call, reply):
        reply["usage"] = {
            "prompt_tokens": call.input_tokens,
            "completion_tokens": call.answer_tokens,
            "total_tokens": call.input_tokens + call.output_tokens,
        }
        if call.read_tokens:
            reply["usage"]["prompt_tokens_details"] = {"cached_tokens": call.read_tokens}
        message = reply["choices"][0]["message"]
        if not call.say.text:
            del message["content"]
        if call.say.calls:
            first_call = message["tool_calls"][0]
            signature = self._signatures[first_call["id"]] = first_call["id"] + "EjQK" * call.thinking_tokens
            first_call["extra_content"] = {"google": {"thought_signature": signature}}

    def _check_signature(self, tool_call, position):
        signature = tool_call.get("extra_content", {}).get("google", {}).get("thought_signature")
        if signature is None or signature != self._signatures.get(tool_call["id"]):
            raise self.error(
                "Function call is missing a thought_signature in functionCall parts. This is required for tools to "
                "work correctly, and missing thought_signature may lead to degraded model performance. Additional "
                f"data, function call `default_api:{tool_call['function']['name']}` , position {position}. Please "
                "refer to https://ai.google.dev/gemini-api/docs/thought-signatures for more details."
            )
