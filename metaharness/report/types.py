"""The types that reports are made of.

`Project` returns these types, and `to_json()` gives what `--format json` prints. Field names are therefore public: add
fields, but do not rename or remove any. A field with `exclude=True` is for the renderers, and is left out of the JSON.
"""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from operator import not_
from typing import Literal, Self

from pydantic import Field

from metaharness.core.records import (
    Basis,
    Candidate,
    CandidateState,
    Cost,
    EpisodeStatus,
    Finding,
    Json,
    Rule,
    Split,
    Trace,
    TroubleKind,
    VerdictCause,
)
from metaharness.core.records.scale import MEAN, is_mean
from metaharness.report.base import ReportModel, ScoreFinding
from metaharness.report.no_model_types import NoModelReport
from metaharness.report.trim_types import TrimReport as TrimReport  # `Project.trim` returns it

Direction = Literal["max", "min"]
"""Whether a higher or a lower score is better."""

Review = dict[str, list[str]]
"""What a harness newly uses, under the keys "needs", "imports", "runs" and "addresses"."""

Ruling = Literal["promoted", "proven", "runner-up", "rejected", "inconclusive"]
"""What became of a finalist. A "proven" one waits for approval. A "runner-up" passed the test but did not win."""

SELECTION_WARNING = (
    "A candidate that was picked for its search score tends to look better there than it is. "
    "Only held-out scores are free of that bias."
)


def name_and_id(candidate: Candidate) -> str:
    """Name a candidate within a sentence, as in "few-shot (c004)"."""
    return f"{candidate.name} ({candidate.id})"


# Candidates: `list`, `frontier` and `show`.


class CandidateName(ReportModel):
    """A candidate's id and name."""

    id: str
    name: str

    @classmethod
    def of(cls, candidate: Candidate) -> Self:
        return cls(id=candidate.id, name=candidate.name)

    @property
    def label(self) -> str:
        """The id and the name as tables and charts show them, as in "c004 few-shot"."""
        return f"{self.id} {self.name}"


class CandidateSummary(CandidateName):
    """A candidate and its totals on the search episodes.

    `score`, `tokens`, `usd` and `seconds` are means per episode. They are None until the candidate has run on every
    search episode, so that a partial score is never taken for the candidate's score.
    """

    status: CandidateState | Literal["set aside"]  # "set aside" if it belongs to an earlier study
    episodes: int  # the number of runs
    failed: int  # runs that ended in an error or a timeout
    unavailable: int  # runs that an outage left without a score
    score: float | None
    tokens: float | None
    usd: float | None  # also None if the model has no known price
    seconds: float | None
    metrics: dict[str, float]  # the mean of each extra number that the grader gave
    datasets: dict[str, float] = Field(default={}, exclude_if=not_)  # the score on each, if there are several
    commit_sha: str
    origin: str  # "seed", "submit", or the kind of the proposer that made it
    parents: list[str]  # their ids
    hypothesis: str  # why its author expected it to be better
    iteration: int | None  # the run of the proposer that made it
    reason: str  # why it has its status
    promoted: bool
    parent_names: list[CandidateName] = Field(default=[], exclude=True)
    combine: str = Field(default=MEAN, exclude_if=is_mean)  # how trials are combined, as in "pass^4"


class ListedCandidate(CandidateSummary):
    """A row of `list` or `frontier`."""

    frontier: bool  # whether no other candidate beats it on every objective


class TreeCandidate(ListedCandidate):
    """A row of `list --tree`, which puts each candidate under its first parent."""

    depth: int  # 0 for a root
    change: float | None  # its score minus that parent's
    is_last_child: bool = Field(default=True, exclude=True)


# Differences between two candidates: `diff`, and parts of `show` and `check`.


class MeasureChange(ReportModel):
    """The mean of one measure for the candidates a and b. `delta` is b's minus a's."""

    a: float
    b: float
    delta: float
    low: float | None  # `low` and `high` are the 95% interval of `delta`, or None with only one observation
    high: float | None


class ChangedEpisode(ReportModel):
    """A search episode on which the candidates a and b have different mean scores."""

    episode: str  # its id
    trial: int  # the trial that changed most, which the answers come from
    score_a: float
    score_b: float
    input: str  # the start of its input, or its folder's name
    answer_a: str  # the start of the answer, or of the error
    answer_b: str


