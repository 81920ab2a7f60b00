"""The sentences and phrases that the terminal, the report files and the viewer have in common. All are plain text."""

from collections.abc import Iterator, Sequence

from metaharness.core.amounts import show_change, show_dollars, show_score
from metaharness.core.records.scale import is_mean, score_name, show_named_score
from metaharness.promotion.early_stop import CHECKPOINTS
from metaharness.report.renderers.text import counted
from metaharness.report.types import (
    BehaviourDiff,
    CandidateDetails,
    CandidateSummary,
    CheckResult,
    CheckVerdict,
    Finalist,
    FinalistScore,
    FullReport,
    HeldoutMatch,
    HeldoutScore,
    HeldoutTest,
    ListedCandidate,
    LookReport,
    StudySummary,
    TreeCandidate,
    TroubleReport,
)

# These explain our own terms. Each is shown next to the first use of its term.
ABOUT_CONTROLS = "A control compares the winner with the seed at equal cost, on another model or on another dataset."
ABOUT_FRONTIER = "The frontier is the candidates that no other beats on every objective. Tokens are per episode."
ABOUT_LOOKS = "A look is one use of the held-out episodes, which take no part in the search."
ABOUT_NO_MODEL = "These classifiers call no model. They are fitted on the train split alone, and decide no promotion."
ABOUT_STUDIES = "A study is one set-up of task, grader, model and sandbox. Scores are compared only within a study."
ABOUT_UNSEALING = "Held-out episodes are hidden. --unseal shows them, and later reports note that it was used."

_MAX_TREE_DEPTH = 10  # levels that are drawn, because a line of descent can be a thousand long
_MAX_ERROR_LINES = 20
_MAX_ERROR_WIDTH = 1000
_TEST_NAMES = {"mcnemar": "exact McNemar test", "betting": "betting test", "approximate": "approximate t-test"}
_COMPARATIVES = {
    "better": "Better than",
    "worse": "Worse than",
    "the same": "The same as",
    "not shown to differ": "Not shown to differ from",
}
_CHECK_REASONS = {
    CheckVerdict.IDENTICAL: "the harness is identical to the baseline, so nothing was run",
    CheckVerdict.NOT_SHOWN_WORSE: "the change is not shown to be worse",
    CheckVerdict.BASELINE_DOES_NOT_LOAD: "the change runs and the baseline does not load, so no scores were compared",
    CheckVerdict.WORSE: "the change is worse than the baseline",
    CheckVerdict.BREAKS_GUARD: "the change breaks a guard",
    CheckVerdict.DOES_NOT_LOAD: "the changed harness does not load",
    CheckVerdict.FAILS_EVERY_EPISODE: "the changed harness ends in an error on every episode",
    CheckVerdict.UNAVAILABLE: "the episodes could not be run. This is neither a pass nor a regression",
    CheckVerdict.OUT_OF_BUDGET: "the budget ran out. This is neither a pass nor a regression",
}


# Numbers.


def amount(measure: str, value: float, *, signed: bool = False) -> str:
    """Format a value of the measure "score", "tokens", "usd" or "seconds". With `signed`, a gain starts with +."""
    if measure == "score":
        return show_score(value, signed=signed)
    size = abs(value)
    if measure == "usd":
        digits = show_dollars(size)
    elif measure == "seconds":
        digits = f"{size:,.2f}"
    elif size < 10 and size != int(size):
        digits = f"{size:,.1f}"
    else:
        digits = f"{size:,.0f}"
    if value < 0:
        return f"-{digits}"
    return f"+{digits}" if signed else digits


def interval(low: float | None, high: float | None, measure: str = "score") -> str:
    """Format the interval of a difference. The text is empty if there is no interval."""
    if low is None or high is None:
        return ""
    return f"{amount(measure, low, signed=True)} to {amount(measure, high, signed=True)}"


def against_search(drop: float | None) -> str:
    """Say how a held-out score compares with the search score. A positive `drop` means that it is worse."""
    if drop is None:
        return ""
    size = show_score(abs(drop))
    if size == show_score(0):
        return "the same"
    return f"{size} worse" if drop > 0 else f"{size} better"


# One candidate.


def status(candidate: CandidateSummary) -> str:
    """Return the one word that says most about where a candidate stands."""
    if candidate.promoted:
        return "promoted"
    if isinstance(candidate, ListedCandidate) and candidate.frontier:
        return "frontier"
    return candidate.status


