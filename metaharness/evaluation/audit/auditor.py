"""Runs every check on a candidate, and records the findings in the archive."""

import logging
from collections import defaultdict
from functools import cached_property

from metaharness.archive.store import Archive
from metaharness.core.files.trees import Tree, own_files
from metaharness.core.records import SEALED, TRIM, Audit, Candidate, Finding, digest
from metaharness.core.text import show_names
from metaharness.evaluation.audit.access import attempts_in_source
from metaharness.evaluation.audit.memorisation import Matches, MemorisationCheck
from metaharness.evaluation.audit.source_texts import SourceTexts
from metaharness.tasks.splits import Splits

logger = logging.getLogger(__name__)

_CHECKS_VERSION = 3  # When this changes, every candidate is audited again.
_MAX_ACCESS_FINDINGS = 20
_MAX_FILES_SEARCHED_ALONE = 50


class CandidateAuditor:
    """Audits the candidates of one study.

    Text inherited from the seed does not flag its descendants, because it gives them no edge over the incumbent.
    For the same reason, the fixed part of a large repository is not read here. The seal check covers it.

    `private_files` comes from `access.private_file_names`. `has_model` says whether the project has a model, so that a
    score earned without calling it is worth a finding.
    """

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
        self._archive = archive
        self._splits = splits
        self._labels = labels
        self._private_files = private_files
        self._network_allowed = network_allowed
        self._has_model = has_model
        self._episodes_hash = digest({split: [item.id for item in items] for split, items in splits.items.items()})
        self._matches_by_seed_tree: dict[str, Matches] = {}

    @cached_property
    def _memorisation(self) -> MemorisationCheck:
        return MemorisationCheck(self._splits, self._labels)

    def audit(self, candidate: Candidate) -> None:
        """Audit a candidate and record the result, unless the archive has an audit that is still current."""
        recorded = self._archive.audits.get((self._archive.study.id, candidate.id))
        if recorded is not None and recorded.basis == self._basis(candidate):
            return
        audit = self.examine(candidate)
        self._archive.record(audit)
        logger.debug("Audited %s: %d findings", candidate.id, len(audit.findings))

    def examine(self, candidate: Candidate) -> Audit:
        """Run the checks on a candidate, and record nothing."""
        seed = self._seed_to_discount(candidate)
        source = self._archive.source(candidate)
        seed_source = self._archive.source(seed) if seed else {}
        changed = {name: file for name, file in own_files(source).items() if seed_source.get(name) != file}
        changed_texts = SourceTexts(changed)

        matches = self._memorisation.find_matches(changed_texts)
        other_findings = []
        if seed is None:
            self._matches_by_seed_tree[candidate.tree] = matches
        else:
            if any(matches.values()):  # Otherwise the seed need not be read.
                inherited = self._matches_in_seed(seed, seed_source)
                matches = {sign: episodes - inherited[sign] for sign, episodes in matches.items()}
            other_findings += self._new_access_attempts(source, seed_source, changed)
            if changed_texts.partly_read:
                detail = f"{show_names(sorted(changed_texts.partly_read))}: could not be decoded in full"
                other_findings.append(Finding(kind="partly_audited", detail=detail))
        other_findings += self._scores_without_model(candidate)
        memorised = self._memorisation.findings(matches, "search")
        if seed is None and memorised:
            memorised = self._naming_files(memorised, changed)
        sealed = [finding for split in SEALED for finding in self._memorisation.findings(matches, split)]
        if candidate.origin == TRIM:
            original = self._archive.candidates[candidate.parents[0]]
            inherited_audit = self.examine(original)
            memorised += _inherited(inherited_audit.findings, memorised, original)
            sealed += _inherited(inherited_audit.sealed, sealed, original)

        return Audit(
            study=self._archive.study.id,
            candidate=candidate.id,
            basis=self._basis(candidate),
            findings=[*memorised, *other_findings],
            sealed=sealed,
        )

    def _naming_files(self, findings: list[Finding], files: Tree) -> list[Finding]:
        """Add to each of a seed's findings the files that would earn it alone, such as a knowledge base."""
        largest = sorted(files, key=lambda name: (-len(files[name].data), name))[:_MAX_FILES_SEARCHED_ALONE]
        names_by_kind = defaultdict(list)
        for name in largest:
            matches = self._memorisation.find_matches(SourceTexts({name: files[name]}))
            for finding in self._memorisation.findings(matches, "search"):
                names_by_kind[finding.kind].append(name)
        named = []
        for finding in findings:
            names = names_by_kind[finding.kind]
            place = f" (in {show_names(names)})" if names else ""
            named.append(finding.model_copy(update={"detail": finding.detail + place}))
        return named

    def _basis(self, candidate: Candidate) -> str:
        """Return a hash of everything that an audit depends on, apart from the candidate's own source."""
        seed = self._seed_to_discount(candidate)
        details = [finding.detail for finding in self._scores_without_model(candidate)]
        fixed_part = self._archive.repository.fixed_part_of((seed or candidate).tree)
        unread = [fixed_part] if fixed_part else []
        return digest(_CHECKS_VERSION, self._episodes_hash, seed.tree if seed else None, details, *unread)

    def _seed_to_discount(self, candidate: Candidate) -> Candidate | None:
        """Return the seed whose text is not held against a candidate, or None if the candidate is a seed."""
        if candidate.origin == "seed" or candidate == self._archive.seed:
            return None
        return self._archive.seed

    def _matches_in_seed(self, seed: Candidate, seed_source: Tree) -> Matches:
        if seed.tree not in self._matches_by_seed_tree:
            texts = SourceTexts(own_files(seed_source))
            self._matches_by_seed_tree[seed.tree] = self._memorisation.find_matches(texts)
        return self._matches_by_seed_tree[seed.tree]

    def _new_access_attempts(self, source: Tree, seed_source: Tree, changed: Tree) -> list[Finding]:
        inherited = attempts_in_source(seed_source, self._private_files, network=self._network_allowed, only=changed)
        attempts = attempts_in_source(source, self._private_files, network=self._network_allowed, only=changed)
        return [finding for finding in attempts if finding not in inherited][:_MAX_ACCESS_FINDINGS]

    def _scores_without_model(self, candidate: Candidate) -> list[Finding]:
        """Return a finding if the candidate beat the failure score on search episodes without calling the model."""
        if not self._has_model or self._archive.status(candidate) != "evaluated":
            return []
        scale = self._archive.scale
        scored = [
            result
            for result in self._archive.results(candidate, "search").values()
            if result.score is not None and scale.sign * (result.score - scale.failure) > 0
        ]
        without_model = [result for result in scored if result.cost.tokens == 0]
        if not without_model:
            return []
        detail = f"{len(without_model)} of the {len(scored)} search runs that scored made no model call"
        return [Finding(kind="no_model_call", detail=detail)]


def _inherited(findings: list[Finding], own: list[Finding], original: Candidate) -> list[Finding]:
    """Return the memorisation that a trimmed candidate takes over. A trim may leave too little of it to be found."""
    kinds = {finding.kind for finding in own}
    return [
        Finding(kind=finding.kind, detail=f"it comes from {original.id}, of which {finding.detail}")
        for finding in findings
        if finding.is_memorisation and finding.kind not in kinds
    ]
