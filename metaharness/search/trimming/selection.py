"""Finds the changes that earn their place, with as few runs as it can.

Showing that a variant lacks something takes only a few *witnesses*: episodes on which the winner beats it. Showing that
it lacks nothing takes every episode. So the selection starts from the seed, and adds changes until nothing is lacking:

1. Bisect the other changes on a few witnesses, and add the one that wins them back. Repeat while the variant is behind
   the winner. Every comparison is with the whole winner, so small losses cannot add up unseen.
2. Try each remaining change briefly, because in the winner its gain may have been cancelled by another's harm.
3. Take each chosen change away on all episodes. That measures its effect, and drops it if it has none.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

SCORE = "score"

_NOISE_WIDTHS = 1.5  # standard errors that make a gain; keeping a change in doubt is the cheaper mistake
_SMALLEST_SHARE_OF_GAIN = 0.01  # of the winner's gain in score; less than this is not worth a review
_SMALLEST_SHARE_OF_COST = 0.05  # of the winner's total on any other objective
_SMALLEST_SECONDS = 0.25  # an episode's time varies by this much with the machine's load
_PLAINLY_BEHIND = 0.25  # a variant that lacks this share of the gain on the first episodes need not run the others
_BEYOND_LUCK = 0.75  # any other variant regains about half of a loss that was bad luck, so a cause must explain more
_EPISODES_PER_WITNESS = 10
_MAX_WITNESSES = 32
_MAX_PARTNERS = 3  # a doubtful change is tried with at most this many others that it may need
_ENOUGH_TO_TELL = 5  # a variant that fails, or costs more, on this many episodes in a row is taken to do so on all
_ROUNDING = 1e-9

Chosen = frozenset[int]  # A variant, as the numbers of the changes that it has.


@dataclass(frozen=True)
class Measured:
    """How a variant did on one episode. `values` is by objective, and higher is always better."""

    values: Mapping[str, float]
    has_failed: bool = False


Measurements = Mapping[str, Measured]  # By episode.


class Variants(Protocol):
    """Runs variants of the winner."""

    async def measure(self, chosen: Chosen, episodes: Sequence[str]) -> Measurements | None:
        """Return how a variant does on exactly these episodes, or None if it does not load.

        Asking again must give the same answer, and cost nothing. An outage or an empty budget must raise.
        """


@dataclass(frozen=True)
class Selection:
    """The changes that stay. Without one of the `required`, the others do not load or run."""

    kept: Chosen
    required: Chosen


async def select_changes(
    variants: Variants, change_count: int, episodes: Sequence[str], objectives: Sequence[str], margin: float = 0
) -> Selection:
    """Choose among the winner's changes. The seed and the winner must both load.

    `objectives` are the values besides the score for which a change may stay. Such a change may lower the mean score
    by `margin`. Afterwards every episode has been run on the result, and on the result without each change that is
    not required.
    """
    everything = frozenset(range(change_count))
    seed = await variants.measure(frozenset(), episodes)
    winner = await variants.measure(everything, episodes)
    assert seed is not None
    assert winner is not None
    return await _Selector(variants, everything, list(episodes), objectives, margin, seed, winner).select()


def _differences(ours: Measurements, theirs: Measurements, objective: str) -> dict[str, float]:
    """Return by how much ours is better on each episode of both. A failed run is cheap, so it has only a score."""
    differences = {}
    for episode, our in ours.items():
        their = theirs.get(episode)
        if their is None or objective not in our.values or objective not in their.values:
            continue
        if objective == SCORE or not (our.has_failed or their.has_failed):
            differences[episode] = our.values[objective] - their.values[objective]
    return differences


def _noise(differences: Mapping[str, float]) -> float:
    """Return how large a sum of these differences chance could explain.

    Chance goes both ways alike, so it is estimated from the differences that go against us. Where there are none, as
    with a model that is not affected by idle changes, even a gain on one episode counts.
    """
    against = sum(difference**2 for difference in differences.values() if difference < 0)
    return _NOISE_WIDTHS * math.sqrt(2 * against)


def _gains(differences: Mapping[str, float]) -> dict[str, float]:
    """Return the differences in our favour, with the slight ones last.

    The others are not sorted, because the very largest are the likeliest to be luck.
    """
    gains = {episode: difference for episode, difference in differences.items() if difference > _ROUNDING}
    slight = sum(gains.values()) / max(1, len(gains)) / 2
    return dict(sorted(gains.items(), key=lambda pair: pair[1] < slight))


def _doubling(episodes: Sequence[str], first: int) -> Iterator[Sequence[str]]:
    """Yield ever longer starts of a list, and at last all of it."""
    count = first
    while count < len(episodes):
        yield episodes[:count]
        count *= 2
    yield episodes


class _Selector:
    def __init__(
        self,
        variants: Variants,
        everything: Chosen,
        episodes: list[str],
        objectives: Sequence[str],
        margin: float,
        seed: Measurements,
        winner: Measurements,
    ) -> None:
        self._variants = variants
        self._everything = everything
        self._episodes = episodes
        self._objectives = [SCORE, *objectives]
        self._seed = seed
        self._winner = winner
        self._witness_count = min(_MAX_WITNESSES, math.ceil(len(episodes) / _EPISODES_PER_WITNESS))
        self._helpers: Chosen = frozenset()  # the changes that others have been found to need
        self._latest = seed  # the latest variant that step 1 ran on every episode
        self._noise_of_additions: list[float] = []
        self._evidence: dict[int, float] = {}  # the score that each change won back on its witnesses

        self._gain = _differences(winner, seed, SCORE)
        self._telling = list(_gains(self._gain))
        self._sound = [
            episode
            for episode in self._starting_with(self._telling)
            if not seed[episode].has_failed and not winner[episode].has_failed
        ]
        # A winner that scores less than its seed is on the frontier for its cost, and may keep that bargain.
        self._score_to_spare = max(margin, -sum(self._gain.values()) / len(episodes))
        self._smallest_gain = {SCORE: _SMALLEST_SHARE_OF_GAIN * max(0, sum(self._gain.values())) / len(episodes)}
        for objective in objectives:
            total = sum(abs(measured.values.get(objective, 0)) for measured in winner.values())
            self._smallest_gain[objective] = _SMALLEST_SHARE_OF_COST * total / len(episodes)
        if "seconds" in objectives:
            self._smallest_gain["seconds"] = max(self._smallest_gain["seconds"], _SMALLEST_SECONDS)

    async def select(self) -> Selection:
        kept = await self._catch_up(frozenset(), SCORE)
        for objective in self._objectives[1:]:
            cheaper = await self._catch_up(kept, objective)
            if not self._costs_score(await self._run(cheaper), await self._run(kept)):
                kept = cheaper
        kept = await self._add_hidden_gains(kept)
        kept = await self._drop_idle(kept)

        required = set()
        for change in sorted(kept):
            if await self._run_unless_broken(kept - {change}) is None:
                required.add(change)
        return Selection(kept, frozenset(required))

    # Step 1: add changes until the variant is not behind the winner.

    async def _catch_up(self, kept: Chosen, objective: str) -> Chosen:
        while kept != self._everything:
            losses, is_behind = await self._losses(kept, objective)
            if sum(losses.values()) <= self._smallest_gain[objective] * len(self._episodes) and not is_behind:
                break
            if is_behind:
                kept = await self._add_what_is_lacking(kept, list(losses), objective)
            elif larger := await self._add_if_it_earns(kept, list(losses), objective):
                kept = larger
            else:
                break
        return kept

    async def _add_what_is_lacking(self, kept: Chosen, lost: list[str], objective: str) -> Chosen:
        """Noise can mislead a bisection, so it is repeated with more witnesses until another variant bears it out."""
        for witnesses in _doubling(lost, self._witness_count):
            change, gains = await self._bisect(kept, witnesses, objective)
            larger = await self._mend(kept | {change})
            most = sum(gains.values()) / 2
            if await self._lead(larger, kept, list(gains), objective) > most:
                break
            if await self._lead(self._everything, self._everything - {change}, list(gains), objective) > most:
                break
        return larger

    async def _add_if_it_earns(self, kept: Chosen, lost: list[str], objective: str) -> Chosen | None:
        """Look into a loss that may be chance. Return the variant that mends it, if that is better on all episodes."""
        change, gains = await self._bisect(kept, lost[: self._witness_count], objective)
        witnesses = list(gains)
        nearly_all = _BEYOND_LUCK * await self._lead(self._everything, kept, witnesses, objective)
        if await self._lead(self._everything, self._everything - {change}, witnesses, objective) <= nearly_all:
            return None
        larger = await self._mend(kept | {change})
        for _ in range(_MAX_PARTNERS):
            if larger == self._everything or await self._lead(larger, kept, witnesses, objective) > nearly_all:
                break
            partner, _gains_of_partner = await self._bisect(larger, witnesses, objective)
            larger = await self._mend(larger | {partner})
        earns = await self._keeps_earning(larger, kept, self._starting_with(witnesses), len(witnesses))
        return larger if earns else None

    async def _lead(self, ours: Chosen, theirs: Chosen, episodes: Sequence[str], objective: str) -> float:
        """Return how far one variant is ahead of another, which need not load."""
        other = await self._variants.measure(theirs, episodes)
        if other is None:
            return math.inf
        return sum(_differences(await self._run(ours, episodes), other, objective).values())

    async def _losses(self, kept: Chosen, objective: str) -> tuple[dict[str, float], bool]:
        """Return what a variant loses to the winner, by episode, and whether it is behind by more than chance."""
        if kept and objective == SCORE and self._telling:
            for episodes in _doubling(self._telling, 2 * self._witness_count):
                differences = _differences(self._winner, await self._run(kept, episodes), SCORE)
                if self._is_plainly_behind(differences):
                    return _gains(differences), True
        elif objective != SCORE:
            first = self._episodes[: max(_ENOUGH_TO_TELL, self._witness_count)]
            differences = _differences(self._winner, await self._run(kept, first), objective)
            if len(_gains(differences)) == len(first) and self._is_gain(differences, objective):
                return _gains(differences), True
        ours = await self._run(kept)
        differences = _differences(self._winner, ours, objective)
        is_behind = self._is_gain(differences, objective)
        if objective == SCORE and kept:
            # Few episodes may happen to show no noise. What the additions so far have broken shows it too.
            self._noise_of_additions.append(_noise(_differences(ours, self._latest, SCORE)))
            self._latest = ours
            is_behind = is_behind and sum(differences.values()) > max(self._noise_of_additions)
        return _gains(differences), is_behind

    def _is_plainly_behind(self, differences: Mapping[str, float]) -> bool:
        """Judge a variant by telling episodes alone. They favour the winner, which was lucky on some of them."""
        won = sum(self._gain[episode] for episode in self._telling)
        lucky_share = (won - sum(self._gain.values())) / won  # its bad luck elsewhere shows how much good luck it had
        at_stake = sum(self._gain[episode] for episode in differences)
        return sum(differences.values()) > (_PLAINLY_BEHIND + lucky_share / 2) * at_stake

    async def _bisect(self, kept: Chosen, witnesses: Sequence[str], objective: str) -> tuple[int, dict[str, float]]:
        """Return the change that does most for the witnesses when all are added in order, and its gain on each."""
        others = sorted(self._everything - kept)
        low, high = 0, len(others)
        below = await self._run(kept, witnesses)
        above = self._winner
        while high - low > 1:
            middle = (low + high) // 2
            between = await self._run(await self._mend_roughly(kept, others[:middle], witnesses), witnesses)
            first_half = sum(_differences(between, below, objective).values())
            second_half = sum(_differences(above, between, objective).values())
            if first_half >= second_half:
                high, above = middle, between
            else:
                low, below = middle, between
        gains = _gains(_differences(above, below, objective))
        self._evidence[others[low]] = sum(gains.values()) if objective == SCORE else math.inf
        return others[low], gains

    # Step 2: look for gains that the winner's harmful changes hid.

    async def _add_hidden_gains(self, kept: Chosen) -> Chosen:
        ours = await self._run(kept)
        if not any(_gains(_differences(ours, self._winner, objective)) for objective in self._objectives):
            return kept  # no change that was left out does harm, so none hides a gain
        others = sorted(self._everything - kept)
        size = math.ceil(2 * len(others) / len(self._episodes)) or 1  # so that this costs half an evaluation at most
        groups = [others[start : start + size] for start in range(0, len(others), size)]
        episodes = self._starting_with(self._sound)
        first = episodes[:1]
        while groups:
            group = groups.pop(0)
            if not await self._keeps_earning(await self._mend_roughly(kept, group, first), kept, first, 1):
                continue
            if len(group) > 1:
                groups += [group[: len(group) // 2], group[len(group) // 2 :]]
                continue
            larger = await self._mend(kept.union(group))
            if await self._keeps_earning(larger, kept, episodes, 1):
                kept = larger
        return kept

    async def _keeps_earning(self, larger: Chosen, kept: Chosen, episodes: Sequence[str], first: int) -> bool:
        """Compare two variants on more and more episodes, and give up as soon as the larger is not the better."""
        for some in _doubling(episodes, first):
            if not self._earns(await self._run(larger, some), await self._run(kept, some)):
                return False
        return True

    # Step 3: take each change away.

    async def _drop_idle(self, kept: Chosen) -> Chosen:
        """The least promising go first, because the effects of the others must be measured again after a drop."""
        for change in sorted(
            kept, key=lambda change: (change in self._helpers, self._evidence.get(change, math.inf), change)
        ):
            ours = await self._run(kept)
            without = await self._run_unless_broken(kept - {change})
            if without is None or self._earns(ours, without):
                continue
            if not any(self._falls_behind(ours, without, objective) for objective in self._objectives):
                kept -= {change}
        return kept

    def _falls_behind(self, ours: Measurements, without: Measurements, objective: str) -> bool:
        """Say whether a loss that is too small to count alone leaves the variant behind the winner."""
        is_loss = sum(_differences(ours, without, objective).values()) > _ROUNDING
        return is_loss and self._is_gain(_differences(self._winner, without, objective), objective)

    async def _run_unless_broken(self, chosen: Chosen) -> Measurements | None:
        first = await self._variants.measure(chosen, self._sound[:_ENOUGH_TO_TELL])
        if first is None or (first and all(measured.has_failed for measured in first.values())):
            return None
        return await self._run(chosen)

    # What counts as a gain.

    def _is_gain(self, differences: Mapping[str, float], objective: str) -> bool:
        least = max(_noise(differences), self._smallest_gain[objective] * len(differences))
        return sum(differences.values()) > least + _ROUNDING

    def _earns(self, ours: Measurements, theirs: Measurements) -> bool:
        """Say whether ours has the better score, or is better on another objective at no cost in score."""
        if self._costs_score(ours, theirs):
            return False
        return any(self._is_gain(_differences(ours, theirs, objective), objective) for objective in self._objectives)

    def _costs_score(self, ours: Measurements, theirs: Measurements) -> bool:
        losses = _differences(theirs, ours, SCORE)
        to_spare = self._score_to_spare * len(self._episodes)
        return self._is_gain(losses, SCORE) and sum(losses.values()) > to_spare + _ROUNDING

    # Running variants.

    async def _run(self, chosen: Chosen, episodes: Sequence[str] | None = None) -> Measurements:
        """Measure a variant that is known to load, by default on every episode."""
        measured = await self._variants.measure(chosen, self._episodes if episodes is None else episodes)
        assert measured is not None
        return measured

    async def _works(self, chosen: Chosen) -> bool:
        """Say whether a variant loads, and gets through an episode that the seed and the winner get through."""
        measured = await self._variants.measure(chosen, self._sound[:1])
        return measured is not None and not any(run.has_failed for run in measured.values())

    async def _last_needed(self, broken: Chosen, enough: Chosen) -> int:
        """Return the change that makes a variant work when those of `enough` are added in order. They all do."""
        others = sorted(enough)  # with those that it has, so that the searches share more of their variants
        low, high = 0, len(others)
        while high - low > 1:
            middle = (low + high) // 2
            if await self._works(broken.union(others[:middle])):
                high = middle
            else:
                low = middle
        return others[low]

    async def _with_helpers(self, chosen: Chosen) -> Chosen:
        """Return a variant that works, by adding every known helper if need be. Any further ones are found first."""
        if await self._works(chosen):
            return chosen
        while not await self._works(helped := chosen | self._helpers):
            self._helpers |= {await self._last_needed(helped, self._everything)}
        return helped

    async def _mend(self, chosen: Chosen) -> Chosen:
        """Return a variant with the further changes that it needs in order to work, such as an import for a call."""
        enough = await self._with_helpers(chosen)
        mended = chosen
        while not await self._works(mended):
            mended |= {await self._last_needed(mended, enough)}
        for helper in sorted(mended - chosen):
            if await self._works(mended - {helper}):
                mended -= {helper}
        return mended

    async def _mend_roughly(self, kept: Chosen, added: Sequence[int], episodes: Sequence[str]) -> Chosen:
        """Mend a variant, but leave in the helpers that it can do without if they make no difference on `episodes`."""
        chosen = kept.union(added)
        helped = await self._with_helpers(chosen)
        if helped == chosen:
            return chosen
        with_helpers_alone = await self._variants.measure(kept | self._helpers, episodes)
        return helped if with_helpers_alone == await self._run(kept, episodes) else await self._mend(chosen)

    def _starting_with(self, first: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*first, *self._episodes]))
