"""The records of testing finalists on the held-out episodes, and of changing the incumbent.

The incumbent is the candidate that is promoted at present, or the seed if none is.
"""

from typing import Literal

from pydantic import Field

from metaharness.core.records.base import Record, Stamped, is_empty
from metaharness.core.records.evaluation import Totals
from metaharness.core.records.scale import MEAN, PassRate
from metaharness.core.records.spending import Cost

Basis = Literal["mcnemar", "betting", "approximate"]  # The statistical test behind a verdict.
VerdictCause = Literal["cheaper", "worse", "guard", "memorised", "unavailable", "too_few_episodes", "stopped"]
ControlKind = Literal["voting", "best_of_n", "model", "dataset"]
# Whether the selector chose, had nothing to choose between, or gave no usable reply.
SelectionCause = Literal["chosen", "identical", "no_choice"]


class Rule(Record):
    """The conditions for a promotion, as [promotion] gave them when a look began."""

    margin: float | None = None
    saving: float = 0.1
    cost: Literal["tokens", "usd", "seconds"] = "tokens"
    guards: dict[str, float | str] = {}
    max_unavailable: float = 0.1


class Verdict(Record):
    """The outcome of comparing one finalist with the incumbent.

    `delta` is the difference in score, and `low` and `high` are the ends of its confidence interval. A finalist that is
    simply better has no `cause` and no `reason`.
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
    claim: Literal["better", "no worse"] | None = None  # What its promotion claims about it.
    cause: VerdictCause | None = None  # Why it got this verdict, for code.
    reason: str = ""  # Why it got this verdict, for people.
    needed: int | None = None  # About how many episodes would settle an inconclusive verdict.
    blocked: bool = False  # Memorisation alone kept it from being promoted.


class Look(Stamped):
    """One use of the held-out episodes. It is recorded before any episode runs, and again with its verdicts.

    Before format 5 a look had no `level`, `ordinal` or `marks`, and `number` decided its level.
    """

    type: Literal["look"] = "look"
    number: int
    study: str
    incumbent: str
    finalists: list[str]
    episodes: str  # A hash of the held-out runs that the look used.
    verdicts: list[Verdict] = []
    totals: dict[str, Totals] = {}
    winner: str | None = None
    rule: Rule = Rule()
    fresh: bool = False  # No earlier look used any of its episodes.
    waits: bool = False  # Its winner is promoted only once the user runs `metaharness promote`.
    units: dict[str, str] = {}  # For each episode, the independent observation that it counts towards.
    trials: int = 1
    level: float | None = None  # How much of its episodes' error budget it spends.
    ordinal: int | None = None  # Its place among the looks at these episodes.
    marks: list[str] = []  # Hashes that recognise its episodes, even after an edit.
    pass_rate: PassRate | None = Field(default=None, exclude_if=is_empty)  # What it tests, unless that is the mean.
    # For each finalist that was stopped because it could no longer win, the number of units that it ran.
    stopped: dict[str, int] = Field(default={}, exclude_if=is_empty)

    @property
    def combine(self) -> str:
        """How it combines an episode's trials, as in "mean" or "pass^4"."""
        return self.pass_rate.name if self.pass_rate else MEAN

    @property
    def reuse(self) -> bool:
        """Whether an earlier look used some of the same episodes."""
        return self.number > 1 and not self.fresh

    def largest_gain(self, sign: int) -> Verdict:
        """Return the verdict with the largest gain. A stopped finalist's is on only some episodes, so it ranks last."""
        return max(self.verdicts, key=lambda verdict: (verdict.candidate not in self.stopped, sign * verdict.delta))


class Activation(Stamped):
    """A change of incumbent that no look made.

    Either the user ran `promote`, or the stack was "carried" into another study, or its top was "rebased" on a later
    seed.
    """

    study: str
    after_look: int
    stack: list[str]  # The promoted candidate is on top, above those to which a rollback returns.
    how: Literal["approval", "override", "rollback", "carried", "rebased"]
    reason: str = ""


class Selection(Record):
    """Which of the seed's attempts at an episode counts, in a best-of-N control."""

    attempt: int  # Counted from 1.
    cause: SelectionCause
    cost: Cost = Cost()  # Of the selector's calls.
    reply: str = ""  # The end of the selector's last reply.
    was_shortened: bool = False  # The selector read only parts of the attempts.


class Control(Stamped):
    """A comparison of a candidate with the seed under other conditions than a look's, such as on another model."""

    study: str
    key: str  # A hash of the conditions.
    kind: ControlKind
    setting: str  # Names the conditions.
    verdict: Verdict
    ours: Totals  # The candidate's totals.
    theirs: Totals  # The seed's totals.
    note: str = ""
    selections: dict[str, Selection] = Field(default={}, exclude_if=is_empty)  # By "<episode>-<trial>".


class NoModelBaseline(Record):
    """The held-out score of a classifier that calls no model, and each of a look's candidates against it."""

    name: str
    score: float
    datasets: dict[str, float] = {}  # The score on each, if there are several.
    verdicts: list[Verdict]


class NoModelComparison(Stamped):
    """The no-model baselines on the episodes of one look. From format 5."""

    look: int
    key: str  # A hash of the look's results.
    baselines: list[NoModelBaseline]
    notes: list[str] = []  # What the classifiers' limits left out.


class Unsealing(Stamped):
    """A use of `--unseal`, which shows the user the details of held-out episodes."""

    type: Literal["unsealing"] = "unsealing"
    command: str