class BehaviourDiff(ReportModel):
    """How b does against a, on the search runs that both have a score for."""

    runs: int  # the number of those runs
    of: int  # the number of search runs in the study
    by_group: bool  # whether groups differ in size, so that the means are per group and not per episode
    direction: Direction
    score: MeasureChange
    tokens: MeasureChange
    usd: MeasureChange | None  # None if the model has no known price
    seconds: MeasureChange
    fixed: list[ChangedEpisode]  # the episodes on which b is better, the largest change first
    broken: list[ChangedEpisode]  # the episodes on which b is worse, likewise
    combine: str = Field(default=MEAN, exclude_if=is_mean)  # how trials are combined, as in "pass^4"

    @property
    def finding(self) -> ScoreFinding:
        """b counts as better or worse only if the whole interval lies on that side of zero."""
        if not self.fixed and not self.broken:
            return "the same"
        low, high = self.score.low, self.score.high
        if low is None or high is None or low <= 0 <= high:
            return "not shown to differ"
        has_risen = low > 0
        higher_is_better = self.direction == "max"
        return "better" if has_risen == higher_is_better else "worse"


class ParentOutcome(BehaviourDiff):
    """How a candidate (b) does against one of its parents (a)."""

    parent: str  # its id
    parent_label: str = Field(default="", exclude=True)


class HeldoutTest(ReportModel):
    """The result of testing a finalist against the incumbent on held-out episodes. It mirrors `records.Verdict`."""

    verdict: Literal["promoted", "rejected", "inconclusive"]  # "promoted" means that it passed the test
    delta: float  # its score minus the incumbent's
    low: float  # `low` and `high` are the interval of `delta`
    high: float
    p: float
    n: int  # the number of independent observations: episodes, or groups of them
    alpha: float  # the largest `p` that passes
    basis: Basis  # which statistical test was used
    claim: Literal["better", "no worse"] | None  # what it passed as
    cause: VerdictCause | None  # the reason, for code
    reason: str  # the reason, for people
    needed: int | None  # about how many held-out episodes would settle an inconclusive verdict
    blocked: bool  # whether it would have passed if it had not memorised episodes
    ruling: Ruling
    stopped: bool = Field(default=False, exclude_if=not_)  # if so, the figures are for the episodes that it ran


class LookReference(ReportModel):
    """Names a look, which is one use of the held-out episodes."""

    look: int  # its number
    incumbent: str  # the id of the candidate that the finalists had to beat
    incumbent_label: str = Field(default="", exclude=True)
    combine: str = Field(default=MEAN, exclude_if=is_mean)  # how trials are combined, as in "pass^4"


class HeldoutScore(LookReference):
    """A candidate's score in one look. Unless it is a `FinalistScore`, the candidate was the incumbent."""

    score: float | None


class FinalistScore(HeldoutTest, HeldoutScore):
    """A finalist's score and verdict in one look."""

    candidate: str  # its id


class HeldoutMatch(HeldoutTest, LookReference):
    """A look in which one of two compared candidates was tested against the other."""

    candidate: str  # the finalist's id
    candidate_label: str = Field(default="", exclude=True)


class EpisodeResult(ReportModel):
    """One run of a candidate on an episode."""

    split: Split
    episode: str  # its id
    trial: int
    status: EpisodeStatus
    score: float | None  # None if the run was unavailable
    answer: Json
    error: str
    input: str = Field(default="", exclude=True)  # the start of the episode's input, or its folder's name
    grading: dict[str, str] = Field(default={}, exclude=True)  # the target and the feedback, only in `worst`


class TroubleReport(ReportModel):
    """How many of a candidate's search runs met one cause of a low score that lies in a limit, a setting or a form."""

    candidate: str  # its id
    kind: TroubleKind
    table: str | None  # the table of the model whose call it concerns, such as "model"
    count: int  # the number of runs
    of: int  # the number of the candidate's search runs that have a score
    problem: str  # what happened, for people
    fix: str  # the setting to change, or another remedy
    episode: str  # `episode` and `trial` name one of those runs
    trial: int
    candidate_label: str = Field(default="", exclude=True)


