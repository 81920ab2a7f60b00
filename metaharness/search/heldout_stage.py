"""The last stage of a search: it takes the finalists to a look, which is one test on the held-out episodes.

Each look spends some of the held-out episodes' error budget, so none is taken unless it could show something new.
"""

from collections.abc import Sequence

from metaharness.archive.promotions import promoted_candidate
from metaharness.core.errors import BudgetExhaustedError, UserError
from metaharness.core.events import Notice
from metaharness.core.records import Candidate, Split
from metaharness.evaluation.evaluator import Evaluator
from metaharness.promotion.heldout import finish_look, incumbent, latest_look, look_to_complete, open_look
from metaharness.search.finalists import FinalistChooser, why_ineligible
from metaharness.search.forecast import CostEstimator
from metaharness.search.frontier import frontier
from metaharness.search.reevaluation import Reevaluator
from metaharness.search.trimming.trimmer import Trimmer


class HeldoutStage:
    """Tests candidates against the incumbent. Its methods raise BudgetExhaustedError if the test cannot be paid for."""

    def __init__(
        self,
        evaluator: Evaluator,
        chooser: FinalistChooser,
        costs: CostEstimator,
        reevaluator: Reevaluator,
        trimmer: Trimmer,
    ) -> None:
        self._evaluator = evaluator
        self._archive = evaluator.archive
        self._data = evaluator.data
        self._objectives = evaluator.runtime.config.search.objectives
        self._promotion = evaluator.runtime.config.promotion
        self._racing = evaluator.runtime.config.search.racing
        self._emit = evaluator.runtime.emit
        self._chooser = chooser
        self._costs = costs
        self._reevaluator = reevaluator
        self._trimmer = trimmer

    async def test_frontier(self) -> None:
        """Finish an interrupted look, if there is one, and then test any new finalists."""
        if not self._check_incumbent_is_scored():
            return
        interrupted = look_to_complete(self._archive, self._data, self._promotion.rule)
        if interrupted:
            await finish_look(self._evaluator, interrupted, stop_early=self._racing)

        await self._rebase_finalists()
        if self._evaluator.runtime.config.search.trim:
            await self._trimmer.trim_finalists(self._chooser.finalists)
        self._explain_ineligible()
        split = await self._run_selection_split()
        finalists = self._chooser.finalists(split)
        if finalists:
            await self._take_look(self._within_budget(finalists), stop_early=self._racing)
        elif not interrupted:
            holder = incumbent(self._archive)
            self._emit(Notice(f"No held-out test is needed: no new candidate is ahead of {holder.name} on {split}."))

    async def test_named(self, named: Sequence[Candidate]) -> None:
        """Test the candidates that the user named, whether or not they would have been finalists. None stops early."""
        if not self._check_incumbent_is_scored():
            return
        holder = incumbent(self._archive)
        challengers = {candidate.id: candidate for candidate in named if candidate != holder}
        if not challengers:
            if promoted_candidate(self._archive) is None:
                raise UserError(f"{named[0].name} is the incumbent", "Name a candidate to compare with it.")
            self._emit(Notice(f"{named[0].name} is promoted already."))
            return
        finalists = list(challengers.values())
        for candidate in finalists:
            self._require_evaluated(candidate)

        look = latest_look(self._archive, self._data, self._promotion.rule)
        if look and set(look.finalists) == set(challengers):
            await finish_look(self._evaluator, look)  # the same comparison reveals nothing new, so it is no new look
            return
        _, limit = self._costs.affordable_finalists(finalists)
        if limit:
            raise BudgetExhaustedError(limit)
        await self._take_look(finalists, stop_early=False)

    async def _take_look(self, finalists: Sequence[Candidate], *, stop_early: bool) -> None:
        look = open_look(self._archive, self._data, self._promotion, finalists)
        await finish_look(self._evaluator, look, stop_early=stop_early)

    def _check_incumbent_is_scored(self) -> bool:
        """Return whether the incumbent has a search score, and tell the user if it has none."""
        holder = incumbent(self._archive)
        if self._archive.status(holder) == "evaluated":
            return True
        self._emit(
            Notice(f"The held-out test was skipped, because the incumbent, {holder.name}, has no score in this study.")
        )
        return False

    def _require_evaluated(self, candidate: Candidate) -> None:
        status = self._archive.status(candidate)
        if status == "evaluated":
            return
        if status == "raced_out":
            fix = f"It was stopped early. To run the rest: `metaharness reevaluate {candidate.id}`."
        else:
            fix = f"`metaharness show {candidate.id}` says why, and `metaharness list` shows the other candidates."
        state = status or "from an earlier study"
        raise UserError(f"{candidate.name} ({candidate.id}) is {state}, so it has no score on the search split", fix)

    async def _rebase_finalists(self) -> None:
        """Move each finalist onto the latest seed, so that the verdict is about what the user would ship.

        Scoring a rebased finalist can change who the finalists are, so they are chosen again after each one.
        """
        tried: set[str] = set()
        while True:
            untried = [candidate for candidate in self._chooser.finalists() if candidate.id not in tried]
            if not untried:
                return
            finalist = untried[0]
            tried.add(finalist.id)
            try:
                await self._reevaluator.reevaluate([finalist])
            except BudgetExhaustedError as error:
                self._emit(Notice(f"The {error.limit} budget cannot pay to score {finalist.name} on the latest seed."))
                return

    def _explain_ineligible(self) -> None:
        for candidate in frontier(self._archive, self._objectives):
            if reason := why_ineligible(self._archive, self._promotion.rule, candidate):
                command = f"`metaharness heldout {candidate.id}`"
                self._emit(
                    Notice(f"{candidate.name} is not a finalist, because {reason}. To test it anyway: {command}.")
                )

    async def _run_selection_split(self) -> Split:
        """Run the shortlist on the selection split, if there is one. Return the split that picks the finalists."""
        if not self._archive.study.selection_episodes:
            return "search"
        shortlist = self._chooser.shortlist()
        if len(shortlist) > 1:  # the first is the incumbent
            for candidate in shortlist:
                async with self._evaluator.runtime.budget.deadline("selection"):
                    await self._evaluator.evaluate_split(candidate, "selection")
        return "selection"

    def _within_budget(self, finalists: Sequence[Candidate]) -> list[Candidate]:
        affordable, limit = self._costs.affordable_finalists(finalists)
        if limit is None:
            return affordable
        if not affordable:
            raise BudgetExhaustedError(limit)
        self._emit(Notice(f"The {limit} budget can pay to test only {len(affordable)} of {len(finalists)} finalists."))
        return affordable
