"""The `tuner` proposer: Optuna over the knobs that a harness declares. It knows nothing of the task."""

import itertools
import json
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from metaharness.core.trees import Tree, read_tree
from metaharness.proposers.base import Proposal, ProposerResult, Workspace
from metaharness.proposers.knobs import Knob, find_knobs, turn

Choices = tuple[int, ...]


@dataclass
class _Family:
    """Candidates that differ only in their knobs. A setting's score is None if it has none."""

    founder: str
    source: Tree
    knobs: list[Knob]
    tried: dict[Choices, float | None] = field(default_factory=dict)

    @property
    def best(self) -> float:
        return max((score for score in self.tried.values() if score is not None), default=-math.inf)

    @property
    def sizes(self) -> list[int]:
        return [len(knob.choices) for knob in self.knobs]


class Tuner:
    """One proposal an iteration, from the workspace's files alone, so a resumed search chooses as it would have."""

    def __init__(self, seed: int, editable: list[str] | None = None) -> None:
        self._editable = editable
        self._seed = seed

    async def propose(self, workspace: Workspace) -> ProposerResult | None:
        open_families = [
            family
            for family in _families(workspace, self._editable)
            if family.best > -math.inf and len(family.tried) < math.prod(family.sizes)
        ]
        if not open_families:
            return None
        family = max(reversed(open_families), key=lambda family: family.best)  # of equals, one on the latest seed
        chance = random.Random(f"{self._seed} {len(family.tried)}")
        setting = _spread(family, chance) if len(family.tried) < min(5, max(family.sizes)) else None
        if setting is None or setting in family.tried:
            setting = _suggest(family, chance)
        pairs = zip(family.knobs, setting, strict=True)
        changes = ", ".join(f"{knob.name} = {knob.choices[index]}" for knob, index in pairs if index != knob.current)
        source = turn(family.source, family.knobs, setting)
        return ProposerResult([Proposal(f"tuned-{workspace.iteration}", source, [family.founder], changes)])


def _families(workspace: Workspace, editable: list[str] | None) -> list[_Family]:
    families: dict[object, _Family] = {}
    for folder in sorted((workspace.archive / "candidates").iterdir(), key=lambda path: (len(path.name), path.name)):
        scores, source = json.loads((folder / "scores.json").read_bytes()), read_tree(folder / "source")
        if scores["status"] != "duplicate" and (knobs := find_knobs(source, editable)):
            key = frozenset(turn(source, knobs, [0] * len(knobs)).items())
            score = scores["score"]
            family = families.setdefault(key, _Family(scores["id"], source, knobs))
            family.tried[tuple(knob.current for knob in knobs)] = None if score is None else workspace.sign * score
    return list(families.values())


def _spread(family: _Family, chance: random.Random) -> Choices:
    """Each knob's least-tried choice: with a small budget, random starts would miss some altogether."""
    counts = [Counter(column) for column in zip(*family.tried, strict=True)]
    return tuple(
        min(chance.sample(range(size), size), key=count.__getitem__)
        for size, count in zip(family.sizes, counts, strict=True)
    )


def _suggest(family: _Family, chance: random.Random) -> Choices:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space: dict[str, optuna.distributions.BaseDistribution] = {
        str(index): optuna.distributions.CategoricalDistribution(range(size)) for index, size in enumerate(family.sizes)
    }
    sampler = optuna.samplers.TPESampler(n_startup_trials=1, n_ei_candidates=6, seed=chance.getrandbits(32))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    worst = min(score for score in family.tried.values() if score is not None)
    for setting, score in family.tried.items():
        parameters = dict(zip(space, setting, strict=True))
        value = worst if score is None else score
        study.add_trial(optuna.trial.create_trial(params=parameters, distributions=space, value=value))
    for _ in range(100):
        trial = study.ask(space)
        setting = tuple(trial.params[name] for name in space)
        if setting not in family.tried:
            return setting
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # a repeat is no new evidence
    return next(setting for setting in itertools.product(*map(range, family.sizes)) if setting not in family.tried)
