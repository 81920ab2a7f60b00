"""The floor for a world with a list of actions: any of them, with equal chance, until the observation is empty."""

from typing import Any


class Harness:
    def __init__(self, ctx: Any) -> None:
        pass

    def run(self, episode: Any) -> None:
        while episode.world.call("act", action=episode.rng.choice(episode.input["actions"])):
            pass
