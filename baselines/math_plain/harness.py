"""Asks the model to solve the problem step by step, with no examples."""

from __future__ import annotations

from typing import Any

SYSTEM = "Solve the problem step by step. End with a line that holds #### and then the final answer alone."


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx

    def run(self, episode: Any) -> Any:
        reply = self.ctx.model(str(episode.input), system=SYSTEM, max_tokens=2048)
        return reply.text.rsplit("\n", 1)[0] if reply.stop_reason == "length" else reply.text  # no half a line
