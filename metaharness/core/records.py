"""The values that cross seams and are stored. A change to a stored record is a change of format."""

import hashlib
import json
import math
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from operator import not_
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from metaharness.core.names import SEALED as SEALED
from metaharness.core.names import Json as Json
from metaharness.core.names import Split as Split
from metaharness.core.scale import Scale

Role = Literal["proposer", "smoke", "train", "search", "selection", "heldout", "run"]
Basis = Literal["mcnemar", "betting", "approximate"]
Evidence = Literal["traces", "summaries", "scores"]
Origin = str  # "seed", "submit", or the kind of a proposer
EpisodeStatus = Literal["ok", "error", "timeout", "unavailable"]
CandidateState = Literal["pending", "evaluated", "invalid", "duplicate", "raced_out"]
StatusCause = Literal[
    "catching_up",  # pending: it had a score before a change, so it is not raced
    "unavailable",  # pending: an outage kept it from being built or run
    "not_admitted",  # invalid: its files are malformed, out of bounds, or need what the project does not allow
    "does_not_load",  # invalid
    "failed_smoke",  # invalid: it gave no answer on any smoke episode
    "grader_failed",  # invalid: the grader gave no score for its answers on the smoke episodes
]
VerdictCause = Literal["cheaper", "worse", "guard", "memorised", "unavailable", "too_few_episodes"]
Trace = list[dict[str, Json]]
_MAX_DEPTH = 64


