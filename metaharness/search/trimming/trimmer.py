"""Trims one candidate, archives the result, and records what each remaining change does."""

import logging
from collections.abc import Callable, Mapping, Sequence

from metaharness.archive.lineage import original_seed
from metaharness.archive.lookup import reevaluate_command
from metaharness.archive.totals import compute_totals
from metaharness.archive.trials import episode_scores
from metaharness.core.errors import BudgetExhaustedError, HarnessError, InfrastructureError, UserError
from metaharness.core.events import Notice
from metaharness.core.records import TRIM, Candidate, ChangeEffect, Draft, KeptChange, Result, Trim
from metaharness.evaluation.evaluator import Evaluator
from metaharness.search.forecast import BudgetPlanner
from metaharness.search.frontier import promotion_objectives
from metaharness.search.intake import UNFINISHED, Intake, find_duplicate, seed_folder_of
from metaharness.search.scoring import SearchScorer
from metaharness.search.trimming.changes import Changes
from metaharness.search.trimming.selection import SCORE, Selection, select_changes
from metaharness.search.trimming.variants import VariantRunner

logger = logging.getLogger(__name__)

_LONGEST_NAME_PREFIX = 50  # leaves room for "-trimmed" in a candidate's name


class Trimmer:
    """`seed_links` has, for each seed's folder, the symbolic links in that folder with their targets."""

    def __init__(
        self,
        evaluator: Evaluator,
        intake: Intake,
        scorer: SearchScorer,
        planner: BudgetPlanner,
        seed_links: Mapping[str, dict[str, str]],
    ) -> None:
        self._evaluator = evaluator
        self._archive = evaluator.archive
        self._config = evaluator.runtime.config
        self._emit = evaluator.runtime.emit
        self._intake = intake
        self._scorer = scorer
        self._planner = planner
        self._seed_links = seed_links

    def check(self, winner: Candidate) -> None:
        """Raise UserError unless the candidate has changes to its seed, and a score in this study."""
        if original_seed(self._archive, winner).tree == winner.tree:
            problem = f"{winner.name} has no changes to a seed, so there is nothing to trim"
            raise UserError(problem, "Name another candidate.")
        status = self._archive.status(winner)
        if status == "evaluated":
            return
        if status in ("invalid", "duplicate"):
            fix = f"`metaharness show {winner.id}` says why."
        else:
            fix = f"To score it: {reevaluate_command(winner)}."
        state = status.replace("_", " ") if status else "from an earlier study"
        raise UserError(f"{winner.name} ({winner.id}) is {state}, so it has no score to keep", fix)

    async def trim(self, winner: Candidate, name: str | None = None) -> Trim:
        """Trim an evaluated candidate, and return the record.

        Raises UserError as `check` does, and HarnessError if its seed or the result cannot run. After
        BudgetExhaustedError or InfrastructureError, calling it again goes on from where it stopped.
        """
        archive = self._archive
        self.check(winner)
        seed = original_seed(archive, winner)
        links = self._seed_links.get(seed_folder_of(archive, winner), next(iter(self._seed_links.values()), {}))
        changes = Changes(archive.source(seed), archive.source(winner), links)
        episodes = await self._episodes_to_compare(winner, seed)
        objectives = [name for name in dict.fromkeys(promotion_objectives(self._config)) if name != SCORE]
        self._emit(Notice(f"Trimming {winner.id} {winner.name}, which makes {_count(changes.count)} to {seed.name}."))
        if tokens := archive.setup_cost(winner).tokens:
            self._emit(Notice(f"Each variant is set up and trained anew, for up to about {tokens:,} tokens."))

        self._planner.reserve_for_heldout(winner)
        budget = self._evaluator.runtime.budget
        async with VariantRunner(self._evaluator, winner, changes, objectives) as variants, budget.deadline("search"):
            if await variants.measure(frozenset(), episodes) is None:
                problem = f"{winner.name} cannot be trimmed, because its seed, {seed.name}, no longer loads"
                raise HarnessError(problem, f"Run `metaharness reevaluate {winner.id}`, and trim the result.")
            margin = self._config.promotion.margin or 0
            selection = await select_changes(variants, changes.count, episodes, objectives, margin)
            kept = await self._describe_kept(variants, selection, episodes, seed.tree)
            tree = variants.tree_of(selection.kept)
        assert tree is not None

        result = None
        if tree == winner.tree:
            result = winner
        elif tree != seed.tree:
            result = await self._archive_result(winner, tree, name, f"{len(kept)} of the {changes.count} changes")
        record = Trim(
            study=archive.study.id,
            candidate=winner.id,
            seed=seed.id,
            result=result.id if result else None,
            changes=changes.count,
            episodes=len(episodes),
            combine=archive.scale.combine,
            kept=kept,
        )
        if archive.trims.get((record.study, record.candidate)) != record:
            archive.record(record)
        logger.info("Trimmed %s to %d of %d changes", winner.id, len(kept), changes.count)
        return record

    async def trim_finalists(self, finalists: Callable[[], Sequence[Candidate]]) -> None:
        """Trim each finalist, the best first. A trim can change who they are, so they are chosen again after each."""
        tried: set[str] = set()
        while untried := [each for each in finalists() if each.id not in tried and self._is_untrimmed(each)]:
            tried.add(untried[0].id)
            await self._trim_if_possible(untried[0])

    def _is_untrimmed(self, candidate: Candidate) -> bool:
        archive = self._archive
        trims = [trim for trim in archive.trims.values() if trim.study == archive.study.id]
        if candidate.origin == TRIM or any(candidate.id in (trim.candidate, trim.result) for trim in trims):
            return False
        return original_seed(archive, candidate).tree != candidate.tree

    async def _trim_if_possible(self, finalist: Candidate) -> None:
        """A finalist that cannot be trimmed is tested as it is, but an outage ends the command."""
        try:
            record = await self.trim(finalist)
        except BudgetExhaustedError as error:
            fix = f"With a larger budget, `metaharness trim {finalist.id}` goes on from here."
            self._emit(Notice(f"{finalist.name} stays untrimmed: {error.problem}. {fix}"))
        except HarnessError as error:
            self._emit(Notice(f"{finalist.name} stays untrimmed: {error.problem}"))
        else:
            if record.result is None:
                self._emit(Notice(f"No change of {finalist.name} earns its place, so it is tested as it is."))
            elif record.result == finalist.id:
                self._emit(Notice(f"Nothing can be taken away from {finalist.name}."))

    async def _episodes_to_compare(self, winner: Candidate, seed: Candidate) -> list[str]:
        """Return the search episodes, less any that the winner or its seed cannot be run on even now."""
        unavailable: set[str] = set()
        for candidate in (seed, winner):
            if self._archive.status(candidate) != "evaluated":
                continue
            if not self._scorer.is_fully_scored(candidate):
                await self._scorer.score_with_reserve(candidate)
            unavailable.update(item.id for item, _ in self._evaluator.missing_runs(candidate, "search"))
        episodes = [item.id for item in self._evaluator.data.splits.items["search"] if item.id not in unavailable]
        if not episodes:
            raise InfrastructureError("no search episode can be run", "Run the same command again when they can.")
        if unavailable:
            self._emit(Notice(f"The trim leaves out {len(unavailable)} search episodes, which are unavailable."))
        return episodes

    async def _describe_kept(
        self, variants: VariantRunner, selection: Selection, episodes: Sequence[str], seed_tree: str
    ) -> list[KeptChange]:
        """Compare the result with itself less each change. The selection has made these runs already."""
        kept = selection.kept
        ours = await variants.results(kept, episodes)
        assert ours is not None
        described = []
        for change in sorted(kept):
            theirs = None if change in selection.required else await variants.results(kept - {change}, episodes)
            effect = None if theirs is None else self._effect(ours, theirs)
            tree = variants.tree_of(kept - {change}) or seed_tree  # without it, a file would be in a folder's way
            self._archive.repository.set_ref(f"trims/{tree}", tree)  # so that `git gc` keeps it
            described.append(KeptChange(tree_without=tree, effect=effect))
        return described

    def _effect(self, ours: list[Result], theirs: list[Result]) -> ChangeEffect:
        scale = self._archive.scale
        with_it = compute_totals(ours, scale)
        without = compute_totals(theirs, scale)
        before = episode_scores(theirs, scale)
        gains = [scale.combined.sign * (score - before[name]) for name, score in episode_scores(ours, scale).items()]
        shared_metrics = sorted(with_it.metrics.keys() & without.metrics.keys())
        return ChangeEffect(
            score=with_it.floor - without.floor,
            fixed=sum(gain > 0 for gain in gains),
            broken=sum(gain < 0 for gain in gains),
            tokens=with_it.tokens - without.tokens,
            usd=None if with_it.usd is None or without.usd is None else with_it.usd - without.usd,
            seconds=with_it.seconds - without.seconds,
            metrics={name: with_it.metrics[name] - without.metrics[name] for name in shared_metrics},
        )

    async def _archive_result(self, winner: Candidate, tree: str, name: str | None, share: str) -> Candidate:
        """Return the candidate that has these files, which is added and scored unless that has been done."""
        archive = self._archive
        result = find_duplicate(archive, tree)
        if result is None:
            hypothesis = f"Keeps only what earns its place on search: {share} of {winner.name}."
            name = name or f"{winner.name[:_LONGEST_NAME_PREFIX]}-trimmed"
            draft = Draft(name=name, tree=tree, origin=TRIM, parents=[winner.id], hypothesis=hypothesis)
            result = self._intake.admit(draft)
        if archive.status(result) in UNFINISHED:
            await self._scorer.score_with_reserve(result)
        status = archive.status_record(result)
        assert status is not None
        if status.status == "pending":
            raise InfrastructureError(f"{result.name} {status.reason}", "Run the same command again.")
        if status.status != "evaluated":
            fix = f"It is archived as {result.id}, with the status {status.status}."
            raise HarnessError(f"the trimmed form of {winner.name} has no score: {status.reason}", fix)
        return result


def _count(changes: int) -> str:
    return "1 change" if changes == 1 else f"{changes} changes"
