"""OpenRouter, which passes each call to one of several hosts and reports what it cost.

Sources, under openrouter.ai/docs:
- Errors, also inside a 200: api/reference/errors-and-debugging. Hosts: features/provider-routing.
- Reasoning: use-cases/reasoning-tokens. `cache_control` and the usage: guides/best-practices/prompt-caching.
- A host's own words are in `metadata.raw`: vectorize-io/hindsight#58. A full context: User_Docs/TOKEN-LIMITS-ISSUE.md
  in GearUnclear/LibreChat.
- The cost fields, with and without the user's own key, are as public code quotes them, with no thread to name.
The hosts' prices for gpt-oss are made up, and differ from the list price, so only the reported cost gives the bill.
"""

import json
from itertools import count

from support.services.anthropic import claude_cache
from support.services.base import Price, RefusalError, Service

GPT_OSS = "openai/gpt-oss-120b"
CLAUDE = "anthropic/claude-sonnet-5.5"
_HOSTS = {
    GPT_OSS: {"deepinfra": Price(0.02, 0.11), "together": Price(0.03, 0.13), "fireworks": Price(0.025, 0.12)},
    CLAUDE: {"anthropic": Price(2, 10, 0.2, 2.5)},
}
_OWN_KEY_FEE = 0.05


def error_in_body(code, message):
    """Return what a script raises for a 200 whose body is only an error."""
    return RefusalError(200, {"error": {"code": code, "message": message}})


def error_in_choice(code, message, text=""):
    """Return what a script raises for a 200 whose reply breaks off with an error after `text`."""
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text},
        "finish_reason": "error",
        "native_finish_reason": "error",
        "error": {"code": code, "message": message},
    }
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0, "cost": 0}
    return RefusalError(200, {"id": "gen-1", "object": "chat.completion", "choices": [choice], "usage": usage})


class OpenRouter(Service):
    """`hosts` has the host of each call. With `own_key`, the host bills the user, and OpenRouter adds a fee."""

    base_path = "/api/v1"
    prices = _HOSTS
    context = 131_072

    def __init__(self, script, own_key=False, **options):
        super().__init__(script, **options)
        self.hosts = []
        self._own_key = own_key
        self._turns = count()
        self._cache = claude_cache()

    def error(self, message, status=400, host=None):
        """With a `host`, the error is that host's, and its words are wrapped."""
        error = {"message": message, "code": status}
        if host:
            raw = json.dumps({"error": {"message": message, "type": "invalid_request_error"}})
            error |= {"message": "Provider returned error", "metadata": {"raw": raw, "provider_name": host}}
        return RefusalError(status, {"error": error, "user_id": "user_1"})

    def check(self, call):
        if not self._allowed_hosts(call):
            raise self.error("No allowed providers are available for the selected model.", 404)
        reply_tokens = call.body.get("max_completion_tokens") or call.body.get("max_tokens", 0)
        if call.input_tokens + reply_tokens > self.context:
            raise self.error(
                f"This endpoint's maximum context length is {self.context} tokens. However, you requested about "
                f"{call.input_tokens + reply_tokens} tokens ({call.input_tokens} of text input, {reply_tokens} in the "
                "output). Please reduce the length of either one."
            )

    def effort(self, call):
        return call.body.get("reasoning", {}).get("effort") or super().effort(call)

    def use_cache(self, call):
        if call.model != CLAUDE:
            return 0, 0
        return self._cache.use(call.model, call.blocks, call.marked_blocks)

    def price(self, call):
        """Choose the next of the allowed hosts, and return its price."""
        allowed = self._allowed_hosts(call)
        self.hosts.append(allowed[next(self._turns) % len(allowed)])
        return _HOSTS[call.model][self.hosts[-1]]

    def finish(self, call, reply):
        host_usd = call.usd
        cost = host_usd
        if self._own_key:
            cost = host_usd * _OWN_KEY_FEE
            call.usd += cost
        reply["provider"] = self.hosts[-1]
        reply["usage"] |= {
            "completion_tokens_details": {"reasoning_tokens": call.thinking_tokens},
            "cost": cost,
            "is_byok": self._own_key,
            "cost_details": {"upstream_inference_cost": host_usd},
        }
        message = reply["choices"][0]["message"]
        message.update(content=call.say.text, reasoning=call.thinking or None)
        if call.thinking_tokens:
            detail = {"type": "reasoning.text", "text": call.thinking, "signature": next(self._ids), "index": 0}
            message["reasoning_details"] = [detail]

    def _allowed_hosts(self, call):
        only = call.body.get("provider", {}).get("only")
        return [host for host in _HOSTS[call.model] if only is None or host in only]
