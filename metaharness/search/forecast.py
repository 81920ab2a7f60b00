"""What the rest of a search will cost, judged by what its episodes have cost so far."""

from collections.abc import Sequence

from metaharness.evaluation.bench import Bench
from metaharness.evaluation.evaluator import missing
from metaharness.models.budget import LIMITS, Amounts
from metaharness.promotion.heldout import incumbent
from metaharness.records import Candidate
from metaharness.search.frontier import finalists

_MARGIN = 1.25  # held-out episodes may cost more than search episodes did
_START_SECONDS = 2  # to start a sandbox and build the harness


def per_episode(bench: Bench, candidate: Candidate) -> Amounts:
    totals, standing = bench.archive.totals(candidate), bench.archive.standing(candidate)
    lanes = min(bench.config.search.concurrency, bench.gateway.model.slots if bench.gateway else 1024)
    pace = (standing.pace if standing else 0) or totals.seconds / lanes
    return Amounts(usd=totals.usd or 0, tokens=totals.tokens, episodes=1, time=pace)


def _padded(each: Amounts, runs: int) -> Amounts:
    start = _START_SECONDS if runs else 0
    return Amounts(each.usd * runs * _MARGIN, each.tokens * runs * _MARGIN, runs, each.time * runs * _MARGIN + start)


def affordable(bench: Bench, candidates: Sequence[Candidate]) -> tuple[list[Candidate], str | None]:
    """As many of `candidates`, in order, as can meet held-out beside the incumbent; and what stops the rest."""
    need = Amounts()
    for index, candidate in enumerate([incumbent(bench.archive), *candidates]):
        need += per_episode(bench, candidate) * len(missing(bench, candidate, "heldout"))
        if limit := bench.budget.short_of(need, "heldout"):
            return list(candidates[: max(0, index - 1)]), limit
    return list(candidates), None


class Forecast:
    """Made anew whenever a candidate has been judged."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        archive = bench.archive
        self._incumbent, *self._finalists = (
            _padded(per_episode(bench, candidate), len(missing(bench, candidate, "heldout")))
            for candidate in (incumbent(archive), *finalists(archive, bench.config.search))
        )
        self.typical = per_episode(bench, archive.find("best"))

    @property
    def evaluation(self) -> Amounts:
        """One more candidate on the search split."""
        return self.typical * len(self._bench.runs("search"))

    def heldout(self, newcomer: Amounts) -> Amounts:
        """The held-out stage, if a candidate whose episodes cost `newcomer` becomes a finalist too."""
        bench = self._bench
        contenders = [*self._finalists, _padded(newcomer, len(bench.runs("heldout")))]
        dearest = {
            limit: sum(sorted(getattr(need, limit) for need in contenders)[-bench.config.search.finalists :])
            for limit in LIMITS
        }
        return self._incumbent + Amounts(**dearest) + bench.budget.headroom

    def candidates_left(self) -> tuple[float, str]:
        """How many more evaluations fit beside what is kept back, and the limit that says so."""
        budget, each = self._bench.budget, self.evaluation
        fits = [
            (budget.left(limit, "search") / getattr(each, limit), limit) for limit in LIMITS if getattr(each, limit)
        ]
        return min(fits)
