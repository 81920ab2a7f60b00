"""From a look's held-out results to its verdicts and its winner. Nothing here reads or writes anything."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import ceil, sqrt

from metaharness.archive.totals import total, weights
from metaharness.core.records import Look, Result, Rule, Totals, Verdict, VerdictCause
from metaharness.core.scale import Scale
from metaharness.promotion import statistics
from metaharness.promotion.error_budget import allowance_of
from metaharness.promotion.guards import broken_guards, is_thrifty

_LEAST_EFFECT = 0.02  # of the range; no number of episodes settles a difference of nothing
_Pairs = list[list[tuple[Result, Result]]]


def decide(look: Look, results: Mapping[str, Sequence[Result]], scale: Scale, memorised: Mapping[str, str]) -> Look:
    """`results` has the same runs, in the same order, for the incumbent and for each finalist."""
    totals = {identifier: total(found, scale) for identifier, found in results.items()}
    verdicts = []
    for finalist in look.finalists:
        units = defaultdict(list)
        for ours, theirs in zip(results[finalist], results[look.incumbent], strict=True):
            units[ours.group_id].append((ours, theirs))
        verdict = _judge(look, finalist, list(units.values()), scale, totals[finalist], totals[look.incumbent])
        if verdict.verdict == "promoted" and memorised.get(finalist):
            reason = f"its gain held, but it has memorised episodes: {memorised[finalist]}"
            verdict = verdict.model_copy(
                update={"verdict": "rejected", "cause": "memorised", "reason": reason, "blocked": True}
            )
        verdicts.append(verdict)

    def rank(verdict: Verdict) -> tuple[bool, float, float]:
        found, better = totals[verdict.candidate], verdict.claim == "better"
        return better, scale.sign * found.floor if better else -(getattr(found, look.rule.cost) or 0), -found.tokens

    winner = max((verdict for verdict in verdicts if verdict.verdict == "promoted"), key=rank, default=None)
    return look.model_copy(update={"verdicts": verdicts, "totals": totals, "winner": winner and winner.candidate})


def _judge(look: Look, finalist: str, pairs: _Pairs, scale: Scale, ours: Totals, theirs: Totals) -> Verdict:
    rule, units = look.rule, [[(a.score, b.score) for a, b in unit] for unit in pairs]
    alpha = allowance_of(look).alpha(len(look.finalists), rule)
    shares = weights([[a for a, _ in unit] for unit in pairs], scale)
    verdict = statistics.compare(finalist, units, scale, alpha, rule.margin, shares)

    def ruled(word: str, cause: VerdictCause, reason: str, **more: object) -> Verdict:
        return verdict.model_copy(update={"verdict": word, "cause": cause, "reason": reason, "claim": None, **more})

    lacking = sum(None in pair for unit in units for pair in unit)
    # With no bound on a score, there is no worst case to put in a missing one's place.
    if lacking > ours.episodes * (rule.max_unavailable if scale.span else 0):
        return ruled(
            "inconclusive", "unavailable", f"{lacking} of {ours.episodes} runs were unavailable, which is too many"
        )
    if broken := broken_guards(rule, ours, theirs):
        return ruled("rejected", "guard", f"it breaks a guard: {broken}")
    if verdict.claim == "better":
        return verdict
    thrifty = is_thrifty(rule, ours, theirs)
    if verdict.claim == "no worse" and thrifty and statistics.is_cheaper(_costs(pairs, rule), alpha):
        reason = f"no worse within {rule.margin:g}, and cheaper in {rule.cost}"
        return ruled("promoted", "cheaper", reason, claim="no worse")
    if verdict.verdict == "rejected":
        return ruled("rejected", "worse", "it is worse")

    span, gain = scale.span or 1, scale.sign * verdict.delta
    variance = statistics.spread(units, shares) / span**2
    by_margin = thrifty and verdict.claim is None and gain > -(rule.margin or 0)
    effect = max(
        abs(gain + (rule.margin or 0) * by_margin) / span, _LEAST_EFFECT * (1 if scale.span else sqrt(variance) or 1)
    )
    if verdict.basis == "mcnemar":
        variance = max(variance, effect * (1 - effect))
    later = allowance_of(look).following().alpha(1, rule)
    needed = max(
        statistics.units_needed(effect, variance, "betting" if by_margin and scale.span else verdict.basis, later),
        len(units) + 1,
    )
    episodes = ceil(needed * len({a.episode for unit in pairs for a, _ in unit}) / len(units))
    grouped = f", in {needed:,} groups," * (episodes != needed)
    what = "that it is within the margin" if by_margin else f"a difference of {effect * span:.3g}"
    reason = f"about {episodes:,} held-out episodes{grouped} would settle {what}"
    return ruled("inconclusive", "too_few_episodes", reason, needed=episodes)


def _costs(pairs: _Pairs, rule: Rule) -> list[tuple[float, float]]:
    def cost(result: Result) -> float:
        return result.seconds if rule.cost == "seconds" else getattr(result.cost, rule.cost) or 0

    scored = ([(a, b) for a, b in unit if a.score is not None and b.score is not None] for unit in pairs)
    return [(sum(cost(a) for a, _ in unit), sum(cost(b) for _, b in unit)) for unit in scored]
