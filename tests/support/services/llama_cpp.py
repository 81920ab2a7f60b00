"""llama.cpp's server. evals/providers.py runs against the real one.

Sources: a full context is ggml-org/llama.cpp#15780, in the newer words of llmmllab/llmmllab-api#69. I found no source
for where the thinking is returned.
"""

from support.services.base import FREE, Service, use_plain_usage


class LlamaCpp(Service):
    prices = {"gpt-oss-20b": FREE}
    context = 32_768
    needs_key = False

    def check(self, call):
        if call.input_tokens > self.context:
            message = f"request ({call.input_tokens} tokens) exceeds the available context size "
            message += f"({self.context} tokens), try increasing it"
            counts = {"n_prompt_tokens": call.input_tokens, "n_ctx": self.context}
            raise self.error(message, type="exceed_context_size_error", code=400, **counts)

    def finish(self, call, reply):
        use_plain_usage(call, reply)
        reply["choices"][0]["message"].update(content=call.say.text, reasoning_content=call.thinking)
