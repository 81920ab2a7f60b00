"""A project's archive: the journals' records, folded into what they say now."""

import copy
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import Field

from metaharness.archive.journal import Journal
from metaharness.archive.layout import Layout
from metaharness.archive.migration import upgraded_look, upgraded_standing
from metaharness.archive.promotions import Proof, proof_of, stack_of, waiting_winner
from metaharness.archive.replies import Replies
from metaharness.archive.results import ResultIndex, Results
from metaharness.archive.totals import total
from metaharness.archive.traces import read_trace, trace_bytes, trace_hash
from metaharness.core.errors import UserError, suggest
from metaharness.core.records import (
    SEALED,
    Activation,
    Audit,
    Candidate,
    CandidateState,
    CandidateStatus,
    Charge,
    Control,
    Cost,
    Draft,
    Finding,
    Import,
    Iteration,
    Look,
    Placement,
    Rebase,
    Result,
    Retirement,
    Revision,
    Role,
    Split,
    StatusCause,
    Study,
    Tick,
    Totals,
    Trace,
    Unsealing,
)
from metaharness.core.scale import Scale
from metaharness.core.trees import Tree, write_all, write_atomically

if TYPE_CHECKING:
    from metaharness.archive.repository import Repository

_Entry = Study | Candidate | CandidateStatus | Iteration | Import | Rebase
_ENTRY, _SPENDING = (Annotated[kinds, Field(discriminator="type")] for kinds in (_Entry, Charge | Tick))


