"""Opens a project's archive and indexes its records."""

import copy
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args

from pydantic import Field

from metaharness.archive.layout import Layout
from metaharness.archive.storage.journal import Journal
from metaharness.archive.storage.migration import upgrade_look, upgrade_status
from metaharness.archive.storage.reply_cache import ReplyCache
from metaharness.archive.storage.results import ResultIndex, Results, Side, side_of
from metaharness.archive.totals import compute_totals
from metaharness.archive.traces import read_trace, trace_path
from metaharness.core.errors import UserError
from metaharness.core.files.trees import Tree
from metaharness.core.records import (
    Activation,
    Audit,
    Candidate,
    CandidateState,
    CandidateStatus,
    Charge,
    Control,
    Cost,
    Import,
    Iteration,
    Look,
    Placement,
    Rebase,
    Result,
    Retirement,
    Revision,
    Role,
    Scale,
    Split,
    Study,
    Tick,
    Totals,
    Trace,
    Trim,
)
from metaharness.core.records.promotion import NoModelComparison

if TYPE_CHECKING:
    from metaharness.archive.storage.repository import Repository

_MainRecord = Study | Candidate | CandidateStatus | Iteration | Import | Rebase | Trim
_IndexedRecord = _MainRecord | Audit | Activation | Look
_BY_TYPE = Field(discriminator="type")
_MAIN_LINE = Annotated[_MainRecord, _BY_TYPE]
_SPEND_LINE = Annotated[Charge | Tick, _BY_TYPE]


class _CachedTotals(NamedTuple):
    """Totals that hold while the results are at `revision` and the study's record is the same object."""

    revision: int
    study: Study
    totals: Totals


class _CachedMetric(NamedTuple):
    """A metric's values, which hold for as long as the `totals` of the same results do."""

    totals: Totals
    values: Sequence[float]


