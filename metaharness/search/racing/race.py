"""One proposal's race: the order of its runs, and whether it should stop at a checkpoint.

A decision looks only at a complete prefix of that order, and at what was known before the proposal's iteration. So it
does not depend on which runs happened to finish first, or on how many ran at once.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from statistics import NormalDist, fmean

from metaharness.archive.ranking import could_be_promoted
from metaharness.archive.store import Archive
from metaharness.archive.totals import compute_totals
from metaharness.archive.trials import combine_trials, episode_scores
from metaharness.core.amounts import show_score
from metaharness.core.config import Config
from metaharness.core.records import Candidate, Result
from metaharness.core.records.scale import show_named_score
from metaharness.evaluation.data import TaskData
from metaharness.search.frontier import promotion_objectives
from metaharness.search.racing.order import order_runs
from metaharness.search.racing.prediction import History, expected_gain, predict_mean, variance
from metaharness.search.racing.rivals import Rivals, may_lead_otherwise, may_save
from metaharness.tasks.splits import Item

_GAIN_WORTH_RUNNING = 1 / 6  # of a score's standard error; a larger share saves more episodes and loses more
_FIRST_CHECKPOINT = 6  # runs or, for a pass rate, episodes
_SMALLEST_STEP = 2  # likewise
_FEWEST_TO_RACE = 25  # likewise; a smaller split has little to save, and each of its episodes decides much
_HISTORY_LENGTH = 20  # the latest candidates, whose results say what to expect of each episode
_TIE = 1e-9


def checkpoints(observations: int) -> list[int]:
    """Return after how many of its observations a race is checked. Later checks are a tenth apart."""
    counts: list[int] = []
    count = _FIRST_CHECKPOINT
    while observations >= _FEWEST_TO_RACE and count + _SMALLEST_STEP < observations:
        counts.append(count)
        count += max(_SMALLEST_STEP, count // 10)
    return counts


class Race:
    """One proposal against its rivals. All the proposals of an iteration get the same `runs`, in the same order.

    An observation is one run or, for a pass rate, all the trials of one episode.
    """

    def __init__(self, archive: Archive, data: TaskData, config: Config, candidate: Candidate) -> None:
        self._archive = archive
        self._data = data
        self._config = config
        self._candidate = candidate
        self._runs_per_observation = data.trials if data.scale.pass_rate else 1
        self.runs = data.runs("search")
        self.checkpoints: list[int] = []

        earlier = [each for each in archive.in_study("evaluated", "raced_out") if each.iteration != candidate.iteration]
        self._rivals = Rivals.among(archive, config, [each for each in earlier if self._is_fully_scored(each)])
        counts = checkpoints(len(self.runs) // self._runs_per_observation)
        if not self._rivals.frontier or not counts:
            return

        leader = self._rivals.frontier[0]
        self._leader_scores = self._episode_scores(leader)
        self._history = self._history_of({each.id: each for each in (leader, *earlier[-_HISTORY_LENGTH:])}.values())
        self._parents = [each for each in earlier if each.id in candidate.parents]
        telling = self._history.most_telling_first(
            [item.id for item in data.splits.items["search"]], self._leader_scores
        )
        failed = {result.episode for result in self._counted_results(leader) if result.has_failed}
        self.runs = order_runs(data, telling, failed)
        self.checkpoints = [count * self._runs_per_observation for count in counts]

    def reason_to_stop(self, runs_done: int) -> str | None:
        """Return why the proposal should stop after its first `runs_done` runs, or None if it should go on.

        The earlier proposals of its iteration must have passed this checkpoint, or have ended.
        """
        ours = self._first_results(self._candidate, runs_done)
        rival = self._rival_that_stops(ours) if ours else None
        if rival is None:
            return None
        scale = self._archive.scale
        our_score = show_named_score(compute_totals(ours, scale).score, scale.combine)
        their_score = show_score(compute_totals(self._first_results(rival, runs_done), scale).score)
        return (
            f"stopped after {runs_done} of {len(self.runs)} runs, "
            f"on which it had {our_score} against {their_score} for {rival.id} ({rival.name})"
        )

    # The rule.

    def _rival_that_stops(self, ours: Sequence[Result]) -> Candidate | None:
        """Return a candidate that is likely to keep the proposal from becoming a finalist, if there is one."""
        rivals = self._rivals
        has_selection_split = bool(self._archive.study.selection_episodes)
        # Any candidate on the shortlist may win the selection split, however it compares with the frontier.
        if not has_selection_split or self._is_outscored(ours, rivals.last_shortlisted):
            for rival in chain(rivals.frontier, self._siblings_in_race(len(ours))):
                if self._is_dominated(ours, rival):
                    return rival
            if self._is_outscored(ours, rivals.last_finalist):
                return rivals.last_finalist
        if self._is_outscored(ours, rivals.seed, by=self._config.promotion.margin or 0):
            return rivals.seed
        return None

    def _is_dominated(self, ours: Sequence[Result], rival: Candidate) -> bool:
        """Return whether the rival is likely to beat the proposal on every objective."""
        scale = self._archive.scale
        our_observations = combine_trials(ours, scale)
        their_observations = combine_trials(self._first_results(rival, len(ours)), scale)
        objectives = self._config.search.objectives
        if may_lead_otherwise(our_observations, their_observations, objectives):
            return False

        rule = self._config.promotion.rule
        if rule.margin is not None and may_save(our_observations, their_observations, rule.cost, rule.saving):
            return self._is_outscored(ours, rival, by=rule.margin)
        if "score" in objectives:
            return self._is_outscored(ours, rival)
        return may_lead_otherwise(their_observations, our_observations, promotion_objectives(self._config))

    def _is_outscored(self, ours: Sequence[Result], rival: Candidate | None, *, by: float = 0) -> bool:
        """Return whether the proposal is unlikely to end less than `by` behind the rival's score.

        It must be behind so far, be predicted to end behind, and promise too little if it does not.
        """
        if rival is None:
            return False
        our_scores = self._signed_scores(ours)
        their_scores = self._signed_scores(self._first_results(rival, len(ours)))
        spread = max(variance(list(self._leader_scores.values())), variance([*our_scores, *their_scores]))
        if sum(our_scores) >= sum(their_scores) - _TIE or not spread:
            return False

        lead = self._predict_lead(our_scores, their_scores, rival, spread) + by
        standard_error = math.sqrt(spread / len(self._observed_items))
        return lead.mean < 0 and expected_gain(lead) < _GAIN_WORTH_RUNNING * standard_error

    def _predict_lead(
        self, ours: Sequence[float], theirs: Sequence[float], rival: Candidate, spread: float
    ) -> NormalDist:
        """Predict by how much the proposal's final score will exceed the rival's."""
        items = self._observed_items
        leads = [our_score - their_score for our_score, their_score in zip(ours, theirs, strict=True)]
        variances = self._history.variances(spread)
        if rival.iteration == self._candidate.iteration:  # its other runs may not exist yet, so both are uncertain
            expected = [0.0] * len(items)
            variances = {episode: 2 * value for episode, value in variances.items()}
        else:
            final = self._signed_scores(self._first_results(rival, len(self.runs)))
            expected = [self._expected_scores[item.id] - score for item, score in zip(items, final, strict=True)]
            if (largest := self._largest_possible_lead(leads, final)) < -_TIE:
                return NormalDist(largest, 0)

        lead = NormalDist(0, 0)
        for positions in self._positions_by_dataset:
            lead += predict_mean(
                [leads[position] for position in positions if position < len(leads)],
                [expected[position] for position in positions],
                [variances[items[position].id] for position in positions],
            )
        return lead / len(self._positions_by_dataset)

    def _largest_possible_lead(self, leads: Sequence[float], rivals_scores: Sequence[float]) -> float:
        """Return the final lead if the proposal gets the best possible score on every run after those with `leads`."""
        scale = self._archive.scale.combined
        best = math.inf if scale.best is None else scale.sign * scale.best
        all_leads = [*leads, *(best - score for score in rivals_scores[len(leads) :])]
        return fmean(fmean(all_leads[position] for position in positions) for positions in self._positions_by_dataset)

    @cached_property
    def _expected_scores(self) -> dict[str, float]:
        """What the proposal should score on each episode: halfway between its parents and all earlier candidates."""
        parents = self._history_of(self._parents).means
        return {episode: (mean + parents.get(episode, mean)) / 2 for episode, mean in self._history.means.items()}

    def _siblings_in_race(self, runs_done: int) -> Iterator[Candidate]:
        """Yield the earlier proposals of the same iteration that went on after their first `runs_done` runs.

        Later ones are left out, since they have not started if the proposals are scored one at a time.
        """
        archive = self._archive
        for sibling in archive.in_study("pending", "evaluated", "raced_out"):
            if sibling == self._candidate:
                return
            if sibling.iteration != self._candidate.iteration:
                continue
            if archive.status(sibling) == "raced_out" and len(self._counted_results(sibling)) <= runs_done:
                continue
            results = self._first_results(sibling, runs_done)
            totals = compute_totals(results, archive.scale)
            if results and could_be_promoted(archive, self._config.promotion.rule, sibling, totals):
                yield sibling

    # The observations.

    @cached_property
    def _observed_items(self) -> list[Item]:
        """The episode of each observation, in order."""
        return [item for item, trial in self.runs if trial == 0 or not self._data.scale.pass_rate]

    @cached_property
    def _positions_by_dataset(self) -> list[list[int]]:
        """For each dataset, the positions of its observations."""
        positions = defaultdict(list)
        for position, item in enumerate(self._observed_items):
            positions[self._data.dataset_of(item)].append(position)
        return list(positions.values())

    # The results.

    def _is_fully_scored(self, candidate: Candidate) -> bool:
        if self._archive.status(candidate) != "evaluated":
            return False
        totals = self._archive.totals(candidate)
        return totals.episodes - totals.unavailable == len(self.runs)

    def _first_results(self, candidate: Candidate, count: int) -> list[Result]:
        """Return a candidate's results of the first `count` runs, or none at all unless each of them has a score."""
        stored = self._archive.results(candidate, "search")
        results = [stored.get((item.id, trial)) for item, trial in self.runs[:count]]
        scored = [result for result in results if result and result.score is not None]
        return scored if len(scored) == count else []

    def _counted_results(self, candidate: Candidate) -> list[Result]:
        """Return a candidate's results, without those that it ran past the checkpoint that stopped it."""
        stored = self._archive.results(candidate, "search")
        status = self._archive.status_record(candidate)
        runs = status.deciding_runs if status and status.deciding_runs else stored
        return [stored[run] for run in runs if run in stored]

    def _signed_scores(self, results: Sequence[Result]) -> list[float]:
        """Return the score of each observation, signed so that higher is better."""
        scale = self._archive.scale
        return [scale.combined.sign * each.score for each in combine_trials(results, scale) if each.score is not None]

    def _episode_scores(self, candidate: Candidate) -> dict[str, float]:
        scale = self._archive.scale
        scores = episode_scores(self._counted_results(candidate), scale)
        return {episode: scale.combined.sign * score for episode, score in scores.items()}

    def _history_of(self, candidates: Iterable[Candidate]) -> History:
        scale = self._archive.scale
        scores = defaultdict(list)
        for candidate in candidates:
            for result in combine_trials(self._counted_results(candidate), scale):
                if result.score is not None:
                    scores[result.episode].append(scale.combined.sign * result.score)
        return History(scores)
