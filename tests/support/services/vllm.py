"""vLLM with a Qwen3 model, which thinks unless its chat template is told not to.

Sources:
- `reasoning`, the parser and `enable_thinking`: docs.vllm.ai/en/v0.26.0/features/reasoning_outputs.
- `thinking_token_budget`: huggingface.co/poolside/Laguna-S-2.1-NVFP4/discussions/9.
- The reply's limit counts against the context: vllm-project/vllm#20409. The newer words are as public code quotes them.
"""

from support.services.base import FREE, Service, use_plain_usage


class VLLM(Service):
    """Without a `reasoning_parser`, the thinking stays in the reply's text."""

    prices = {"Qwen/Qwen3-32B": FREE}
    context = 32_768
    needs_key = False

    def __init__(self, script, reasoning_parser=True, **options):
        super().__init__(script, **options)
        self._reasoning_parser = reasoning_parser

    def error(self, message, status=400):
        return super().error(message, status, type="BadRequestError", code=status)

    def check(self, call):
        reply_tokens = call.body.get("max_completion_tokens") or call.body.get("max_tokens", 0)
        total = call.input_tokens + reply_tokens
        if total > self.context:
            raise self.error(
                f"This model's maximum context length is {self.context} tokens. However, you requested {reply_tokens} "
                f"output tokens and your prompt contains at least {call.input_tokens} input tokens, for a total of at "
                f"least {total} tokens. Please reduce the length of the input prompt or the number of requested output "
                "tokens."
            )

    def thinking_wanted(self, call):
        if call.body.get("chat_template_kwargs", {}).get("enable_thinking") is False:
            return 0
        return min(self.thinking, call.body.get("thinking_token_budget", self.thinking))

    def finish(self, call, reply):
        use_plain_usage(call, reply)
        reply["usage"]["prompt_tokens_details"] = None
        message = reply["choices"][0]["message"]
        message.setdefault("tool_calls", [])
        if self._reasoning_parser:
            message["reasoning"] = call.thinking or None
        elif call.answer_tokens:
            message["content"] = f"<think>\n{call.thinking}\n</think>\n\n{call.say.text}"
        else:
            message["content"] = f"<think>\n{call.thinking}"
