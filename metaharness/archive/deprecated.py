"""DEPRECATED: methods of Archive that have become functions. Delete this file once nothing calls them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from typing_extensions import deprecated

from metaharness.core.files.trees import Tree
from metaharness.core.records import (
    Activation,
    Audit,
    Candidate,
    CandidateState,
    CandidateStatus,
    Draft,
    Finding,
    Look,
    Rebase,
    Result,
    Totals,
    Trace,
    Unsealing,
)

if TYPE_CHECKING:
    from metaharness.archive.promotions import Proof
    from metaharness.archive.store import Archive


@deprecated("use archive.lookup.reevaluate_command", category=None)
def carry_over(candidate: Candidate) -> str:
    return f"`metaharness reevaluate {candidate.id}`"


class DeprecatedMethods:
    @deprecated("use archive.status_record(candidate)", category=None)
    def standing(self, candidate: Candidate) -> CandidateStatus | None:
        return cast("Archive", self).status_record(candidate)

    @property
    @deprecated("use archive.statuses", category=None)
    def standings(self) -> dict[tuple[str, str], CandidateStatus]:
        return cast("Archive", self).statuses

    @deprecated("use archive.record(audit)", category=None)
    def add_audit(self, audit: Audit) -> None:
        return cast("Archive", self).record(audit)

    @deprecated("use archive.ranking.rank_score(archive.scale, totals)", category=None)
    def rank_score(self, totals: Totals) -> float:
        from metaharness.archive.ranking import rank_score

        return rank_score(cast("Archive", self).scale, totals)

    @property
    @deprecated("use archive.ranking.best_candidate(archive)", category=None)
    def best(self) -> Candidate | None:
        from metaharness.archive.ranking import best_candidate

        return best_candidate(cast("Archive", self))

    @deprecated("use archive.ranking.best_of(archive, candidates)", category=None)
    def best_of(self, candidates: Sequence[Candidate]) -> Candidate | None:
        from metaharness.archive.ranking import best_of

        return best_of(cast("Archive", self), candidates)

    @deprecated("use archive.findings.findings_of(archive, candidate, sealed=sealed)", category=None)
    def findings(self, candidate: Candidate, *, sealed: bool) -> list[Finding]:
        from metaharness.archive.findings import findings_of

        return findings_of(cast("Archive", self), candidate, sealed=sealed)

    @deprecated("use archive.findings.memorisation_of(archive, candidate, sealed=sealed)", category=None)
    def memorised(self, candidate: Candidate, *, sealed: bool = True) -> str:
        from metaharness.archive.findings import memorisation_of

        return memorisation_of(cast("Archive", self), candidate, sealed=sealed)

    @deprecated("use archive.lineage.lineage_of(archive, candidate)", category=None)
    def lineage(self, candidate: Candidate) -> list[Candidate]:
        from metaharness.archive.lineage import lineage_of

        return lineage_of(cast("Archive", self), candidate)

    @deprecated("use archive.lineage.seed_files(archive)", category=None)
    def seed_files(self) -> Tree:
        from metaharness.archive.lineage import seed_files

        return seed_files(cast("Archive", self))

    @deprecated("use archive.lineage.rebase_of(archive, candidate)", category=None)
    def rebase_of(self, candidate: Candidate) -> Rebase | None:
        from metaharness.archive.lineage import rebase_of

        return rebase_of(cast("Archive", self), candidate)

    @deprecated("use archive.lineage.is_superseded(archive, candidate)", category=None)
    def is_superseded(self, candidate: Candidate) -> bool:
        from metaharness.archive.lineage import is_superseded

        return is_superseded(cast("Archive", self), candidate)

    @deprecated("use archive.lookup.find_candidate(archive, name)", category=None)
    def find(self, name: str) -> Candidate:
        from metaharness.archive.lookup import find_candidate

        return find_candidate(cast("Archive", self), name)

    @property
    @deprecated("use archive.promotions.promotion_stack(archive)", category=None)
    def promotions(self) -> list[str]:
        from metaharness.archive.promotions import promotion_stack

        return promotion_stack(cast("Archive", self))

    @property
    @deprecated("use archive.promotions.promoted_candidate(archive)", category=None)
    def promoted(self) -> Candidate | None:
        from metaharness.archive.promotions import promoted_candidate

        return promoted_candidate(cast("Archive", self))

    @property
    @deprecated("use archive.promotions.waiting_candidate(archive)", category=None)
    def waiting(self) -> Candidate | None:
        from metaharness.archive.promotions import waiting_candidate

        return waiting_candidate(cast("Archive", self))

    @deprecated("use archive.promotions.proof_of(archive, candidate)", category=None)
    def proof(self, candidate: Candidate) -> "Proof | None":
        from metaharness.archive.promotions import proof_of

        return proof_of(cast("Archive", self), candidate)

    @deprecated("use archive.promotions.add_look(archive, look)", category=None)
    def add_look(self, look: Look) -> None:
        from metaharness.archive.promotions import add_look

        return add_look(cast("Archive", self), look)

    @deprecated("use archive.promotions.add_activation(archive, activation)", category=None)
    def add_activation(self, activation: Activation) -> None:
        from metaharness.archive.promotions import add_activation

        return add_activation(cast("Archive", self), activation)

    @deprecated("use archive.promotions.inherit_promotions(archive, study)", category=None)
    def carry_promotions(self, study: str) -> None:
        from metaharness.archive.promotions import inherit_promotions

        return inherit_promotions(cast("Archive", self), study)

    @deprecated("use archive.promotions.update_promoted_branch(archive)", category=None)
    def update_promoted_branch(self) -> None:
        from metaharness.archive.promotions import update_promoted_branch

        return update_promoted_branch(cast("Archive", self))

    @deprecated("use archive.heldout.marks_of(archive, look)", category=None)
    def marks_of(self, look: Look) -> set[str]:
        from metaharness.archive.heldout import marks_of

        return marks_of(cast("Archive", self), look)

    @deprecated("use archive.heldout.used_marks(archive)", category=None)
    def used_marks(self) -> set[str]:
        from metaharness.archive.heldout import used_marks

        return used_marks(cast("Archive", self))

    @deprecated("use archive.heldout.record_unsealing(archive, command)", category=None)
    def unseal(self, command: str) -> None:
        from metaharness.archive.heldout import record_unsealing

        return record_unsealing(cast("Archive", self), command)

    @deprecated("use archive.heldout.read_unsealings(archive)", category=None)
    def unsealings(self) -> list[Unsealing]:
        from metaharness.archive.heldout import read_unsealings

        return read_unsealings(cast("Archive", self))

    @property
    @deprecated("use archive.candidates.count_proposed(archive)", category=None)
    def proposed(self) -> int:
        from metaharness.archive.candidates import count_proposed

        return count_proposed(cast("Archive", self))

    @deprecated("use archive.candidates.mark_catching_up(archive, candidate)", category=None)
    def catch_up(self, candidate: Candidate) -> None:
        from metaharness.archive.candidates import mark_catching_up

        return mark_catching_up(cast("Archive", self), candidate)

    @deprecated("use archive.candidates.add_candidate(archive, ...)", category=None)
    def add_candidate(
        self, draft: Draft, status: CandidateState, reason: str, iteration: int | None, folder: str = "", base: str = ""
    ) -> Candidate:
        from metaharness.archive.candidates import add_candidate

        return add_candidate(cast("Archive", self), draft, status, reason, iteration, folder, base)

    @deprecated("use archive.candidates.rename_seed(archive, seed, name, folder)", category=None)
    def name_seed(self, seed: Candidate, name: str, folder: str) -> Candidate:
        from metaharness.archive.candidates import rename_seed

        return rename_seed(cast("Archive", self), seed, name, folder)

    @deprecated("use archive.result_writer.save_result(archive, result, trace)", category=None)
    def add_result(self, result: Result, trace: Trace) -> None:
        from metaharness.archive.result_writer import save_result

        return save_result(cast("Archive", self), result, trace)

    @deprecated("use archive.result_writer.store_traces(archive.layout, runs)", category=None)
    def store_traces(self, runs: Sequence[tuple[Result, Trace]]) -> list[Result]:
        from metaharness.archive.result_writer import store_traces

        return store_traces(cast("Archive", self).layout, runs)