class Archive:
    """The records of a project, as they were on disk when it was opened, plus those added through this object.

    A study is one set of conditions under which scores can be compared: the task, the grader, the model and so on.
    The attributes hold the records of every study. The methods answer for the current study, which is the latest one
    unless `within` or `as_of` chose another.

    Anyone may read. Only the holder of `lock.locked` may write.
    """

    def __init__(self, root: Path) -> None:
        self.layout = Layout(root)
        self.layout.check_format()
        sizes = self.layout.sizes()
        self.sizes_when_opened = sizes

        def journal(name: str, record_type: object) -> Journal[Any]:
            return Journal(root / name, record_type, sizes.get(root / name, 0))

        # These journals are not indexed. Their users read them and append to them directly.
        self.controls: Journal[Control] = journal("sealed/controls.jsonl", Control)
        self.no_model: Journal[NoModelComparison] = journal("sealed/no_model.jsonl", NoModelComparison)
        self.splits: Journal[Placement] = journal("sealed/splits.jsonl", Placement)
        self.revisions: Journal[Revision] = journal("sealed/rows.jsonl", Revision)
        self.retirements: Journal[Retirement] = journal("sealed/retirements.jsonl", Retirement)
        self.spend: Journal[Charge | Tick] = journal("spend.jsonl", _SPEND_LINE)

        self.result_journals: dict[Side, Journal[Result]] = {
            "search": journal("search/results.jsonl", Result),
            "sealed": journal("sealed/results.jsonl", Result),
        }
        self.all_results = ResultIndex(self.result_journals)
        self._reply_caches = {side: ReplyCache(root / side / "replies.sqlite") for side in self.result_journals}
        self._totals: dict[tuple[str, str, Split], _CachedTotals] = {}
        self._metrics: dict[tuple[str, str, Split, str], _CachedMetric] = {}

        # These journals are indexed in the attributes below, and `record` appends to them.
        self._main_journal = journal("journal.jsonl", _MAIN_LINE)
        self._audit_journal = journal("sealed/audits.jsonl", Audit)
        self._activation_journal = journal("sealed/activations.jsonl", Activation)
        self._look_journal = journal("sealed/looks.jsonl", Look)

        self.studies: dict[str, Study] = {}  # The current study is last.
        self.candidates: dict[str, Candidate] = {}  # The oldest is first.
        self.statuses: dict[tuple[str, str], CandidateStatus] = {}  # Keyed by study and candidate.
        self.iterations: list[Iteration] = []
        self.imports: list[Import] = []
        self.rebases: dict[tuple[str, str], Rebase] = {}  # Keyed by candidate and the seed that it was applied to.
        self.trims: dict[tuple[str, str], Trim] = {}  # Keyed by study and the candidate that was trimmed.
        self.former_seeds: set[str] = set()  # Every candidate that has been a seed, including the present seeds.
        self.audits: dict[tuple[str, str], Audit] = {}  # Keyed by study and candidate.
        self.activations: list[Activation] = []
        self.all_looks: dict[int, Look] = {}  # Keyed by number. A look is one use of the held-out episodes.
        self._read_journals()

    def _read_journals(self) -> None:
        for journal in (self._main_journal, self._audit_journal, self._activation_journal):
            for record in journal:
                self._index(record)
        for look in self._look_journal:
            self._index(upgrade_look(look))
        # A status is written just before its candidate, so a crash can leave a status that has no candidate.
        self.statuses = {key: status for key, status in self.statuses.items() if status.candidate in self.candidates}

    def _index(self, record: _IndexedRecord) -> None:
        match record:
            case Study():
                self.studies.pop(record.id, None)  # A study that is entered again moves to the end.
                self.studies[record.id] = record
                self.former_seeds.update(record.seeds)
                if record.seed:
                    self.former_seeds.add(record.seed)
            case Candidate():
                self.candidates[record.id] = record
            case CandidateStatus():
                self.statuses[record.study, record.candidate] = upgrade_status(record)
            case Iteration():
                self.iterations.append(record)
            case Import():
                self.imports.append(record)
            case Rebase():
                self.rebases[record.candidate, record.onto] = record
            case Trim():
                self.trims[record.study, record.candidate] = record
            case Audit():
                self.audits[record.study, record.candidate] = record
            case Activation():
                self.activations.append(record)
            case Look():
                self.all_looks[record.number] = record

    def record(self, *records: _IndexedRecord) -> None:
        """Append records to their journal, flush it, and index them. They must all belong in the same journal.

        Looks and activations can change what is promoted, so add those through the `promotions` module.
        """
        match records:
            case [Audit(), *_]:
                journal = self._audit_journal
            case [Activation(), *_]:
                journal = self._activation_journal
            case [Look(), *_]:
                journal = self._look_journal
            case _:
                journal = self._main_journal
        journal.append(*records)
        for record in records:
            self._index(record)

    # The other stores in the archive's folder.

    @cached_property
    def repository(self) -> "Repository":
        """The git repository that holds the source of every candidate."""
        from metaharness.archive.storage.repository import Repository  # GitPython is slow to load.

        return Repository(self.layout.root / "candidates.git")

    def replies(self, role: Role) -> ReplyCache:
        """Return the cache for model calls made in a role. Calls about sealed episodes have a cache of their own."""
        return self._reply_caches[side_of(role)]

    def close(self) -> None:
        for cache in self._reply_caches.values():
            cache.close()

    def charges(self) -> Iterator[Charge]:
        """Yield one charge for each model call: its settled cost or, if it was never settled, its worst case."""
        unsettled: dict[int, Charge] = {}
        for record in self.spend:
            if not isinstance(record, Charge):
                continue
            if record.settled:
                unsettled.pop(record.id, None)
                yield record
            else:
                unsettled[record.id] = record
        yield from unsettled.values()

    # Other views of the same archive.

    def reopened(self) -> "Archive":
        """Open the archive again as it is on disk now, and keep the totals that were already computed."""
        fresh = Archive(self.layout.root)
        # The caches are copied first because another thread may be adding to them.
        fresh._metrics = self._metrics.copy()
        for key, cached in self._totals.copy().items():
            study = fresh.studies.get(cached.study.id)
            if study is not None and study == cached.study:
                fresh._totals[key] = cached._replace(study=study)
        return fresh

    def within(self, study: Study) -> "Archive":
        """Return a view in which `study` is the current study. Results added to the view are added here too."""
        view = copy.copy(self)
        view.studies = dict(self.studies)
        view.studies.pop(study.id, None)
        view.studies[study.id] = study
        return view

    def as_of(self, candidate: Candidate) -> "Archive":
        """Return a view, for reading only, of the latest study that scored the candidate.

        If no study scored it, the view is of the latest study that it was part of.
        """
        studies = [study for study in self.studies.values() if (study.id, candidate.id) in self.statuses]
        scored_in = [study for study in studies if self.statuses[study.id, candidate.id].status == "evaluated"]
        return self.within(scored_in[-1] if scored_in else studies[-1])

    # The current study.

    @property
    def study(self) -> Study:
        """The current study. It is a UserError to ask before anything has been run."""
        if not self.studies:
            raise UserError("the archive is empty", "Run `metaharness search` first.", where=self.layout.root)
        return next(reversed(self.studies.values()))

    @property
    def scale(self) -> Scale:
        """The range and direction of scores. A study from before format 3 has only a range."""
        if self.study.scale:
            return self.study.scale
        low, high = self.study.score_range or (0, 1)
        return Scale(low=low, high=high, failure=low)

    @property
    def seed(self) -> Candidate | None:
        """The harness that the search starts from. If there are several, this is the best on search episodes."""
        return self.candidates.get(self.study.seed or "")

    @property
    def seeds(self) -> list[Candidate]:
        study = self.study
        if study.seeds:
            return [self.candidates[seed_id] for seed_id in study.seeds]
        return [self.candidates[study.seed]] if study.seed else []

    @property
    def looks(self) -> list[Look]:
        """The uses of the held-out episodes in the current study, oldest first."""
        return [look for look in self.all_looks.values() if look.study == self.study.id]

    def in_study(self, *statuses: CandidateState) -> list[Candidate]:
        """Return the study's candidates, oldest first. If statuses are given, return only those that have one."""
        if not self.candidates:
            return []
        wanted = statuses or get_args(CandidateState)
        study_id = self.study.id
        found = []
        for candidate in self.candidates.values():
            record = self.statuses.get((study_id, candidate.id))
            if record is not None and record.status in wanted:
                found.append(candidate)
        return found

    # One candidate in the current study.

    def status_record(self, candidate: Candidate) -> CandidateStatus | None:
        """Return the candidate's status with its cause and reason, or None if it is not in the study."""
        return self.statuses.get((self.study.id, candidate.id))

    def status(self, candidate: Candidate) -> CandidateState | None:
        record = self.status_record(candidate)
        return record.status if record else None

    def source(self, candidate: Candidate) -> Tree:
        return self.repository.load(candidate.tree)

    def snapshot(self, candidate: Candidate, dataset: str) -> Path:
        """Return the path of what the candidate learned in training. `dataset` is "" if the task has only one."""
        name = f"{candidate.tree}-{dataset}" if dataset else candidate.tree
        return self.layout.snapshot(self.study.id, name)

    def results(self, candidate: Candidate, split: Split) -> Results:
        """Return the candidate's results in order, without those of episodes or trials that the study has dropped."""
        study = self.study
        stored = self.all_results.get((study.id, candidate.tree, split), {})
        lists_episodes = split in ("search", "selection")
        episodes = set(study.search_episodes if split == "search" else study.selection_episodes)
        results: Results = {}
        for (episode, trial), result in sorted(stored.items()):
            is_dropped = trial >= study.trials or (lists_episodes and episode not in episodes)
            if result.candidate == candidate.id and not is_dropped:
                results[episode, trial] = result
        return results

    def trace(self, result: Result) -> Trace:
        return read_trace(trace_path(self.layout, result))

    def totals(self, candidate: Candidate, split: Split = "search") -> Totals:
        """Return the candidate's score and mean costs. They are cached, since ranking asks for them all the time."""
        study = self.study
        key = (study.id, candidate.id, split)
        revision = self.all_results.revision((study.id, candidate.tree, split))
        cached = self._totals.get(key)
        if cached is None or cached.revision != revision or cached.study is not study:
            results = list(self.results(candidate, split).values())
            cached = _CachedTotals(revision, study, compute_totals(results, self.scale))
            self._totals[key] = cached
        return cached.totals

    def metric(self, candidate: Candidate, split: Split, name: str) -> Sequence[float]:
        """Return the value of a metric in each of the candidate's results that has it."""
        totals = self.totals(candidate, split)
        key = (self.study.id, candidate.id, split, name)
        cached = self._metrics.get(key)
        if cached is None or cached.totals is not totals:
            results = self.results(candidate, split).values()
            values = array("d", (result.metrics[name] for result in results if name in result.metrics))
            cached = _CachedMetric(totals, values)
            self._metrics[key] = cached
        return cached.values

    def setup_cost(self, candidate: Candidate) -> Cost:
        """Return what the candidate spent on its train episodes."""
        return sum((result.cost for result in self.results(candidate, "train").values()), Cost())
