"""Asks the model to solve the problem step by step, with no examples."""

from __future__ import annotations

from typing import Any

from solution import solution_of

SYSTEM = "Solve the problem step by step. End with a line that holds #### and then the final answer alone."


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx

    def run(self, episode: Any) -> Any:
        return solution_of(self.ctx.model(str(episode.input), system=SYSTEM, max_tokens=2048))
