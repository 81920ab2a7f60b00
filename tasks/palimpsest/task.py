"""Keep a body going for 400 ticks in a world of five layers, and find the way into a new region.

The input gives the number of `channels` and the list of `actions`. An observation maps channel numbers, as text, to
values from 0 to 1. Which channel carries what is drawn anew for each episode, and a channel is absent until the body
has the sense for it. Nothing else reaches the harness: no reward, no position, no names. Its answer is ignored.

The body starts in a good place, in good condition, and ends when its energy, hydration or integrity runs out. It
absorbs slowly from the cell that it is on, whatever it does. Food rots and does not grow back. `step` turns right by
`turn` quarters and moves one cell. `dig` and `pulse` are costly, and pay only in the right place.

At first the body senses only its own state and its own cell. `grow` buys the next sense of a bud, if enough energy has
been foraged. Bud 0 senses, in order: what the ground holds for `dig`; food at a distance; the rhythms that at times
make every action but `rest` harmful; and where and when `pulse` opens a new region. Bud 1 senses the body's own
movement, and then hollow ground, which gives way under a body that stays on it.

Three quarters of the score is the share of the ticks that the body lasts. The last quarter is for opening a new
region. A sense earns nothing by itself.
"""

from typing import Any

from actions import ACTIONS, Action, checked
from body import BIRTH_SENSES, LAYER_SENSES
from channels import Channels, Observation
from picture import LEGEND, screen
from senses import SIGNALS, read_signals
from simulation import TICKS, Simulation

from metaharness import Episode, Playback

SCRAMBLED = False  # True also flips and bends each channel's values, differently in each episode

INPUT = {"channels": len(SIGNALS), "actions": ACTIONS}
SEAM_SHARE = 0.25  # of the score, for opening a new region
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


def score(simulation: Simulation) -> float:
    """Senses are left out, because a body can buy them without ever reading them."""
    has_opened_region = simulation.region.number > 0
    return (1 - SEAM_SHARE) * simulation.tick / TICKS + SEAM_SHARE * has_opened_region


def grade(episode: Episode, answer: object, world: World) -> dict[str, Any]:
    simulation, body = world.simulation, world.simulation.body
    return {
        "score": score(simulation),
        "ticks": simulation.tick,
        "senses": len(body.senses) - len(BIRTH_SENSES),
        "layers": sum(sense in body.senses for sense in LAYER_SENSES),
        "opened": simulation.region.number,
        "foraged": simulation.ledger["foraged"],
        "ran_out_of": body.failure(),
        "playback": world.playback,
    }
