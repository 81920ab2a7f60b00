"""Puts the steps of a search together, and offers one method for each command that uses them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from metaharness.archive.lookup import find_candidate
from metaharness.core.errors import BudgetExhaustedError
from metaharness.core.events import Notice
from metaharness.core.harness.seeds import Seed
from metaharness.core.records import Candidate, Trim
from metaharness.evaluation.audit.seal import refuse_broken_seal
from metaharness.evaluation.evaluator import Evaluator
from metaharness.models.gateway import Gateway
from metaharness.promotion.controls import compare_on_transfer_datasets
from metaharness.promotion.heldout import no_heldout_error
from metaharness.promotion.no_model import compare_with_no_model
from metaharness.proposers.base import Proposal, Proposer
from metaharness.search.finalists import FinalistChooser
from metaharness.search.forecast import BudgetPlanner, CostEstimator
from metaharness.search.heldout_stage import HeldoutStage
from metaharness.search.incumbency import IncumbentRestorer
from metaharness.search.intake import UNFINISHED, Intake, find_duplicate
from metaharness.search.iterations import ProposerIterations
from metaharness.search.loop import SearchLoop
from metaharness.search.meter import ProgressMeter
from metaharness.search.reevaluation import Reevaluator, worth_reevaluating
from metaharness.search.scoring import SearchScorer
from metaharness.search.seeding import SeedEvaluator
from metaharness.search.stopping import Stop, StopConditions
from metaharness.search.trimming.trimmer import Trimmer


class Optimizer:
    """The commands that add candidates to a study, score them and test them.

    `seed_links` has, for each seed's folder, the symbolic links in that folder with their targets. Hold the archive's
    lock, and open the study, before calling any method but `metering`.
    """

    def __init__(self, evaluator: Evaluator, seed_links: Mapping[str, dict[str, str]]) -> None:
        archive = evaluator.archive
        data = evaluator.data
        config = evaluator.runtime.config
        budget = evaluator.runtime.budget
        emit = evaluator.runtime.emit
        self._evaluator = evaluator
        self._archive = archive
        self._config = config
        self._emit = emit

        costs = CostEstimator(archive, data, budget, evaluator.runtime.parallel_episodes)
        finalists = FinalistChooser(archive, data, config)
        self._planner = BudgetPlanner(archive, data, budget, config.search, costs, finalists)
        self._meter = ProgressMeter(archive, data, budget, config.promotion.rule, costs, emit)
        self._intake = Intake(archive, evaluator.auditor, config.harness.editable, seed_links, emit)
        self._scorer = SearchScorer(evaluator, self._planner, self._meter)
        self._seeds = SeedEvaluator(archive, config, self._intake, self._scorer, emit)
        self._incumbent = IncumbentRestorer(archive, config.promotion.rule, self._scorer, emit)
        self._reevaluator = Reevaluator(archive, self._intake, self._scorer, emit)
        self._trimmer = Trimmer(evaluator, self._intake, self._scorer, self._planner, seed_links)
        self._heldout = HeldoutStage(evaluator, finalists, costs, self._reevaluator, self._trimmer)

    def metering(self) -> AbstractAsyncContextManager[None]:
        """Return a context during which the running time is recorded, and the listener is told what has been spent."""
        return self._meter.running()

    def add_seeds(self, seeds: Sequence[Seed]) -> list[Candidate]:
        """Put the seeds in the study without scoring them. Return their candidates, in the same order."""
        return self._seeds.add(seeds)

    async def search(
        self,
        seeds: Sequence[Seed],
        proposer: Proposer,
        proposer_gateway: Gateway | None,
        *,
        heldout: bool = True,
        force: bool = False,
    ) -> Stop:
        """Search until a stop condition holds and then, with `heldout`, test the finalists. Return why it stopped.

        Without `force`, a seed whose runs were mostly spoiled raises UserError before a proposer is paid.
        """
        refuse_broken_seal(self._evaluator.data.seal_check, self._archive)
        will_trim = self._config.search.trim and heldout and self._archive.study.has_heldout
        with self._planner.saving_for_trims(self._config.search.finalists if will_trim else 0):
            stop = await self._search(seeds, proposer, proposer_gateway, force=force)
        self._emit(Notice(stop.message))

        if not self._archive.study.has_heldout:
            return stop
        if not heldout:
            self._emit(Notice("To test the best candidates on the held-out episodes: `metaharness heldout`."))
        elif self._archive.status(find_candidate(self._archive, "seed")) == "evaluated":
            try:
                await self._test_on_heldout([])
            except BudgetExhaustedError as error:
                self._emit(Notice(f"The held-out stage is not finished: {error.problem}. {error.fix}"))
        return stop

    async def submit(self, seeds: Sequence[Seed], proposal: Proposal) -> Candidate:
        """Add a harness that the user made, and score it. If it was left unfinished before, finish it."""
        await self._score_baselines(seeds)
        draft = self._intake.store_draft(proposal, "submit")
        candidate = find_duplicate(self._archive, draft.tree)
        if candidate is None or self._archive.status(candidate) not in UNFINISHED:
            candidate = self._intake.admit(draft)
        if self._archive.status(candidate) in UNFINISHED:
            await self._scorer.score_with_reserve(candidate)
        return candidate

    async def heldout(self, seeds: Sequence[Seed], names: Sequence[str]) -> None:
        """Test the named candidates on the held-out episodes or, with no names, the frontier's finalists."""
        if not self._archive.study.has_heldout:
            raise no_heldout_error()
        # Scoring the baselines can change which candidate a name refers to. That is wanted for these two names only.
        late_names = ("seed", "promoted")
        found = {name: find_candidate(self._archive, name) for name in names if name not in late_names}
        await self._score_baselines(seeds)
        found |= {name: find_candidate(self._archive, name) for name in names if name in late_names}
        await self._test_on_heldout([found[name] for name in names])

    async def reevaluate(self, seeds: Sequence[Seed], named: Sequence[Candidate], *, everything: bool = False) -> None:
        """Score earlier candidates in this study: those named, or else the frontier, or with `everything` all."""
        chosen = named or worth_reevaluating(self._archive, self._config.search.objectives, everything=everything)
        await self._score_baselines(seeds)
        await self._reevaluator.reevaluate([*chosen, *self._archive.in_study("pending")])

    async def trim(self, seeds: Sequence[Seed], candidate: Candidate, name: str | None) -> Trim:
        """Make a candidate with only those of a candidate's changes that earn their place."""
        await self._score_baselines(seeds)
        return await self._trimmer.trim(candidate, name)

    async def _score_baselines(self, seeds: Sequence[Seed]) -> None:
        """Make sure that the harnesses to beat, the seeds and the incumbent, have scores in this study."""
        await self._seeds.evaluate(seeds)
        await self._incumbent.restore()

    async def _search(
        self, seeds: Sequence[Seed], proposer: Proposer, proposer_gateway: Gateway | None, *, force: bool
    ) -> Stop:
        budget = self._evaluator.runtime.budget
        conditions = StopConditions(self._archive, budget, self._config)
        try:
            await self._score_baselines(seeds)
        except BudgetExhaustedError as error:
            for seed in self._archive.seeds:
                if self._archive.status(seed) in UNFINISHED:  # A trouble may be what used up the budget.
                    self._seeds.explain_score(seed)
            return conditions.stop_at_limit(error.limit)
        would_pay = proposer_gateway and not proposer_gateway.prices.free and conditions.candidate_limit.remaining > 0
        if would_pay and not force:
            self._seeds.refuse_spoiled()

        iterations = ProposerIterations(
            self._archive, self._evaluator.data, self._evaluator.runtime, self._intake, proposer, proposer_gateway
        )
        loop = SearchLoop(
            self._archive,
            budget,
            self._config,
            self._emit,
            planner=self._planner,
            iterations=iterations,
            intake=self._intake,
            scorer=self._scorer,
            conditions=conditions,
        )
        with self._meter.searching():
            return await loop.run()

    async def _test_on_heldout(self, named: Sequence[Candidate]) -> None:
        with self._meter.testing():
            if named:
                await self._heldout.test_named(named)
            else:
                await self._heldout.test_frontier()
        await compare_with_no_model(self._evaluator)
        await compare_on_transfer_datasets(self._evaluator)
