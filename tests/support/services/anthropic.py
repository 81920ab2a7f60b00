"""Anthropic's Messages API, with the Claude 5.5 models and an account on which signed thinking is enforced.

Sources:
- Thinking is on by default, and what each model refuses: platform.claude.com/docs/en/models/sonnet-5-5/
  whats-new-sonnet-5-5 and .../haiku-5-5/whats-new-haiku-5-5. The words of the errors about `thinking` and
  `tool_choice`, and about a full context, are as public code quotes them, with no thread to name.
- `temperature`: The-PR-Agent/pr-agent#2456. Schemas: ax-llm/ax#458. The workspace: cloudflare/cloudflare-os#402.
- Signed thinking: anomalyco/opencode#48637 for the words, and anomalyco/opencode#46653 for the rule.
- The cache's minimum: openrouter.ai/docs/cookbook/evaluate-and-optimize/model-migrations/claude-5-5. Its lookback of
  20 blocks: gitlab.com/vglafirov/gitlab-ai-provider/commit/5f2e13e.
- The `anthropic` package's types: the usage, the efforts, omitted thinking and `block_binding`.
"""

from support.services.base import MESSAGES, Price, RefusalError, Service, has_open_object
from support.services.prompts import PromptCache, blocks_of, parts_of, prefix_digests

HAIKU = "claude-haiku-5-5"
SONNET = "claude-sonnet-5-5"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 404: "not_found_error"}
_REFUSED_THINKING = {
    (HAIKU, "between_tools"): '"thinking.type.between_tools" is not supported for this model.',
    (SONNET, "disabled"): (
        'To turn thinking off on this model, send "thinking": {"type": "between_tools"} instead of '
        '{"type": "disabled"}.'
    ),
}


def claude_cache():
    return PromptCache(min_tokens=512, lookback=20)


class Anthropic(Service):
    """With a `workspace`, the key belongs to no single workspace, so each request must name that one."""

    base_path = ""
    dialects = {"/v1/messages": MESSAGES}
    prices = {
        HAIKU: Price(0.1, 0.5, 0.01, 0.125, 100_000, Price(0.5, 2.5, 0.05, 0.625)),
        SONNET: Price(2, 10, 0.1, 2.5),
    }

    def __init__(self, script, workspace=None, **options):
        super().__init__(script, **options)
        self._workspace = workspace
        self._cache = claude_cache()

    def error(self, message, status=400):
        error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
        return RefusalError(status, {"type": "error", "error": error, "request_id": "req_011C"})

    def check(self, call):
        body = call.body
        if self._workspace and call.headers.get("anthropic-workspace-id") != self._workspace:
            message = "anthropic-workspace-id is required when authenticating with an identity-linked API key; "
            raise self.error(message + "send the id of the workspace this request acts in.")
        if body.get("temperature", 1) != 1:
            raise self.error("`temperature` is deprecated for this model.")
        if call.model == SONNET and body.get("tool_choice", {}).get("type") in ("tool", "any"):
            raise self.error('tool_choice: type "tool" and "any" are not supported for this model.')
        if has_open_object(body.get("output_config", {}).get("format")):
            message = "output_config.format.schema: For 'object' type, "
            raise self.error(message + "'additionalProperties' must be explicitly set to false")
        if call.input_tokens > self.context:
            raise self.error(f"prompt is too long: {call.input_tokens} tokens > {self.context} maximum")
        self._check_thinking_type(call)
        self._check_signatures(call)
        call.dialect.check_request(body)

    def limit(self, call):
        return call.body["max_tokens"]

    def effort(self, call):
        if call.body.get("thinking", {}).get("type") in ("disabled", "between_tools"):
            return "none"
        return call.body.get("output_config", {}).get("effort")

    def use_cache(self, call):
        return self._cache.use(call.model, call.blocks, call.marked_blocks)

    def finish(self, call, reply):
        reply["usage"]["output_tokens_details"] = {"thinking_tokens": call.thinking_tokens}
        if call.thinking_tokens:
            is_shown = call.body.get("thinking", {}).get("display") == "summarized"
            signature = prefix_digests(call.blocks)[-1] + "Eq8B" * call.thinking_tokens
            block = {"type": "thinking", "thinking": "A summary." if is_shown else "", "signature": signature}
            reply["content"].insert(0, block)

    def _check_thinking_type(self, call):
        kind = call.body.get("thinking", {}).get("type")
        if kind == "enabled":
            message = '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive" and '
            raise self.error(message + '"output_config.effort" to control thinking behavior.')
        if (call.model, kind) in _REFUSED_THINKING:
            raise self.error(_REFUSED_THINKING[call.model, kind])

    def _check_signatures(self, call):
        """A signature starts with the digest of the prompt that its block answered: tools, system and messages."""
        behaviour = call.body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior")
        if behaviour == "drop_block" and _BINDING_BETA in call.headers.get("anthropic-beta", ""):
            return
        messages = call.body["messages"]
        for index, message in enumerate(messages):
            for position, part in enumerate(parts_of(message["content"])):
                if part["type"] != "thinking":
                    continue
                prompt = blocks_of(call.body | {"messages": messages[:index]})
                if not part["signature"].startswith(prefix_digests(prompt)[-1]):
                    raise self.error(
                        f"messages.{index}.content.{position}: Invalid `signature` in `thinking` block. The block is "
                        "bound to a different conversation. Remove the block, or set "
                        '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block". That setting requires the '
                        f"`{_BINDING_BETA}` value in the `anthropic-beta` header."
                    )
