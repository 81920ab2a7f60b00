"""OpenAI's Chat Completions and Responses, with models that reason unless they are told not to.

Sources:
- Tools are refused on Chat Completions: BerriAI/litellm#34569, and GoogleChromeLabs/webmcp-tools#417 for the body.
- `temperature`: johny-b/llmcomp#69 on Chat Completions, OpenHands/software-agent-sdk#1837 on Responses.
- The efforts: livekit/agents#7169. The least `max_output_tokens`: earendil-works/pi#6265.
- A limit that thinking uses up is an error: BerriAI/litellm#26987. I found no rule for when it is an empty reply.
- A reasoning item that was not stored: vercel/ai#7543. Strict schemas: dottxt-ai/outlines#844.
- The `openai` package's types: that `stop` is refused, the implicit cache breakpoint, encrypted reasoning, the usage.
- The words for `stop`, `max_tokens` and a full context are as public code quotes them, with no thread to name.
"""

from support.services.base import CHAT, RESPONSES, Price, Service, has_open_object
from support.services.prompts import PromptCache

_EFFORTS = ("none", "low", "medium", "high", "xhigh")
_MIN_OUTPUT_TOKENS = 16


class OpenAI(Service):
    """With `cut_off_is_error`, Chat Completions answers 400 if thinking uses up the limit, and not an empty reply."""

    dialects = {"/chat/completions": CHAT, "/responses": RESPONSES}
    prices = {
        "gpt-6-luna": Price(0.1, 0.5, 0.01, 0.125, 272_000, Price(0.2, 0.75, 0.02, 0.25)),
        "gpt-6-sol": Price(2, 10, 0.2, 2.5, 272_000, Price(4, 15, 0.4, 5)),
    }
    context = 1_050_000

    def __init__(self, script, cut_off_is_error=False, **options):
        super().__init__(script, **options)
        self._cut_off_is_error = cut_off_is_error
        self._cache = PromptCache(min_tokens=1024)
        self._encrypted = {}  # By the id of each reasoning item.

    def check(self, call):
        if call.dialect is CHAT:
            self._check_chat(call)
        else:
            self._check_responses(call)
        effort = self.effort(call)
        if effort and effort not in _EFFORTS:
            message = f"Unsupported value: 'reasoning_effort' does not support '{effort}' with this model. "
            message += f"Supported values are: {', '.join(map(repr, _EFFORTS))}."
            raise self.error(message, param="reasoning_effort", code="unsupported_value")
        if call.input_tokens > self.context:
            message = "Your input exceeds the context window of this model. Please adjust your input and try again."
            raise self.error(message, param="input", code="context_length_exceeded")
        call.dialect.check_request(call.body)

    def limit(self, call):
        return call.body.get("max_output_tokens") or super().limit(call)

    def effort(self, call):
        return call.body.get("reasoning_effort") or call.body.get("reasoning", {}).get("effort")

    def use_cache(self, call):
        return self._cache.use(call.model, call.blocks, [len(call.blocks) - 1])

    def finish(self, call, reply):
        details = {"reasoning_tokens": call.thinking_tokens}
        if call.dialect is CHAT:
            reply["usage"]["completion_tokens_details"] = details
            if not call.say.calls:
                reply["choices"][0]["message"]["content"] = call.say.text
            return
        reply["usage"]["output_tokens_details"] = details
        if call.say.cut_off:
            reply.update(status="incomplete", incomplete_details={"reason": "max_output_tokens"})
        if call.thinking_tokens:
            item_id = f"rs_{next(self._ids)}"
            encrypted = self._encrypted[item_id] = item_id + "gAAA" * call.thinking_tokens
            item = {"type": "reasoning", "id": item_id, "summary": [], "encrypted_content": encrypted}
            reply["output"].insert(0, item)

    def _check_chat(self, call):
        body = call.body
        reasons = self.effort(call) != "none"
        if "max_tokens" in body:
            message = "Unsupported parameter: 'max_tokens' is not supported with this model. "
            message += "Use 'max_completion_tokens' instead."
            raise self.error(message, param="max_tokens", code="unsupported_parameter")
        if "stop" in body:
            message = "Unsupported parameter: 'stop' is not supported with this model."
            raise self.error(message, param="stop", code="unsupported_parameter")
        if reasons and body.get("temperature", 1) != 1:
            message = f"Unsupported value: 'temperature' does not support {body['temperature']:g} with this model. "
            message += "Only the default (1) value is supported."
            raise self.error(message, param="temperature", code="unsupported_value")
        if reasons and body.get("tools"):
            message = f"Function tools with reasoning_effort are not supported for {call.model} in "
            message += (
                "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'."
            )
            raise self.error(message, param="reasoning_effort")
        self._check_format(body.get("response_format", {}).get("json_schema", {}), "response_format")
        if self._cut_off_is_error and self.thinking_wanted(call) >= self.limit(call):
            message = "Could not finish the message because max_tokens or model output limit was reached. "
            raise self.error(message + "Please try again with higher max_tokens.")

    def _check_responses(self, call):
        body = call.body
        if self.limit(call) < _MIN_OUTPUT_TOKENS:
            message = "Invalid 'max_output_tokens': integer below minimum value. "
            message += f"Expected a value >= {_MIN_OUTPUT_TOKENS}, but got {self.limit(call)} instead."
            raise self.error(message, param="max_output_tokens", code="integer_below_min_value")
        if self.effort(call) != "none" and body.get("temperature", 1) != 1:
            message = "Unsupported parameter: 'temperature' is not supported with this model."
            raise self.error(message, param="temperature")
        self._check_format(body.get("text", {}).get("format", {}), "text.format.schema")
        items = [] if isinstance(body["input"], str) else body["input"]
        for item in items:
            is_needed = item.get("type") == "reasoning" and body.get("store") is False
            if is_needed and item.get("encrypted_content") != self._encrypted[item["id"]]:
                message = f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to "
                message += "false. Try again with `store` set to true, or remove this item from your input."
                raise self.error(message, 404, param="input")

    def _check_format(self, output_format, param):
        if output_format.get("strict") and has_open_object(output_format["schema"]):
            message = f"Invalid schema for response_format '{output_format['name']}': In context=(), "
            raise self.error(
                message + "'additionalProperties' is required to be supplied and to be false.", param=param
            )
