"""What a proposer is told about a smoke run. Unless `evidence` is "traces", that is only statuses and scores."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from metaharness.archive.traces import trace_bytes
from metaharness.core.amounts import show_score
from metaharness.core.errors import HarnessError, UnavailableError
from metaharness.core.records import Evidence, Scale, SmokeEpisodes, as_text
from metaharness.core.text import escape_controls
from metaharness.evaluation.outcome import RunOutcome
from metaharness.models.errors import NotCachedError

_MAX_LISTED = 8
_MAX_QUOTED_CHARACTERS = 100
_MAX_ERROR_CHARACTERS = 400
_NOT_CACHED = "not cached"


@dataclass
class SmokeResult:
    """What a smoke run came to. It is filled in as the run goes on.

    `asked` is the number of episodes that it was to run, and `learned` of those that the harness first learned from.
    """

    split: Literal["search", "train"]
    asked: int
    notes: list[str]
    learned: int = 0
    load_error: HarnessError | UnavailableError | None = None
    outcomes: list[RunOutcome] = field(default_factory=list)
    parent: str = ""
    parent_scores: dict[str, float] = field(default_factory=dict)

    @property
    def scores(self) -> dict[str, float]:
        """The score of each episode that has one, by id."""
        return {_episode_id(outcome): outcome.grade.score for outcome in self.outcomes if outcome.grade}

    def mean(self, values: Mapping[str, float], scale: Scale) -> float:
        """Average a value for some of the episodes, by id. Datasets are weighted as in a candidate's score."""
        by_dataset = defaultdict(list)
        for outcome in self.outcomes:
            if outcome.item and outcome.item.id in values:
                by_dataset[outcome.item.dataset if scale.by_dataset else ""].append(values[outcome.item.id])
        return fmean(map(fmean, by_dataset.values()))

    @property
    def counts(self) -> SmokeEpisodes:
        return SmokeEpisodes(train=self.learned) + SmokeEpisodes(**{self.split: len(self.outcomes)})


@dataclass(frozen=True)
class SmokeReport:
    """The text for the proposer, and the files for its workspace, by path."""

    text: str
    files: dict[str, str] = field(default_factory=dict)


def write_report(result: SmokeResult, folder: str | None, evidence: Evidence, scale: Scale) -> SmokeReport:
    """Return the report, with its files in `folder` if there is one."""
    has_traces = evidence == "traces"
    if result.load_error:
        return SmokeReport(_explain_load_error(result.load_error, has_traces))

    def worst_first(outcome: RunOutcome) -> tuple[bool, bool, bool, float]:
        if outcome.grade is None:
            return True, True, True, 0
        score = scale.sign * outcome.grade.score
        parent_score = scale.sign * result.parent_scores.get(_episode_id(outcome), outcome.grade.score)
        return False, outcome.status == "ok", score >= parent_score, score

    outcomes = sorted(result.outcomes, key=worst_first)
    rows = [_describe_run(outcome, result, has_traces) for outcome in outcomes]
    lines = [_summary(result, scale), *_comparison(result, scale), *result.notes, ""]
    files = {}
    if len(rows) > _MAX_LISTED:
        lines.append(f"The worst {_MAX_LISTED}:")
    lines += rows[:_MAX_LISTED]
    if folder and len(rows) > _MAX_LISTED:
        files[f"{folder}/results.txt"] = "\n".join(rows) + "\n"
        lines.append(f"{folder}/results.txt has a line for each episode.")
    if has_traces and folder:
        for outcome in outcomes:
            files[f"{folder}/{_episode_id(outcome)}.jsonl"] = trace_bytes(outcome.events).decode()
        lines.append(f"The traces are in {folder}/, as <episode>.jsonl.")
    if has_traces and 0 < len(outcomes) <= _MAX_LISTED:
        lines += ["", f"The worst trace, {_episode_id(outcomes[0])}:", trace_bytes(outcomes[0].events).decode()]
    return SmokeReport("\n".join(lines), files)


def _explain_load_error(error: HarnessError | UnavailableError, has_traces: bool) -> str:
    if isinstance(error, NotCachedError):
        return "No episode was run: while it was built or was learning, the harness made a request that is not cached."
    if isinstance(error, UnavailableError):
        return "The proposal could not be built, because the model or the sandbox failed."
    return f"The proposal does not load: {error}" if has_traces else "The proposal does not load."


def _summary(result: SmokeResult, scale: Scale) -> str:
    scores = result.scores
    episodes = f"{result.asked} {result.split} episode{'' if result.asked == 1 else 's'}"
    if scores:
        share = "" if len(scores) == result.asked else f"{len(scores)} of "
        tokens = fmean(outcome.cost.tokens for outcome in result.outcomes if outcome.grade)
        mean = show_score(result.mean(scores, scale))
        summary = f"Mean score {mean} on {share}{episodes}, at {tokens:.0f} tokens each."
    else:
        summary = f"No score on {episodes}."
    statuses = Counter(_status(outcome) for outcome in result.outcomes if outcome.status != "ok")
    for status, count in sorted(statuses.items()):
        summary += f" {status.capitalize()}: {count}."
    return summary


def _comparison(result: SmokeResult, scale: Scale) -> list[str]:
    """Compare on the episodes that have a score for both."""
    scores = result.scores
    shared = [episode for episode in scores if episode in result.parent_scores]
    if not shared:
        return []
    changes = {episode: scores[episode] - result.parent_scores[episode] for episode in shared}
    parent_mean = show_score(result.mean({episode: result.parent_scores[episode] for episode in shared}, scale))
    better = sum(scale.sign * change > 0 for change in changes.values())
    worse = sum(scale.sign * change < 0 for change in changes.values())
    return [
        f"Against {result.parent}, which has {parent_mean} on {len(shared)} of these: "
        f"{show_score(result.mean(changes, scale), signed=True)}, with {better} better and {worse} worse."
    ]


def _describe_run(outcome: RunOutcome, result: SmokeResult, has_traces: bool) -> str:
    episode_id = _episode_id(outcome)
    if isinstance(outcome.cause, NotCachedError):
        if not outcome.has_answer:
            return f"{episode_id}: {_NOT_CACHED}"
        answer = f", {_quote_answer(outcome)}" if has_traces else ""
        return f"{episode_id}: the harness answered, but its grading is {_NOT_CACHED}{answer}"
    facts = [outcome.status, "score none" if outcome.reward is None else f"score {outcome.reward:g}"]
    if episode_id in result.parent_scores:
        facts.append(f"{result.parent} has {result.parent_scores[episode_id]:g}")
    if has_traces:
        facts += [f"{outcome.seconds:.1f}s", *_facts_from_trace(outcome)]
    return escape_controls(f"{episode_id}: {', '.join(facts)}")


def _facts_from_trace(outcome: RunOutcome) -> list[str]:
    if outcome.error:
        last_line = outcome.error.splitlines()[-1]
        facts = [last_line[:_MAX_ERROR_CHARACTERS]]
    else:
        facts = [_quote_answer(outcome)]
    if outcome.grade:
        for key, value in outcome.grade.details.items():
            facts.append(f"{key} {as_text(value)[:_MAX_QUOTED_CHARACTERS]!r}")
    return facts


def _quote_answer(outcome: RunOutcome) -> str:
    return f"answer {as_text(outcome.answer)[:_MAX_QUOTED_CHARACTERS]!r}"


def _status(outcome: RunOutcome) -> str:
    return _NOT_CACHED if isinstance(outcome.cause, NotCachedError) else outcome.status


def _episode_id(outcome: RunOutcome) -> str:
    assert outcome.item is not None
    return outcome.item.id