def score_and_cost(candidate: CandidateSummary) -> str:
    """Describe a candidate's search score and its cost per episode, or give its status if it has no score."""
    if candidate.score is None:
        return candidate.status
    costs = [f"{candidate.tokens:,.0f} tokens"]
    if candidate.usd != 0:
        costs.append(show_dollars(candidate.usd))
    costs.append(f"{candidate.seconds:.2f}s")
    return f"{score_name(candidate.combine)} {show_score(candidate.score)}; per episode {', '.join(costs)}"


def score_or_status(candidate: CandidateSummary) -> str:
    return candidate.status if candidate.score is None else show_named_score(candidate.score, candidate.combine)


def run_counts(candidate: CandidateSummary) -> str:
    return f"{candidate.episodes} run, {candidate.failed} failed, {candidate.unavailable} unavailable"


def troubles_heading(candidate_label: str) -> str:
    return f"What may have lowered the search score of {candidate_label}"


def trouble_example(trouble: TroubleReport) -> str:
    """Return the command that prints a trace with this trouble."""
    command = f"metaharness trace {trouble.candidate} {trouble.episode}"
    return f"{command} --trial {trouble.trial}" if trouble.trial else command


def hypothesis_outcomes(details: CandidateDetails) -> list[str]:
    """Say what came of a candidate's hypothesis: why it has no score, if so, and how it did against each parent."""
    lines = []
    if details.status != "evaluated":
        lines.append(f"{details.status}: {details.reason}" if details.reason else details.status)
    for outcome in details.outcome:
        lines.append(behaviour_summary(outcome, outcome.parent_label))
    return lines


def heldout_score(entry: HeldoutScore) -> str:
    """Describe a candidate's result in one look."""
    score = f"{score_name(entry.combine)} {show_score(entry.score)} in look {entry.look}"
    if not isinstance(entry, FinalistScore):
        return f"{score}, as the incumbent (the one to beat)"
    difference = f"{show_change(entry.delta)} (interval {interval(entry.low, entry.high)})"
    if entry.stopped:
        score = f"no score in look {entry.look}"
    return f"{score}, {difference} against {entry.incumbent_label}{_if_stopped(entry)}: {entry.ruling}"


def _if_stopped(test: HeldoutTest) -> str:
    return " on the episodes that it ran before it was stopped" if test.stopped else ""


def tree_branches(tree: Sequence[TreeCandidate]) -> Iterator[str]:
    """Yield the lines that are drawn before each candidate of a tree, such as "│  └─ "."""
    path: list[bool] = []  # for the candidate and each ancestor below the root, whether it is a last child
    for candidate in tree:
        if candidate.depth == 0:
            yield ""
            continue
        del path[candidate.depth - 1 :]
        path.append(candidate.is_last_child)
        trunk = "".join("   " if is_last else "│  " for is_last in path[-_MAX_TREE_DEPTH:-1])
        branch = "└─ " if candidate.is_last_child else "├─ "
        ellipsis = "… " if candidate.depth > _MAX_TREE_DEPTH else ""
        yield ellipsis + trunk + branch


# Two candidates.


def behaviour_summary(behaviour: BehaviourDiff, against: str) -> str:
    """Say in one sentence how the candidate b did against a, whose name is `against`."""
    if behaviour.runs == behaviour.of:
        runs = counted(behaviour.runs, "search run")
    else:
        runs = f"the {behaviour.runs:,} of {behaviour.of:,} search runs that both have"
    if behaviour.by_group:
        runs += ", with each group weighing the same"

    score = show_change(behaviour.score.delta)
    if not is_mean(behaviour.combine):
        score += f" in {behaviour.combine}"
    if behaviour.score.low is not None:
        score += f" (95% interval {interval(behaviour.score.low, behaviour.score.high)})"
    facts = [score, f"{len(behaviour.fixed)} fixed, {len(behaviour.broken)} broken"]
    if behaviour.tokens.delta:
        facts.append(f"{amount('tokens', behaviour.tokens.delta, signed=True)} tokens per episode")
    is_untested = behaviour.score.low is None and behaviour.runs < behaviour.of  # as when one side was raced out
    comparative = "Compared with" if is_untested else _COMPARATIVES[behaviour.finding]
    return f"{comparative} {against} on {runs}: {'; '.join(facts)}."


