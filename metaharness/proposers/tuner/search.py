"""Chooses the next setting of the knobs: the harness's own suggestions, untried choices, and then Optuna's."""

import itertools
import json
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from metaharness.core.files.trees import Tree, read_tree
from metaharness.proposers.base import Proposal, ProposerResult, Workspace
from metaharness.proposers.tuner.knobs import Knob, find_knobs, find_suggestions, set_knobs

Setting = tuple[int, ...]  # For each knob, the index of one of its choices.

_MAX_COVERING_TRIALS = 5
_MAX_OPTUNA_ATTEMPTS = 100


@dataclass
class _Family:
    """Candidates that differ only in their knobs. `founder` is the id of the first, and `source` is its files."""

    founder: str
    source: Tree
    knobs: list[Knob]
    scores: dict[Setting, float | None] = field(default_factory=dict)
    """Each setting that has been tried. A higher score is better here. One that failed or was raced out has None."""
    tokens: dict[Setting, float] = field(default_factory=dict)
    """The tokens an episode of each setting that has been tried."""

    def with_changes(self, changes: dict[int, int]) -> Setting:
        """Return the founder's setting, with other choices for the knobs at some positions."""
        return tuple(changes.get(position, knob.current) for position, knob in enumerate(self.knobs))

    @property
    def best_score(self) -> float:
        return max((score for score in self.scores.values() if score is not None), default=-math.inf)

    @property
    def choice_counts(self) -> list[int]:
        return [len(knob.choices) for knob in self.knobs]

    @property
    def is_worth_tuning(self) -> bool:
        """Whether some member has a score, and some setting is still untried."""
        return self.best_score > -math.inf and len(self.scores) < math.prod(self.choice_counts)


class Tuner:
    """Makes one proposal in each iteration.

    It keeps no state and reads only the workspace's files, so a resumed search chooses as an unbroken one would have.
    """

    def __init__(self, random_seed: int, editable: list[str] | None = None) -> None:
        self._random_seed = random_seed
        self._editable = editable

    async def propose(self, workspace: Workspace) -> ProposerResult | None:
        families = [family for family in _read_families(workspace, self._editable) if family.is_worth_tuning]
        if not families:
            return None
        # Of equally good families this takes the last, which is built on the latest seed.
        family = max(reversed(families), key=lambda family: family.best_score)
        setting = _next_setting(family, random.Random(f"{self._random_seed} {len(family.scores)}"))
        proposal = Proposal(
            name=f"tuned-{workspace.iteration}",
            tree=set_knobs(family.source, family.knobs, setting),
            parents=[family.founder],
            hypothesis=_describe_changes(family.knobs, setting),
        )
        return ProposerResult([proposal])


def _read_families(workspace: Workspace, editable: list[str] | None) -> list[_Family]:
    """Group the archive's candidates by what their files would be with every knob at its first choice."""
    families: dict[object, _Family] = {}
    folders = sorted((workspace.archive / "candidates").iterdir(), key=lambda path: (len(path.name), path.name))
    for folder in folders:
        summary = json.loads((folder / "scores.json").read_bytes())
        if summary["status"] == "duplicate":
            continue
        source = read_tree(folder / "source")
        knobs = find_knobs(source, editable)
        if not knobs:
            continue
        common_form = frozenset(set_knobs(source, knobs, [0] * len(knobs)).items())
        family = families.setdefault(common_form, _Family(summary["id"], source, knobs))
        setting = tuple(knob.current for knob in knobs)
        family.scores[setting] = None if summary["score"] is None else workspace.sign * summary["score"]
        family.tokens[setting] = summary["tokens"]
    return list(families.values())


def _next_setting(family: _Family, rng: random.Random) -> Setting:
    suggestions = find_suggestions(family.source, family.knobs)
    for setting in map(family.with_changes, suggestions):
        if setting not in family.scores:
            return setting
    if not suggestions and len(family.scores) < min(_MAX_COVERING_TRIALS, max(family.choice_counts)):
        setting = _least_tried_setting(family, rng)
        if setting not in family.scores:
            return setting
    return _ask_optuna(family, _model_switches(family, suggestions), rng)


def _model_switches(family: _Family, suggestions: list[dict[int, int]]) -> list[dict[int, int]]:
    """Return the suggestions that switched the model off. The other knobs shape its prompt, and then do nothing."""
    if not family.tokens[family.with_changes({})]:
        return []
    return [changes for changes in suggestions if changes and not family.tokens[family.with_changes(changes)]]


def _least_tried_setting(family: _Family, rng: random.Random) -> Setting:
    """Take each knob's least-tried choice. With a small budget, random starts would miss some choices altogether."""
    setting = []
    for position, count in enumerate(family.choice_counts):
        times_tried = Counter(tried[position] for tried in family.scores)
        shuffled_choices = rng.sample(range(count), count)
        setting.append(min(shuffled_choices, key=lambda choice: times_tried[choice]))
    return tuple(setting)


def _ask_optuna(family: _Family, avoided: list[dict[int, int]], rng: random.Random) -> Setting:
    """Return an untried setting that Optuna's TPE sampler suggests, or else the first untried one.

    The sampler neither learns from nor suggests a setting that has all the choices of an entry in `avoided`.
    """
    import optuna

    def is_avoided(setting: Setting) -> bool:
        return any(all(setting[position] == choice for position, choice in changes.items()) for changes in avoided)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space: dict[str, optuna.distributions.BaseDistribution] = {}
    for position, count in enumerate(family.choice_counts):
        space[str(position)] = optuna.distributions.CategoricalDistribution(range(count))
    sampler = optuna.samplers.TPESampler(n_startup_trials=1, n_ei_candidates=6, seed=rng.getrandbits(32))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    worst_score = min(score for score in family.scores.values() if score is not None)
    for setting, score in family.scores.items():
        if is_avoided(setting):
            continue
        parameters = dict(zip(space, setting, strict=True))
        value = worst_score - 1 if score is None else score  # The sampler goes by rank alone.
        study.add_trial(optuna.trial.create_trial(params=parameters, distributions=space, value=value))

    for _ in range(_MAX_OPTUNA_ATTEMPTS):
        trial = study.ask(space)
        setting = tuple(trial.params[name] for name in space)
        if setting not in family.scores and not is_avoided(setting):
            return setting
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # A repeat is no new evidence.
    all_settings = itertools.product(*(range(count) for count in family.choice_counts))
    return next(setting for setting in all_settings if setting not in family.scores)


def _describe_changes(knobs: list[Knob], setting: Setting) -> str:
    changes = []
    for knob, choice in zip(knobs, setting, strict=True):
        if choice != knob.current:
            changes.append(f"{knob.name} = {knob.choices[choice]}")
    return ", ".join(changes)
