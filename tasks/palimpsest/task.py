"""Keep a body going for 400 ticks in a world of five layers, and grow the senses that read them.

The input gives the number of `channels` and the list of `actions`. An observation maps channel numbers, as text, to
values from 0 to 1. Which channel carries what is drawn anew for each episode, and a channel is absent until the body
has the sense for it. Nothing else reaches the harness: no reward, no position, no names. Its answer is ignored.

The body starts in a good place, in good condition. It absorbs from the cell that it is on, whatever it does. `step`
turns right by `turn` quarters and moves one cell. `grow` buys the next sense of a bud, if enough energy has been
foraged. `dig` and `pulse` are costly, and pay only in the right place. Food does not grow back.

Half of the score is the share of the ticks that the body lasts. The other half is the share of seven milestones that
it reaches: six senses, and a new region.
"""

from typing import Any

from actions import ACTIONS, Action, checked
from body import BIRTH_SENSES, BUDS, LAYER_SENSES
from channels import Channels, Observation
from picture import LEGEND, screen
from senses import SIGNALS, read_signals
from simulation import TICKS, Simulation

from metaharness import Episode, Playback

SCRAMBLED = False  # True also flips and bends each channel's values, differently in each episode

INPUT = {"channels": len(SIGNALS), "actions": ACTIONS}
_MILESTONES = sum(map(len, BUDS)) + 1
_WAYS = ("ahead", "right", "back", "left")


class World:
    def __init__(self, episode: Episode) -> None:
        self.simulation = Simulation(episode.target)
        self.playback = Playback(LEGEND, {"seed": episode.target, "scrambled": SCRAMBLED})
        self._channels = Channels(episode.target, scrambled=SCRAMBLED)
        self._observation = self._sense(None)

    def observe(self) -> Observation:
        """The present observation. It takes no time."""
        return dict(self._observation)

    def act(self, action: object) -> Observation:
        """Spend a tick on one of the input's `actions`. Gives the next observation, which is empty at the end."""
        action = checked(action)
        if not self.simulation.over:
            self.simulation.advance(action)
            self._observation = self._sense(action)
        return self.observe()

    def _sense(self, action: Action | None) -> Observation:
        """Every observation is made here, and recorded with what the verifier needs."""
        simulation, body = self.simulation, self.simulation.body
        signals = {} if simulation.over else read_signals(body, simulation.region)
        observation = self._channels.encode(signals)
        gauges = {"energy": body.energy, "hydration": body.hydration, "integrity": body.integrity}
        self.playback.add(
            screen(simulation, observation),
            _caption(simulation, action),
            gauges | {"senses grown": len(body.senses) - len(BIRTH_SENSES)},
            {"tick": simulation.tick, "action": action, "senses": body.senses, "signals": signals, "sent": observation},
        )
        return observation


def _caption(simulation: Simulation, action: Action | None) -> str:
    done = "start" if action is None else f"step {_WAYS[action['turn']]}" if "turn" in action else action["do"]
    failure = simulation.body.failure()
    end = [f"out of {failure}" if failure else "lasted to the end"] if simulation.over else []
    return f"Tick {simulation.tick}: {', '.join([done, *simulation.events, *end])}."


def grade(episode: Episode, answer: object, world: World) -> dict[str, Any]:
    simulation, body = world.simulation, world.simulation.body
    grown, opened = len(body.senses) - len(BIRTH_SENSES), simulation.region.number
    return {
        "score": (simulation.tick / TICKS + (grown + min(1, opened)) / _MILESTONES) / 2,
        "ticks": simulation.tick,
        "senses": grown,
        "layers": sum(sense in body.senses for sense in LAYER_SENSES),
        "opened": opened,
        "foraged": simulation.ledger["foraged"],
        "ran_out_of": body.failure(),
        "playback": world.playback,
    }
