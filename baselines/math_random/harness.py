"""Shows the model solved problems that are drawn at random, and then asks it to solve this one."""

from __future__ import annotations

from typing import Any, Literal

from solution import solution_of

SHOTS: Literal[1, 3, 5] = 3
SYSTEM = "Solve the problem step by step. End with a line that holds #### and then the final answer alone."


class Harness:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx
        self.solved = ctx.corpus or ctx.train

    def run(self, episode: Any) -> Any:
        shown = episode.rng.sample(self.solved, min(SHOTS, len(self.solved)))
        turns = [str(text) for entry in shown for text in (entry.input, entry.target)] + [str(episode.input)]
        messages = [{"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(turns)]
        return solution_of(self.ctx.model(messages, system=SYSTEM, max_tokens=2048))
