"""Turns a look's held-out results into its verdicts and its winner. Nothing here reads or writes anything.

`verify` works the stored verdicts out again with this code, so it must keep giving the same ones.
"""

from collections.abc import Mapping, Sequence
from math import ceil, sqrt
from typing import Literal

from metaharness.archive.totals import compute_totals
from metaharness.archive.trials import combine_trials
from metaharness.core.guards import broken_guards, saves_enough
from metaharness.core.records import Look, Result, Scale, Totals, Verdict, VerdictCause
from metaharness.promotion import statistics
from metaharness.promotion.early_stop import CHECKPOINTS
from metaharness.promotion.error_budget import allowance_of
from metaharness.promotion.pairing import PairedRuns

_SMALLEST_EFFECT = 0.02  # of the score's range; no number of episodes could settle a difference of nothing


def decide(look: Look, results: Mapping[str, Sequence[Result]], scale: Scale, memorised: Mapping[str, str]) -> Look:
    """Return the look with its verdicts, totals and winner filled in.

    `results` has the same runs, in the same order, for the incumbent and for each finalist, except that a finalist that
    was stopped has only those that count. `memorised` says what each finalist has memorised, if anything. The trials
    are combined as the look says, whatever the setting is now.
    """
    run_scale = scale.with_pass_rate(look.pass_rate)
    totals = {candidate_id: compute_totals(runs, run_scale) for candidate_id, runs in results.items()}
    combined = {candidate_id: combine_trials(runs, run_scale) for candidate_id, runs in results.items()}
    scale = run_scale.combined
    verdicts = []
    for finalist in look.finalists:
        if finalist in look.stopped:
            verdicts.append(_verdict_for_stopped(look, finalist, combined[finalist], combined[look.incumbent], scale))
            no_score: dict[str, object] = {"score": None, "floor": scale.failure, "datasets": {}, "metrics": {}}
            totals[finalist] = totals[finalist].model_copy(update=no_score)
            continue
        paired = PairedRuns.of(combined[finalist], combined[look.incumbent])
        verdict = _verdict_for(look, finalist, paired, scale, totals[finalist], totals[look.incumbent])
        if verdict.verdict == "promoted" and memorised.get(finalist):
            reason = f"its gain held, but it has memorised episodes: {memorised[finalist]}"
            verdict = verdict.model_copy(
                update={"verdict": "rejected", "cause": "memorised", "reason": reason, "blocked": True}
            )
        verdicts.append(verdict)
    winner = _pick_winner(verdicts, totals, scale, look.rule.cost)
    return look.model_copy(update={"verdicts": verdicts, "totals": totals, "winner": winner})


def _pick_winner(verdicts: Sequence[Verdict], totals: Mapping[str, Totals], scale: Scale, cost: str) -> str | None:
    """Return the best of the finalists that are proven better, or else the cheapest of those proven no worse."""

    def rank(verdict: Verdict) -> tuple[bool, float, float]:
        own = totals[verdict.candidate]
        if verdict.claim == "better":
            return True, scale.sign * own.floor, -own.tokens
        return False, -(getattr(own, cost) or 0), -own.tokens

    promoted = [verdict for verdict in verdicts if verdict.verdict == "promoted"]
    return max(promoted, key=rank).candidate if promoted else None