def digest(*values: Json) -> str:
    """A 64-bit hash of JSON values that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def storable(value: Json, depth: int = 0) -> Json:
    """`value` as JSON that every reader can load: finite, shallow and valid Unicode. Raises ValueError."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"a value is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, list | tuple):
        return [storable(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {storable(str(key)): storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is not finite")
    if value is None or isinstance(value, int | float):
        return value
    raise ValueError(f"a value of type {type(value).__name__} is not JSON")


@dataclass(frozen=True)
class Episode:
    """One problem. The harness gets `input`; `target` stays with the grader.

    Episodes that share a `group` stay in one split and count as one observation.
    `split` places an episode by hand; give it to all of a task's episodes or to none.
    `id` names an episode for good, so that it keeps its split however its input is edited.
    """

    input: Json
    target: Json = None
    group: str | None = None
    split: Split | None = None
    _: KW_ONLY
    id: str | None = None


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Stamped(Record):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Cost(Record):
    """`usd` is None for a model with no known price."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )


class Study(Record):
    """`id` hashes `parts`: all that can change a score, apart from the harness and the episode.

    `caveats` are what a reader of its report must know about how it was scored. Before format 3 there is no `scale`,
    and `score_range` says it all. Where there are several `seeds`, `seed` is the best of them on search.
    """

    type: Literal["study"] = "study"
    id: str
    parts: dict[str, str]
    model: str | None
    sandbox: str
    enforces: list[str]
    score_range: tuple[float, float] | None = None
    scale: Scale | None = None
    trials: int
    search_episodes: list[str]
    seed: str | None = None
    seeds: list[str] = Field(default=[], exclude_if=not_)
    caveats: list[str] = []
    selection_episodes: list[str] = []
    heldout_runs: str = ""  # as a look's `episodes`
    near_duplicates: dict[str, int] | None = None

    @property
    def is_aside(self) -> bool:
        """Whether it only keeps some runs apart, such as a control's, and is not on record."""
        return self.id != digest(self.parts)


class Draft(Record):
    """A harness as it was handed in, before it is checked."""

    name: str
    tree: str
    origin: Origin
    parents: list[str] = []
    hypothesis: str = ""
    problem: str = ""


class Candidate(Stamped):
    """`folder` is where a seed came from, if it is one of several.

    `base` is the later seed to which its first parent's changes were applied, if that is how it was made.
    """

    type: Literal["candidate"] = "candidate"
    id: str
    name: str
    tree: str
    commit_sha: str
    origin: Origin
    parents: list[str]
    hypothesis: str
    iteration: int | None = None
    folder: str = Field(default="", exclude_if=not_)
    base: str = Field(default="", exclude_if=not_)


class Rebase(Record):
    """A candidate's changes, applied to the later seed `onto`. There is no `result` if some files are in conflict."""

    type: Literal["rebase"] = "rebase"
    candidate: str
    onto: str
    result: str | None
    conflicts: list[str] = []


class CandidateStatus(Record):
    """Where a candidate stands in one study. `start` is wall seconds to build it, `pace` to run an episode.

    `reason` is for people, and `cause` is for code. There is no cause where the status says it all.
    """

    type: Literal["standing"] = "standing"
    study: str
    candidate: str
    status: CandidateState
    cause: StatusCause | None = None
    reason: str = ""
    start: float = 0.0
    pace: float = 0.0


class Iteration(Stamped):
    """One run of the proposer. Its drafts become candidates in order, as the budget allows.

    `cost` is what it spent, with all tokens counted as input.
    """

    type: Literal["iteration"] = "iteration"
    number: int
    study: str
    proposer: str
    drafts: list[Draft]
    files_read: list[str]
    failure: str = ""
    evidence: Evidence = "traces"
    cost: Cost | None = None


class Import(Stamped):
    """Transcripts from elsewhere. `traces` has each one's score, if it came with one."""

    type: Literal["import"] = "import"
    name: str
    format: str
    traces: dict[str, float | None]


class Finding(Record):
    """Something about a harness that a sceptic should know before trusting its score."""

    kind: str
    detail: str


class Audit(Record):
    """Of a candidate as a whole. `basis` hashes what it was checked against. No proposer sees `sealed`."""

    study: str
    candidate: str
    basis: str
    findings: list[Finding]
    sealed: list[Finding]


class Result(Record):
    """From format 3, `trace` hashes its trace's file, and `seal` hashes the rest with the seal of the line before.

    From format 4, `playback` hashes its playback, if it has one.
    """

    study: str
    candidate: str
    tree: str
    dataset: str
    split: Split
    episode: str
    group_id: str
    trial: int
    status: EpisodeStatus
    score: float | None
    answer: Json = None
    error: str = ""
    metrics: dict[str, float] = {}
    cost: Cost = Cost()
    seconds: float = 0.0
    findings: list[Finding] = []
    trace: str = ""
    playback: str = ""
    seal: str = ""


class Charge(Record):
    """A model call's cost: first its worst case, then under the same id what it came to."""

    type: Literal["charge"] = "charge"
    id: int
    role: Role | Literal["judge"]
    model: str
    cost: Cost
    settled: bool


class Tick(Record):
    """Running time since the last tick, and the smoke runs and lessons, which results do not count."""

    type: Literal["tick"] = "tick"
    seconds: float = 0.0
    episodes: int = 0


class Placement(Record):
    """Hashed inputs and groups that were put in a split."""

    split: Split
    keys: list[str]


class KnownRow(Record):
    """An input that the data has had, with enough of it to know it again after an edit.

    `key` hashes the input, `wording` its words alone, and `targets` and `ids` what its episodes had of those.
    `earlier` are the keys that it had before it was edited. If it is `doubtful`, it may be a row that was seen.
    """

    key: str
    words: str
    wording: str
    targets: list[str] = Field(default=[], exclude_if=not_)
    ids: list[str] = Field(default=[], exclude_if=not_)
    earlier: list[str] = Field(default=[], exclude_if=not_)
    doubtful: bool = Field(default=False, exclude_if=not_)


class Revision(Stamped):
    """A change to the data: the rows that are new or changed, and the keys of those that are gone."""

    rows: list[KnownRow]
    removed: list[str]


class Retirement(Stamped):
    """Sealed episodes that are out of service for good, by their marks."""

    cause: Literal["used", "leaked"]
    marks: list[str]


class Totals(Record):
    """One candidate on one split. Costs are means per episode; `floor` scores the unavailable worst."""

    episodes: int
    failed: int
    unavailable: int
    score: float | None
    floor: float
    tokens: float
    usd: float | None
    seconds: float
    metrics: dict[str, float]
    datasets: dict[str, float] = Field(default={}, exclude_if=not_)  # the score on each, if there are several


class Rule(Record):
    """What a promotion takes, as [promotion] had it when a look began."""

    margin: float | None = None
    saving: float = 0.1
    cost: Literal["tokens", "usd", "seconds"] = "tokens"
    guards: dict[str, float | str] = {}
    max_unavailable: float = 0.1


class Verdict(Record):
    """`claim` is what it was promoted as. It is `blocked` if memorising alone stood in the way.

    `reason` is for people, and `cause` is for code. A finalist that is simply better has neither.
    """

    candidate: str
    verdict: Literal["promoted", "rejected", "inconclusive"]
    delta: float
    low: float
    high: float
    p: float
    n: int
    alpha: float
    basis: Basis
    claim: Literal["better", "no worse"] | None = None
    cause: VerdictCause | None = None
    reason: str = ""
    needed: int | None = None
    blocked: bool = False


class Look(Stamped):
    """A use of the held-out episodes: recorded before any runs, and again with its verdicts.

    It is `fresh` if no earlier look used any of them. If it `waits`, its winner needs `metaharness promote`.
    `level` is what it spends of its episodes' error budget, and it is look `ordinal` on them. `marks` know those
    episodes again after an edit. Before format 5 a look had none of the three, and `number` decided its level.
    """

    type: Literal["look"] = "look"
    number: int
    study: str
    incumbent: str
    finalists: list[str]
    episodes: str
    verdicts: list[Verdict] = []
    totals: dict[str, Totals] = {}
    winner: str | None = None
    rule: Rule = Rule()
    fresh: bool = False
    waits: bool = False
    units: dict[str, str] = {}  # by episode
    trials: int = 1
    level: float | None = None
    ordinal: int | None = None
    marks: list[str] = []

    @property
    def reuse(self) -> bool:
        return self.number > 1 and not self.fresh


class Activation(Stamped):
    """A change of incumbent that no look made. `stack` is then what is promoted, on top of what a rollback returns to.

    It is a user's `promote`, or else the stack was `carried` into another study, or its top `rebased` on a later seed.
    """

    study: str
    after_look: int
    stack: list[str]
    how: Literal["approval", "override", "rollback", "carried", "rebased"]
    reason: str = ""


class Control(Stamped):
    """A candidate against the seed on other terms than a look's. `setting` says which, and `key` hashes them."""

    study: str
    key: str
    kind: Literal["voting", "model", "dataset"]
    setting: str
    verdict: Verdict
    ours: Totals
    theirs: Totals
    note: str = ""


class Unsealing(Stamped):
    type: Literal["unsealing"] = "unsealing"
    command: str