class CandidateDetails(CandidateSummary):
    """Everything that `show` says about a candidate."""

    files: dict[str, int]  # each source file's size in bytes
    setup: Cost  # what it spent on the train episodes
    findings: list[Finding]  # what the audit noticed
    troubles: list[TroubleReport]
    direction: Direction
    outcome: list[ParentOutcome]
    heldout: list[FinalistScore | HeldoutScore]
    results: list[EpisodeResult]  # of the search episodes, and of the sealed ones only if they were unsealed
    trim: TrimReport | None = Field(default=None, exclude_if=not_)  # the trim that made it, or that was made of it
    worst: list[EpisodeResult] = Field(default=[], exclude=True)  # a few of `results`


class FileChange(ReportModel):
    """A source file that differs between two candidates."""

    path: str
    change: Literal["added", "deleted", "modified"]
    patch: str  # a unified diff, or one line for a binary file or a change of mode


class TraceAlignment(ReportModel):
    """The traces of the candidates a and b on one episode, split where they first differ."""

    episode: str  # its id
    trial: int
    score_a: float | None
    score_b: float | None
    step: int | None  # the first step that differs, counted from 1, or None if none does
    shared: Trace  # the steps before that one
    a: Trace  # the rest of a's trace, starting with that step
    b: Trace
    input: str = Field(default="", exclude=True)  # the start of the episode's input, or its folder's name


class CandidateDiff(ReportModel):
    """Everything that `diff` says about the candidates a and b."""

    a: CandidateSummary
    b: CandidateSummary
    behaviour: BehaviourDiff | None  # None if they have no scored search run in common
    heldout: list[HeldoutMatch]
    review: Review  # what b uses that a does not
    files: list[FileChange]
    traces: TraceAlignment | None = Field(default=None, exclude_if=not_)  # only if an episode was asked for
    notes: list[str] = Field(default=[], exclude_if=not_)  # what to know before shipping b


# The held-out report: `report`, and the end of `search` and `heldout`.


class LookEntry(CandidateName):
    """A candidate's totals in one look. The fields from `episodes` on are those of `CandidateSummary`, on held-out."""

    search_score: float | None
    selection_score: float | None  # None unless it ran on every selection episode
    drop: float | None  # how much worse it scored on held-out than on search; negative if it scored better
    findings: list[Finding]
    episodes: int
    failed: int
    unavailable: int
    score: float | None
    tokens: float
    usd: float | None
    seconds: float
    metrics: dict[str, float]
    datasets: dict[str, float] = Field(default={}, exclude_if=not_)
    setup_tokens: int  # what it spent on the train episodes


class Finalist(HeldoutTest, LookEntry):
    """A finalist's totals and verdict in one look."""


class LookReport(ReportModel):
    """One look: the finalists and the incumbent, compared on the held-out episodes."""

    look: int  # its number
    winner: str | None  # the id of the best finalist that passed
    waits: bool  # whether the winner needs `metaharness promote`
    reuse: bool  # whether an earlier look used these episodes
    rule: Rule  # what a promotion took at the time
    change: Literal["gain", "change"]  # the word for a difference: "change" where lower scores are better
    incumbent: LookEntry
    finalists: list[Finalist]
    episode_count: int = Field(default=0, exclude=True)
    combine: str = Field(default=MEAN, exclude_if=is_mean)  # how trials are combined, as in "pass^4"

    @property
    def entries(self) -> list[LookEntry]:
        """The finalists, and then the incumbent."""
        return [*self.finalists, self.incumbent]


class ProofSummary(ReportModel):
    """The look that proved a candidate, which may be in an earlier study."""

    study: str
    model: str | None
    look: int
    incumbent: str  # the id of the candidate that it beat
    candidate: str  # the id of the one that was tested, which may be an earlier form of the one in question
    delta: float  # this and the next three are as in `HeldoutTest`
    low: float
    high: float
    n: int
    combine: str = Field(default=MEAN, exclude_if=is_mean)  # how trials are combined, as in "pass^4"


