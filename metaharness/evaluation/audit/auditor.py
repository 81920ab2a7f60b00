"""Audits candidates, and puts what it finds on record."""

from functools import cached_property

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.records import SEALED, Audit, Candidate, Finding, digest
from metaharness.core.seed import some
from metaharness.evaluation.audit import reaching
from metaharness.evaluation.audit.memorising import Memorising, Signs
from metaharness.evaluation.audit.unwrapping import Unwrapping
from metaharness.tasks.base import Task
from metaharness.tasks.splits import Splits

_VERSION = 2  # of the checks; a candidate that an older one passed is audited again


class Auditor:
    """What the seed has already is held against the seed alone: it gives a descendant no edge over the incumbent."""

    def __init__(self, config: Config, task: Task, splits: Splits, labels: list[str], archive: Archive) -> None:
        self._config, self._splits, self._labels, self._archive = config, splits, labels, archive
        self._private = reaching.private_names(task, config)
        self._episodes = digest({split: [item.id for item in items] for split, items in splits.items.items()})
        self._seeds: dict[str, Signs] = {}

    @cached_property
    def _memorising(self) -> Memorising:
        return Memorising(self._splits, self._labels)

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
        changed = Unwrapping({name: file for name, file in source.items() if inherited.get(name) != file})
        signs = self._memorising.signs(changed)
        detail = f"{some(sorted(changed.partial))}: could not be decoded in full"
        unread = [Finding(kind="partly_audited", detail=detail)] if seed and changed.partial else []
        if seed:
            if seed.tree not in self._seeds:
                self._seeds[seed.tree] = self._memorising.signs(Unwrapping(inherited))
            signs = {sign: found - self._seeds[seed.tree][sign] for sign, found in signs.items()}
        network = self._config.harness.allow.network
        known = list(reaching.in_source(inherited, self._private, network=network))
        reached = [f for f in reaching.in_source(source, self._private, network=network) if seed and f not in known]
        return Audit(
            study=archive.study.id,
            candidate=candidate.id,
            basis=basis,
            findings=[*self._memorising.findings(signs, "search"), *reached[:20], *unread, *unscored],
            sealed=[finding for split in SEALED for finding in self._memorising.findings(signs, split)],
        )

    def _without_model(self, candidate: Candidate) -> list[Finding]:
        archive = self._archive
        if self._config.model is None or archive.status(candidate) != "evaluated":
            return []
        results, scale = archive.results(candidate, "search").values(), archive.scale
        earned = [r for r in results if r.status == "ok" and scale.sign * ((r.score or 0) - scale.failure) > 0]
        free = sum(not result.cost.tokens for result in earned)
        detail = f"{free} of the {len(earned)} search runs that scored made no model call"
        return [Finding(kind="no_model_call", detail=detail)] if free else []