def _verdict_for(look: Look, finalist: str, paired: PairedRuns, scale: Scale, ours: Totals, theirs: Totals) -> Verdict:
    """Return a finalist's verdict: the test on the scores, and then the look's rule on top of it."""
    rule = look.rule
    alpha = allowance_of(look).alpha(len(look.finalists), rule)
    by_scores = statistics.compare(finalist, paired.scores, scale, alpha, rule.margin, paired.weights(scale))

    # With no bound on the score, there is no worst case to put in the place of a missing one.
    tolerated = paired.pair_count * rule.max_unavailable if scale.span else 0
    if paired.unavailable_count > tolerated:
        what = "episodes had an unavailable trial" if look.pass_rate else "runs were unavailable"
        reason = f"{paired.unavailable_count} of {paired.pair_count} {what}, which is too many"
        return _amended(by_scores, "inconclusive", "unavailable", reason)
    if broken := broken_guards(rule, ours, theirs):
        return _amended(by_scores, "rejected", "guard", f"it breaks a guard: {broken}")
    if by_scores.claim == "better":
        return by_scores

    is_cheap = saves_enough(rule, ours, theirs)
    if by_scores.claim == "no worse" and is_cheap and statistics.is_cheaper(paired.costs(rule.cost), alpha):
        reason = f"no worse within {rule.margin:g}, and cheaper in {rule.cost}"
        return by_scores.model_copy(update={"verdict": "promoted", "cause": "cheaper", "reason": reason})
    if by_scores.verdict == "rejected":
        return _amended(by_scores, "rejected", "worse", "it is worse")
    return _inconclusive(look, by_scores, paired, scale, is_cheap=is_cheap)


def _verdict_for_stopped(
    look: Look, finalist: str, ours: Sequence[Result], incumbent: Sequence[Result], scale: Scale
) -> Verdict:
    """Return the verdict on a finalist that could no longer win, with its difference on the episodes that it ran.

    It could have stopped at any checkpoint, so the level is divided among them.
    """
    episodes = {result.episode for result in ours}
    paired = PairedRuns.of(ours, [result for result in incumbent if result.episode in episodes])
    alpha = allowance_of(look).alpha(len(look.finalists), look.rule) / CHECKPOINTS
    by_scores = statistics.compare(finalist, paired.scores, scale, alpha, weights=paired.weights(scale))
    reason = f"stopped after {len(episodes):,} of {len(look.units):,} episodes, when it could no longer win"
    if by_scores.verdict == "rejected":
        return _amended(by_scores, "rejected", "worse", f"it is worse, and was {reason}")
    return _amended(by_scores, "inconclusive", "stopped", reason)


def _inconclusive(look: Look, by_scores: Verdict, paired: PairedRuns, scale: Scale, *, is_cheap: bool) -> Verdict:
    """Return an inconclusive verdict that says how many episodes the next look would need to settle the question."""
    span = scale.span or 1
    margin = look.rule.margin or 0
    gain = scale.sign * by_scores.delta
    variance = statistics.spread(paired.scores, paired.weights(scale)) / span**2

    # A cheap finalist that seems to be within the margin has only that to show. Any other must show its difference.
    aims_for_margin = is_cheap and by_scores.claim is None and gain > -margin
    distance = gain + margin if aims_for_margin else gain
    smallest_effect = _SMALLEST_EFFECT
    if not scale.span and variance:  # with no range, the standard deviation sets the scale
        smallest_effect *= sqrt(variance)
    effect = max(abs(distance) / span, smallest_effect)
    if by_scores.basis == "mcnemar":
        variance = max(variance, effect * (1 - effect))

    basis = "betting" if aims_for_margin and scale.span else by_scores.basis
    next_alpha = allowance_of(look).following().alpha(1, look.rule)
    unit_count = len(paired.units)
    units_needed = max(statistics.units_needed(effect, variance, basis, next_alpha), unit_count + 1)
    episodes_needed = ceil(units_needed * paired.episode_count / unit_count)

    amount = f"about {episodes_needed:,} held-out episodes"
    if episodes_needed != units_needed:
        amount += f", in {units_needed:,} groups,"
    question = "that it is within the margin" if aims_for_margin else f"a difference of {effect * span:.3g}"
    verdict = _amended(by_scores, "inconclusive", "too_few_episodes", f"{amount} would settle {question}")
    return verdict.model_copy(update={"needed": episodes_needed})


def _amended(
    by_scores: Verdict, verdict: Literal["rejected", "inconclusive"], cause: VerdictCause, reason: str
) -> Verdict:
    """Return a verdict that does not promote, with the figures of the test on the scores."""
    return by_scores.model_copy(update={"verdict": verdict, "cause": cause, "reason": reason, "claim": None})
