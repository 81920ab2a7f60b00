"""Notices a search that is going nowhere, so that it neither drains its budget nor runs for ever."""

from metaharness.core.errors import InfrastructureError
from metaharness.core.records import Candidate, Cost
from metaharness.evaluation.bench import Bench
from metaharness.proposers.base import ProposerResult

_BARREN, _PAID_IN_VAIN = 3, 5  # iterations
_UNSCORED = _FREE = 20  # proposals


class StallDetector:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._barren = self._paid_in_vain = self._unscored = self._free = 0
        self._spent = bench.budget.settled

    def judged(self, candidate: Candidate) -> None:
        if self._bench.archive.status(candidate) in ("evaluated", "raced_out"):
            self._unscored = self._paid_in_vain = 0
        else:
            self._unscored += 1
        limits, before, self._spent = self._bench.budget.limits, self._spent, self._bench.budget.settled
        drawn = (
            (limits.usd is not None and self._spent.usd > before.usd)
            or (limits.tokens is not None and self._spent.tokens > before.tokens)
            or (limits.episodes, limits.time) != (None, None)
        )
        self._free = 0 if drawn else self._free + 1

    def ending(self) -> str:
        """Invalid proposals, and those whose replies are all cached, may cost nothing, so that no limit is reached."""
        if self._bench.budget.limits.candidates is not None:
            return ""
        if self._unscored >= _UNSCORED:
            return f"none of the last {_UNSCORED} proposals could be evaluated"
        return f"the last {_FREE} proposals drew nothing from the budget; set `candidates`" * (self._free >= _FREE)

    def iterated(self, number: int, harvest: ProposerResult, cost: Cost) -> str:
        """Returns why to propose no more, if there is a reason."""
        self._barren = 0 if harvest.proposals else self._barren + 1
        self._paid_in_vain += cost.tokens > 0
        if self._barren < _BARREN * self._bench.config.proposer.parallel:
            return ""
        archive = self._bench.archive
        if harvest.failure or not archive.proposed:
            fix = f"See {archive.layout.transcript(number)}, correct [proposer], and run the same command again."
            raise InfrastructureError(f"the proposer made no proposal in {self._barren} iterations running", fix)
        return "the proposer has no more proposals"

    def may_pay(self) -> bool:
        return self._paid_in_vain < _PAID_IN_VAIN

    def check_paid(self) -> None:
        if not self.may_pay():
            problem = f"{self._paid_in_vain} paid iterations running gave no proposal that could be evaluated"
            raise InfrastructureError(problem, "`metaharness list` says why. The same command tries again.")