class ControlReport(ReportModel):
    """A candidate against the seed on other terms: at equal cost, on another model or on another dataset."""

    kind: Literal["voting", "best_of_n", "model", "dataset"]
    setting: str  # the number of votes or attempts in words, or the name of the model or the dataset
    note: str
    candidate: str  # its id
    delta: float  # this and the next four are as in `HeldoutTest`
    low: float
    high: float
    n: int
    basis: Basis
    score: float | None
    tokens: float  # per episode
    seed_score: float | None
    seed_tokens: float
    finding: ScoreFinding
    candidate_label: str = Field(default="", exclude=True)
    combine: str = Field(default=MEAN, exclude_if=is_mean)  # how trials are combined, as in "pass^4"


class Spend(ReportModel):
    """What was paid for one model in one role, such as "search" or "proposer"."""

    role: str
    model: str
    input_tokens: int
    output_tokens: int
    usd: float | None  # None if the model has no known price


class StudySummary(ReportModel):
    """A study is one set-up of task, grader, model and sandbox. Scores are compared only within a study."""

    id: str
    model: str | None
    sandbox: str
    enforces: list[str]  # what the sandbox confines
    trials: int  # runs of each episode
    search_episodes: int
    candidates: int
    combine: str = Field(default=MEAN, exclude_if=is_mean)  # how trials are combined, as in "pass^4"
    has_heldout: bool = Field(default=True, exclude_if=bool)  # if not, every score is a search score


class HeldoutReport(ReportModel):
    """Whether the search found a proven gain, and what a sceptic would ask about it. It has no held-out episode."""

    verdict: str  # a few sentences with no scores
    qualification: str = Field(default="", exclude=True)  # the end of `verdict`, if the model adds little or nothing
    summary: str  # the figures behind the verdict
    promoted: str | None  # the promoted candidate's id
    proof: ProofSummary | None  # of the promoted candidate
    waiting: str | None  # the id of a proven candidate that waits for approval
    looks: list[LookReport]  # the finished ones of this study, the latest first
    caveats: list[str]
    troubles: list[TroubleReport]  # of the seed, and of the promoted or else the best candidate
    controls: list[ControlReport]
    no_model: NoModelReport | None = Field(default=None, exclude_if=not_)  # only for classification
    frontier: list[ListedCandidate]
    spend: list[Spend]
    changes: list[FileChange]  # from the seed to the promoted candidate
    trims: list[TrimReport] = Field(default=[], exclude_if=not_)  # that of the proven or best candidate comes first
    study: StudySummary


# The full report: `report --output` and the viewer.


class CurvePoint(ReportModel):
    """Where a search stood after one candidate. All but `candidate` are totals so far."""

    candidate: str  # its id
    evaluations: int
    usd: float | None
    tokens: int
    best: float  # the best search score


class ScoreGrid(ReportModel):
    """The best candidates' mean scores on a sample of the search episodes."""

    episodes: list[str]  # their ids, the easiest first
    scores: dict[str, list[float | None]]  # by candidate id, a score for each of those episodes
    of_candidates: int  # how many candidates have run
    of_episodes: int  # how many search episodes there are
    inputs: dict[str, str] = Field(default={}, exclude=True)  # by episode id, the start of its input or its name


class CandidateFinding(ReportModel):
    """Something that the audit noticed about a candidate."""

    candidate: str  # its id
    name: str
    kind: str
    detail: str


class Reproduction(ReportModel):
    """What someone else needs to reproduce a report."""

    version: str  # of metaharness
    settings: str  # the project file as TOML, without secrets
    commands: list[tuple[str, str]]  # each command, with what it is for


class FullReport(HeldoutReport):
    """The held-out report, and the course of the search that led to it."""

    direction: Direction
    objectives: list[str]
    seed: str | None  # its id
    featured: str | None  # the id of the proven candidate or, without one, of the best on search
    difference: CandidateDiff | None  # from the featured candidate's seed to the featured candidate
    ancestry: list[str]  # the ids of the featured candidate and its ancestors, the oldest first
    candidates: list[ListedCandidate]
    curve: list[CurvePoint]
    grid: ScoreGrid
    findings: list[CandidateFinding]
    unaudited: int  # how many candidates have not been audited
    reproduce: Reproduction


# Several searches side by side: `compare`.


class SearchSummary(ReportModel):
    """One project's search."""

    project: str  # its folder
    proposer: str  # the kinds of proposer that it used
    evidence: str  # what they could read: "traces", "summaries" or "scores"
    promoted: str | None  # the promoted candidate's name
    heldout_score: float | None  # of that candidate
    curve: list[CurvePoint]


