"""Audits candidates, and puts what it finds on record."""

from functools import cached_property

from typing_extensions import deprecated

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.records import SEALED, Audit, Candidate, Finding, digest
from metaharness.core.text import show_names
from metaharness.evaluation.audit import access
from metaharness.evaluation.audit.memorisation import MemorisationCheck, Signs
from metaharness.evaluation.audit.source_texts import SourceTexts
from metaharness.tasks.base import Task
from metaharness.tasks.splits import Splits

_VERSION = 2  # of the checks; a candidate that an older one passed is audited again


class CandidateAuditor:
    """What the seed has already is held against the seed alone: it gives a descendant no edge over the incumbent."""

    def __init__(
        self,
        archive: Archive,
        splits: Splits,
        labels: list[str],
        *,
        private_files: list[str],
        network_allowed: bool,
        has_model: bool,
    ) -> None:
        self._network, self._has_model = network_allowed, has_model
        self._splits, self._labels, self._archive = splits, labels, archive
        self._private = private_files
        self._episodes = digest({split: [item.id for item in items] for split, items in splits.items.items()})
        self._seeds: dict[str, Signs] = {}

    @cached_property
    def _memorising(self) -> MemorisationCheck:
        return MemorisationCheck(self._splits, self._labels)

    def audit(self, candidate: Candidate) -> None:
        before = self._archive.audits.get((self._archive.study.id, candidate.id))
        if record := self.examine(candidate, unless=before.basis if before else None):
            self._archive.add_audit(record)

    def examine(self, candidate: Candidate, unless: str | None = None) -> Audit | None:
        """Nothing, if it would be checked on the basis `unless`."""
        archive = self._archive
        seed = None if candidate.origin == "seed" or candidate == archive.seed else archive.seed
        unscored = self._without_model(candidate)
        basis = digest(_VERSION, self._episodes, seed and seed.tree, [finding.detail for finding in unscored])
        if basis == unless:
            return None
        source, inherited = archive.source(candidate), archive.source(seed) if seed else {}
        changed = SourceTexts({name: file for name, file in source.items() if inherited.get(name) != file})
        signs = self._memorising.signs(changed)
        detail = f"{show_names(sorted(changed.partial))}: could not be decoded in full"
        unread = [Finding(kind="partly_audited", detail=detail)] if seed and changed.partial else []
        if seed:
            if seed.tree not in self._seeds:
                self._seeds[seed.tree] = self._memorising.signs(SourceTexts(inherited))
            signs = {sign: found - self._seeds[seed.tree][sign] for sign, found in signs.items()}
        network = self._network
        known = list(access.attempts_in_source(inherited, self._private, network=network))
        reached = [
            f for f in access.attempts_in_source(source, self._private, network=network) if seed and f not in known
        ]
        return Audit(
            study=archive.study.id,
            candidate=candidate.id,
            basis=basis,
            findings=[*self._memorising.findings(signs, "search"), *reached[:20], *unread, *unscored],
            sealed=[finding for split in SEALED for finding in self._memorising.findings(signs, split)],
        )

    def _without_model(self, candidate: Candidate) -> list[Finding]:
        archive = self._archive
        if not self._has_model or archive.status(candidate) != "evaluated":
            return []
        results, scale = archive.results(candidate, "search").values(), archive.scale
        earned = [r for r in results if r.status == "ok" and scale.sign * ((r.score or 0) - scale.failure) > 0]
        free = sum(not result.cost.tokens for result in earned)
        detail = f"{free} of the {len(earned)} search runs that scored made no model call"
        return [Finding(kind="no_model_call", detail=detail)] if free else []


@deprecated("use CandidateAuditor", category=None)
class Auditor(CandidateAuditor):
    def __init__(self, config: Config, task: Task, splits: Splits, labels: list[str], archive: Archive) -> None:
        super().__init__(
            archive,
            splits,
            labels,
            private_files=access.private_file_names(task.files, config.task),
            network_allowed=config.harness.allow.network,
            has_model=config.model is not None,
        )