class Archive:
    """Anyone may read. Only the holder of `lock.locked` may write."""

    def __init__(self, root: Path) -> None:
        self.layout = Layout(root)
        self.layout.check_format()
        sizes = self.layout.sizes()

        def journal(name: str, record_type: object) -> Journal[Any]:
            return Journal(root / name, record_type, sizes.get(root / name, 0))

        self._journal: Journal[_Entry] = journal("journal.jsonl", _ENTRY)
        self.result_journals: dict[str, Journal[Result]] = {
            side: journal(f"{side}/results.jsonl", Result) for side in ("search", "sealed")
        }
        self._audits: Journal[Audit] = journal("sealed/audits.jsonl", Audit)
        self._activations: Journal[Activation] = journal("sealed/activations.jsonl", Activation)
        self.controls: Journal[Control] = journal("sealed/controls.jsonl", Control)
        self._seal: Journal[Look] = journal("sealed/looks.jsonl", Look)
        self.splits: Journal[Placement] = journal("sealed/splits.jsonl", Placement)
        self.revisions: Journal[Revision] = journal("sealed/rows.jsonl", Revision)
        self.retirements: Journal[Retirement] = journal("sealed/retirements.jsonl", Retirement)
        self.spend: Journal[Charge | Tick] = journal("spend.jsonl", _SPENDING)
        self._replies = {side: Replies(root / side / "replies.sqlite") for side in self.result_journals}

        self.studies: dict[str, Study] = {}  # the current one last
        self.candidates: dict[str, Candidate] = {}
        self.standings: dict[tuple[str, str], CandidateStatus] = {}  # by study and candidate
        self.iterations: list[Iteration] = []
        self.imports: list[Import] = []
        self.rebases: dict[tuple[str, str], Rebase] = {}  # by candidate and seed
        self.former_seeds: set[str] = set()  # every candidate that has been a seed, the present ones too
        self.all_results = ResultIndex(self.result_journals)
        self._totals: dict[tuple[str, str, Split], tuple[int, Study, Totals]] = {}
        self._metrics: dict[tuple[str, str, Split, str], tuple[Totals, Sequence[float]]] = {}
        for entry in self._journal.read():
            self._fold(entry)
        self.standings = {key: standing for key, standing in self.standings.items() if key[1] in self.candidates}
        self.audits = {(audit.study, audit.candidate): audit for audit in self._audits.read()}
        self.activations = self._activations.read()
        self.all_looks = {look.number: upgraded_look(look) for look in self._seal.read()}

    def _fold(self, entry: _Entry) -> None:
        match entry:
            case Study():
                self.studies.pop(entry.id, None)
                self.studies[entry.id] = entry
                self.former_seeds.update(filter(None, [entry.seed, *entry.seeds]))
            case Candidate():
                self.candidates[entry.id] = entry
            case CandidateStatus():
                self.standings[entry.study, entry.candidate] = upgraded_standing(entry)
            case Iteration():
                self.iterations.append(entry)
            case Import():
                self.imports.append(entry)
            case Rebase():
                self.rebases[entry.candidate, entry.onto] = entry

    def reopened(self) -> "Archive":
        """The archive as it is on disk now, with the totals that are worked out already."""
        fresh = Archive(self.layout.root)
        fresh._metrics = self._metrics.copy()
        for key, (revision, study, totals) in self._totals.copy().items():
            if fresh.studies.get(study.id) == study:
                fresh._totals[key] = revision, fresh.studies[study.id], totals
        return fresh

    @cached_property
    def repository(self) -> "Repository":
        from metaharness.archive.repository import Repository

        return Repository(self.layout.root / "candidates.git")

    # Reading. All of it is about the current study.

    @property
    def study(self) -> Study:
        if not self.studies:
            raise UserError("the archive is empty", "Run `metaharness search` first.", where=self.layout.root)
        return next(reversed(self.studies.values()))

    def in_study(self, *statuses: CandidateState) -> list[Candidate]:
        """The candidates of this study, oldest first; with `statuses`, only those that have one of them."""
        wanted = statuses or get_args(CandidateState)
        study = self.study.id if self.candidates else ""
        standings = (self.standings.get((study, name)) for name in self.candidates)
        return [self.candidates[found.candidate] for found in standings if found and found.status in wanted]

    def standing(self, candidate: Candidate) -> CandidateStatus | None:
        return self.standings.get((self.study.id, candidate.id))

    def status(self, candidate: Candidate) -> CandidateState | None:
        standing = self.standing(candidate)
        return standing.status if standing else None

    def results(self, candidate: Candidate, split: Split) -> Results:
        found = self.all_results.get((self.study.id, candidate.tree, split), {})
        study = self.study
        episodes = set(study.search_episodes if split == "search" else study.selection_episodes)
        return {
            (episode, trial): result
            for (episode, trial), result in sorted(found.items())
            if result.candidate == candidate.id
            and trial < study.trials
            and (split not in ("search", "selection") or episode in episodes)
        }

    @property
    def scale(self) -> Scale:
        if scale := self.study.scale:
            return scale
        low, high = self.study.score_range or (0, 1)
        return Scale(low=low, high=high, failure=low)

    def totals(self, candidate: Candidate, split: Split = "search") -> Totals:
        study = self.study
        key, revision = (study.id, candidate.id, split), self.all_results.revision((study.id, candidate.tree, split))
        if (kept := self._totals.get(key)) is None or kept[0] != revision or kept[1] is not study:
            totals = total(list(self.results(candidate, split).values()), self.scale)
            kept = self._totals[key] = revision, study, totals
        return kept[2]

    def metric(self, candidate: Candidate, split: Split, name: str) -> Sequence[float]:
        """Its value in each run that has one."""
        totals = self.totals(candidate, split)
        if (kept := self._metrics.get(key := (self.study.id, candidate.id, split, name))) is None or kept[
            0
        ] is not totals:
            found = (r.metrics[name] for r in self.results(candidate, split).values() if name in r.metrics)
            kept = self._metrics[key] = totals, array("d", found)
        return kept[1]

    def rank_score(self, totals: Totals) -> float:
        """For ranking: higher is better, and an unavailable episode counts as a failure."""
        return self.scale.sign * totals.floor

    def setup_cost(self, candidate: Candidate) -> Cost:
        return sum((result.cost for result in self.results(candidate, "train").values()), Cost())

    def snapshot(self, candidate: Candidate, dataset: str) -> Path:
        """Of what it learned. A task's only dataset has no name here."""
        return self.layout.snapshot(self.study.id, f"{candidate.tree}-{dataset}" if dataset else candidate.tree)

    def trace(self, result: Result) -> Trace:
        path = self.layout.trace(result.study, result.candidate, result.split, result.episode, result.trial)
        return read_trace(path)

    def findings(self, candidate: Candidate, *, sealed: bool) -> list[Finding]:
        """Its audit's, and for each kind that its runs showed, a count with a search run's detail."""
        audit = self.audits.get((self.study.id, candidate.id))
        runs, details = Counter[str](), dict[str, str]()
        for split in ("train", "search", *(SEALED if sealed else ())):
            for result in self.results(candidate, split).values():
                runs.update(sorted({finding.kind for finding in result.findings}))
                details = {f.kind: f": {f.detail}" for f in result.findings if split not in SEALED} | details
        counted = [Finding(kind=kind, detail=f"in {count} runs{details.get(kind, '')}") for kind, count in runs.items()]
        return [*audit.findings, *audit.sealed * sealed, *counted] if audit else counted

    def memorised(self, candidate: Candidate, *, sealed: bool = True) -> str:
        audit = self.audits.get((self.study.id, candidate.id))
        found = [*audit.findings, *audit.sealed * sealed] if audit else []
        return "; ".join(finding.detail for finding in found if finding.kind.startswith("memorised"))

    def lineage(self, candidate: Candidate) -> list[Candidate]:
        """A candidate and all its ancestors, the latest first."""
        wanted, found = {candidate.id}, []
        for ancestor in reversed(self.candidates.values()):
            if ancestor.id in wanted:
                wanted.update(ancestor.parents)
                found.append(ancestor)
        return found

    def as_of(self, candidate: Candidate) -> "Archive":
        """For reading only: this archive with the latest study that scored the candidate as its current one."""
        standings = [s for study in self.studies if (s := self.standings.get((study, candidate.id)))]
        return self.within(self.studies[max(reversed(standings), key=lambda s: s.status == "evaluated").study])

    def within(self, study: Study) -> "Archive":
        """This archive as if `study` were its current one. Results that are added are added to both."""
        view = copy.copy(self)
        view.studies = {name: other for name, other in self.studies.items() if name != study.id} | {study.id: study}
        return view

    def source(self, candidate: Candidate) -> Tree:
        return self.repository.load(candidate.tree)

    @property
    def proposed(self) -> int:
        """How many candidates proposers have made, in every study, valid or not."""
        return sum(candidate.iteration is not None for candidate in self.candidates.values())

    @property
    def seed(self) -> Candidate | None:
        return self.candidates.get(self.study.seed or "")

    @property
    def seeds(self) -> list[Candidate]:
        return [self.candidates[name] for name in self.study.seeds or filter(None, [self.study.seed])]

    def seed_files(self) -> Tree:
        """Those of every seed. Where they differ, `seed` has its way."""
        seeds = sorted(self.seeds, key=lambda seed: seed.id == self.study.seed)
        return {name: file for seed in seeds for name, file in self.source(seed).items()}

    @property
    def best(self) -> Candidate | None:
        return self.best_of(self.in_study("evaluated"))

    def best_of(self, candidates: Sequence[Candidate]) -> Candidate | None:
        """The highest search score; of equals, one on the latest seed, then with the fewest tokens, then the first."""

        def rank(candidate: Candidate) -> tuple[float, bool, float]:
            totals = self.totals(candidate)
            return self.rank_score(totals), not self.is_superseded(candidate), -totals.tokens

        return max(candidates, key=rank, default=None)

    @property
    def looks(self) -> list[Look]:
        return [look for look in self.all_looks.values() if look.study == self.study.id]

    def marks_of(self, look: Look) -> set[str]:
        """All that the episodes of a look are known by. Before format 3 only its results say which they were."""
        if look.units:
            return {*look.marks, *look.units, *look.units.values()}
        found = self.all_results.get((look.study, self.candidates[look.incumbent].tree, "heldout"), {})
        return {mark for result in found.values() for mark in (result.episode, result.group_id)}

    def used_marks(self) -> set[str]:
        return {mark for look in self.all_looks.values() for mark in self.marks_of(look)}

    def _stack_of(self, study: str) -> list[str] | None:
        return stack_of(study, self.all_looks.values(), self.activations)

    @property
    def promotions(self) -> list[str]:
        """The promoted candidate, on top of those that it replaced.

        Before format 5 a study had no record of what it inherited, so the latest study that has a stack decides.
        """
        stacks = (self._stack_of(study) for study in reversed(self.studies))
        return next((stack for stack in stacks if stack is not None), [])

    @property
    def promoted(self) -> Candidate | None:
        """One that cannot run in this study is passed over for as long as that is so."""
        stack = [self.candidates[name] for name in self.promotions]
        return next((candidate for candidate in reversed(stack) if self.status(candidate) != "invalid"), None)

    @property
    def waiting(self) -> Candidate | None:
        return self.candidates.get(waiting_winner(list(self.all_looks.values()), self.activations) or "")

    def proof(self, candidate: Candidate) -> Proof | None:
        return proof_of(candidate.id, list(self.all_looks.values()), self.candidates, self.rebases.values())

    def rebase_of(self, candidate: Candidate) -> Rebase | None:
        """The attempt to apply its changes to a present seed, if there has been one."""
        attempts = (self.rebases.get((candidate.id, seed.id)) for seed in self.seeds)
        return next(filter(None, attempts), None)

    def is_superseded(self, candidate: Candidate) -> bool:
        """Whether its changes have a score on the latest seed, as another candidate."""
        rebase = self.rebase_of(candidate) if self.rebases else None
        if rebase is None or rebase.result is None or rebase.result == candidate.id:
            return False
        return self.status(self.candidates[rebase.result]) == "evaluated"

    def find(self, name: str) -> Candidate:
        """A candidate by id, by name, or as `seed`, `best` or `promoted`."""
        if not self.study or name in ("seed", "best", "promoted"):
            found: Candidate | None = getattr(self, name)
            if found is None and name == "promoted" and (waiting := self.waiting):
                raise UserError(f"nothing is promoted yet, and {waiting.name} waits", "Run `metaharness promote`.")
            if found is None and name == "promoted" and self.promotions:
                former = self.candidates[self.promotions[-1]]
                problem = f"{former.name} ({former.id}) was promoted in an earlier study, and cannot run in this one"
                raise UserError(
                    problem, f"`metaharness show {former.id}` says why. To use it anyway, name it by its id."
                )
            if found is None:
                step = "heldout" if name == "promoted" else "search"
                fix = f"Run `metaharness {step}`, or name one."
                if name == "promoted" and self.looks:
                    fix = "`metaharness report` says why. Name a candidate, or use `best` for the best on search."
                raise UserError(f"there is no {name} candidate yet", fix)
            return found
        known = {candidate.name: candidate for candidate in self.candidates.values()} | self.candidates
        if name not in known:
            raise UserError(f"there is no candidate {name!r}", suggest(name, known))
        return known[name]

    def charges(self) -> Iterator[Charge]:
        """Each call once: as settled or, if it never was, at its worst case."""
        unsettled: dict[int, Charge] = {}
        for charge in (entry for entry in self.spend if isinstance(entry, Charge)):
            unsettled[charge.id] = charge
            if charge.settled:
                yield unsettled.pop(charge.id)
        yield from unsettled.values()

    def unsealings(self) -> list[Unsealing]:
        paths = (self.layout.root / "sealed/unsealings").glob("*.json")
        return sorted((Unsealing.model_validate_json(p.read_bytes()) for p in paths), key=lambda u: u.at)

    def unseal(self, command: str) -> None:
        """Record that held-out episodes were shown. One file each, so that a reader needs no lock."""
        record = Unsealing(command=command)
        if self.studies:
            path = self.layout.root / f"sealed/unsealings/{record.at:%Y%m%dT%H%M%S%f}.json"
            write_atomically(path, record.model_dump_json().encode())

    # Writing.

    def replies(self, role: Role) -> Replies:
        return self._replies["sealed" if role in SEALED else "search"]

    def close(self) -> None:
        for replies in self._replies.values():
            replies.close()

    def record(self, *entries: _Entry) -> None:
        self._journal.append(*entries)
        for entry in entries:
            self._fold(entry)

    def catch_up(self, candidate: Candidate) -> None:
        """Mark a candidate that had a score before a change as one to run in full, with no racing."""
        reason = "had a score before a change, and is to be run in full"
        self.record(
            CandidateStatus(
                study=self.study.id, candidate=candidate.id, status="pending", cause="catching_up", reason=reason
            )
        )

    def add_candidate(
        self,
        draft: Draft,
        status: CandidateState,
        reason: str,
        iteration: int | None,
        folder: str = "",
        base: str = "",
    ) -> Candidate:
        identifier = f"c{len(self.candidates):03}"
        former_seeds = [
            c for c in self.candidates.values() if c.origin == draft.origin == "seed" and c.folder == folder
        ]
        name = "seed" if draft.origin == "seed" and not folder else self._free_name(draft.name, former_seeds)
        message = f"{identifier} {name}\n\n{draft.hypothesis}".strip() + "\n"
        parents = [self.candidates[parent].commit_sha for parent in draft.parents]
        candidate = Candidate(
            id=identifier,
            name=name,
            tree=draft.tree,
            commit_sha=self.repository.commit(draft.tree, parents, message),
            origin=draft.origin,
            parents=draft.parents,
            hypothesis=draft.hypothesis,
            iteration=iteration,
            folder=folder,
            base=base,
        )
        self.repository.point(f"heads/candidate/{identifier}", candidate.commit_sha)
        cause: StatusCause | None = "not_admitted" if status == "invalid" else None
        self.record(  # the candidate last: if its line is torn, its draft is admitted again
            *(
                former.model_copy(update={"name": f"{name}-{former.id}"})
                for former in former_seeds
                if former.name == name
            ),
            CandidateStatus(study=self.study.id, candidate=identifier, status=status, cause=cause, reason=reason),
            candidate,
        )
        return candidate

    def name_seed(self, seed: Candidate, name: str, folder: str) -> Candidate:
        """For the one that was called `seed`, once it is one of several."""
        self.record(seed := seed.model_copy(update={"name": self._free_name(name), "folder": folder}))
        return seed

    def _free_name(self, wanted: str, yielding: Sequence[Candidate] = ()) -> str:
        base = re.sub(r"[^\w.=+-]+", "-", wanted).strip("-.")[:60] or "unnamed"
        taken = {"seed", "best", "promoted", *(c.name for c in self.candidates.values() if c not in yielding)}
        name, number = base, 1
        while name in taken or re.fullmatch(r"c\d{3,}", name):
            number += 1
            name = f"{base}-{number}"
        return name

    def add_result(self, result: Result, trace: Trace) -> None:
        self.all_results.add(self.store_traces([(result, trace)])).sync()

    def store_traces(self, runs: Sequence[tuple[Result, Trace]]) -> list[Result]:
        """These go first: a result on record always has its trace. Returns the results, with their traces' hashes."""
        files = [
            (self.layout.trace(r.study, r.candidate, r.split, r.episode, r.trial), trace_bytes(t)) for r, t in runs
        ]
        write_all(files)
        hashed = (
            r.model_copy(update={"trace": trace_hash(data)}) for (r, _), (_, data) in zip(runs, files, strict=True)
        )
        # Through JSON, as that is the form in which a result's seal is checked.
        return [Result.model_validate_json(result.model_dump_json()) for result in hashed]

    def add_audit(self, audit: Audit) -> None:
        self._audits.append(audit)
        self.audits[audit.study, audit.candidate] = audit

    def add_activation(self, activation: Activation) -> None:
        self._activations.append(activation)
        self.activations.append(activation)
        self.update_promoted_branch()

    def carry_promotions(self, study: str) -> None:
        """Hand what is promoted now to the study that is about to be the current one, unless it has that already."""
        if self.promotions != (self._stack_of(study) or []):
            finished = [look.number for look in self.all_looks.values() if look.study == study and look.verdicts]
            self.add_activation(
                Activation(study=study, after_look=max(finished, default=0), stack=self.promotions, how="carried")
            )

    def add_look(self, look: Look) -> None:
        self._seal.append(look)
        self.all_looks[look.number] = look
        self.update_promoted_branch()

    def update_promoted_branch(self) -> None:
        if promoted := self.promoted:
            self.repository.point("heads/promoted", promoted.commit_sha)
        else:
            self.repository.drop("heads/promoted")


def carry_over(candidate: Candidate) -> str:
    return f"`metaharness reevaluate {candidate.id}`"