class ScoresAtEvaluations(ReportModel):
    """Each search's best score after so many evaluations. It is None for one that had not yet scored its seed."""

    evaluations: int
    best: list[float | None]


class ScoresAtDollars(ReportModel):
    """Each search's best score after spending so many dollars."""

    usd: float
    best: list[float | None]


class ScoresAtTokens(ReportModel):
    """Each search's best score after spending so many tokens."""

    tokens: int
    best: list[float | None]


class SearchComparison(ReportModel):
    """Several searches, compared at equal effort."""

    searches: list[SearchSummary]
    by_evaluations: list[ScoresAtEvaluations]
    by_usd: list[ScoresAtDollars]  # empty if a search has no price
    by_tokens: list[ScoresAtTokens]
    notes: list[str]


# A change against a baseline: `check`.


class CheckVerdict(StrEnum):
    """Why a check passed, failed or could not be decided."""

    IDENTICAL = "identical"
    NOT_SHOWN_WORSE = "not_shown_worse"
    BASELINE_DOES_NOT_LOAD = "baseline_does_not_load"
    WORSE = "worse"
    BREAKS_GUARD = "breaks_guard"
    DOES_NOT_LOAD = "does_not_load"
    FAILS_EVERY_EPISODE = "fails_every_episode"
    UNAVAILABLE = "unavailable"
    OUT_OF_BUDGET = "out_of_budget"

    @property
    def status(self) -> Literal["passed", "failed", "undecided"]:
        if self in (CheckVerdict.IDENTICAL, CheckVerdict.NOT_SHOWN_WORSE, CheckVerdict.BASELINE_DOES_NOT_LOAD):
            return "passed"
        if self in (CheckVerdict.UNAVAILABLE, CheckVerdict.OUT_OF_BUDGET):
            return "undecided"
        return "failed"


@dataclass(frozen=True)
class CheckSide:
    """The baseline or the change in a check."""

    kind: Literal["working tree", "git ref", "candidate"]
    name: str
    id: str = ""  # a candidate's id or a commit's hash
    model: str | None = None  # the name of the model that it ran on

    @property
    def description(self) -> str:
        text = self.name
        if self.id:
            text = f"the {self.kind} {self.name} ({self.id[:12]})"
        if self.model:
            text += f", on the model {self.model}"
        return text


@dataclass(frozen=True)
class CheckDecision:
    """A check's verdict and the evidence for it."""

    verdict: CheckVerdict
    error: str = ""  # the error behind the verdict, if there is one
    behaviour: BehaviourDiff | None = None  # the change (b) against the baseline (a), if both ran
    broken_guards: list[str] = field(default_factory=list)
    inherited_guards: list[str] = field(default_factory=list)  # exceeded, but no further than by the baseline


@dataclass(frozen=True)
class CheckResult:
    """Everything that `check` says."""

    baseline: CheckSide
    change: CheckSide
    decision: CheckDecision
    notes: list[str]  # how the two versions were read, and what was not compared

    @property
    def verdict(self) -> CheckVerdict:
        return self.decision.verdict

    @property
    def status(self) -> Literal["passed", "failed", "undecided"]:
        return self.verdict.status

    @property
    def all_notes(self) -> list[str]:
        """`notes`, and then the warnings that follow from the decision."""
        notes = list(self.notes)
        for guard in self.decision.inherited_guards:
            notes.append(f"A guard is exceeded, but the change is not shown to have raised it: {guard}.")
        behaviour = self.decision.behaviour
        if behaviour and behaviour.finding == "better" and self.change.kind == "candidate":
            notes.append(SELECTION_WARNING)
        return notes

    def to_json(self) -> dict[str, Json]:
        """Return the public form of this result. As in `diff`, `a` is the baseline and `b` is the change."""
        decision = self.decision
        return {
            "status": self.status,
            "verdict": self.verdict.value,
            "a": asdict(self.baseline),
            "b": asdict(self.change),
            "behaviour": decision.behaviour.to_json() if decision.behaviour else None,
            "broken_guards": decision.broken_guards,
            "error": decision.error or None,
            "notes": self.all_notes,
        }