def heldout_match(match: HeldoutMatch) -> str:
    """Describe a look in which one of two candidates was tested against the other."""
    measure = "" if is_mean(match.combine) else f" ({match.combine})"
    return (
        f"On held-out, in look {match.look}{measure}, {match.candidate_label} differs from {match.incumbent_label} by "
        f"{show_change(match.delta)} (interval {interval(match.low, match.high)}){_if_stopped(match)}: {match.ruling}."
    )


def nothing_new(against: str) -> str:
    return f"No new packages, imports, commands, addresses or permissions, compared with {against}."


# The held-out report.


def look_method(look: LookReport) -> str:
    """Explain what a look is, and how its finalists were tested."""
    first = look.finalists[0]
    alpha = first.alpha * CHECKPOINTS if first.stopped else first.alpha
    finished = [finalist for finalist in look.finalists if not finalist.stopped]
    tests = " or ".join(dict.fromkeys(_TEST_NAMES[finalist.basis] for finalist in finished or look.finalists))
    confidence = 100 * (1 - 2 * alpha * len(look.finalists))
    observations = counted(look.episode_count, "episode")
    if finished and finished[0].n != look.episode_count:
        observations = counted(finished[0].n, "group")
    reuse = ", and an earlier look used the same episodes" if look.reuse else ""
    sentences = [
        f"This is look {look.look}{reuse}.",
        ABOUT_LOOKS,
        "A finalist is promoted only if it beats the incumbent, which is the seed or the last candidate promoted.",
        f"That takes p <= {alpha:.3g} in a one-sided {tests} on {observations}.",
    ]
    if len(look.finalists) == 1:
        sentences.append(f"The interval holds with {confidence:.6g}% confidence.")
    else:
        sentences.append(f"The intervals all hold at once with {confidence:.6g}% confidence.")
    if look.rule.margin:
        sentences.append(f"A cheaper finalist also passes if it is shown to lose less than {look.rule.margin:g}.")
    if sum(finalist.verdict == "promoted" for finalist in look.finalists) > 1:
        sentences.append("A runner-up passed too, but was not as good as the winner.")
    return " ".join(sentences)


def look_reasons(look: LookReport) -> list[str]:
    """Give the reason for each verdict of a look that has one."""
    return [_verdict_reason(look, finalist) for finalist in look.finalists if finalist.reason]


def _verdict_reason(look: LookReport, finalist: Finalist) -> str:
    reason = finalist.reason.removesuffix(".")
    if finalist.cause == "too_few_episodes":
        too_few = f"{look.episode_count:,} held-out episodes are too few to tell"
        return f"{finalist.label} is {finalist.verdict}: {too_few}. {reason[0].upper()}{reason[1:]}."
    return f"{finalist.label} is {finalist.verdict}: {reason}."


def study_setup(study: StudySummary) -> str:
    """Name a study's model and sandbox, and explain what a study is."""
    return f"Model: {study.model or 'none'}. Sandbox: {study.sandbox}. Study: {study.id}. {ABOUT_STUDIES}"


def report_scope(report: FullReport) -> str:
    return (
        f"This report covers {counted(report.study.candidates, 'candidate')} on "
        f"{counted(report.study.search_episodes, 'search episode')}, "
        f"and was written by metaharness {report.reproduce.version}."
    )


def audit_without_findings(report: FullReport) -> str:
    """Say what the audit covered, for a report that has no findings."""
    sentences = []
    if report.unaudited < len(report.candidates):
        sentences.append("The audit found no memorised episodes, and nothing suspect in the best candidates' runs.")
    if report.unaudited:
        sentences.append(f"Not audited yet: {counted(report.unaudited, 'candidate')}.")
    return " ".join(sentences)


def reproduction_script(report: FullReport) -> str:
    return "".join(f"{command:38} # {purpose}\n" for command, purpose in report.reproduce.commands)


# A check.


def check_headline(result: CheckResult) -> str:
    return f"{result.status.capitalize()}: {_CHECK_REASONS[result.verdict]}."


def check_findings(result: CheckResult) -> list[str]:
    """Say how the change did against the baseline, and which guards it broke."""
    decision = result.decision
    findings = []
    if decision.behaviour:
        findings.append(behaviour_summary(decision.behaviour, "the baseline"))
    for guard in decision.broken_guards:
        findings.append(f"Guard broken: {guard}.")
    return findings


def check_error_lines(result: CheckResult) -> list[str]:
    """Return the end of the error, where a traceback says the most."""
    lines = result.decision.error.splitlines()[-_MAX_ERROR_LINES:]
    return [line[:_MAX_ERROR_WIDTH] for line in lines]
