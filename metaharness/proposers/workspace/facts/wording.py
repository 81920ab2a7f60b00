"""The phrases for a candidate's outcome, which the brief, the ledger and facts.md share."""

from metaharness.core.amounts import show_change, show_score
from metaharness.core.text import show_names
from metaharness.proposers.workspace.facts.comparison import Comparison, Prediction
from metaharness.proposers.workspace.facts.shortfalls import Shortfalls


def describe_comparison(comparison: Comparison, episode_count: int) -> str:
    """Return a phrase such as "+0.040 ± 0.083, within noise: fixed 9, broke 5"."""
    compared = len(comparison.parent_scores)
    counts = f"fixed {len(comparison.fixed)}, broke {len(comparison.broken)}"
    if comparison.margin is None:
        return f"{counts} of only {compared} episodes compared"
    if compared < episode_count:
        counts += f" of {compared} episodes compared"
    if not comparison.fixed and not comparison.broken:
        return f"no change: {counts}"
    direction = "better" if comparison.is_better else "worse"
    judgement = "within noise" if comparison.is_noise else direction
    return f"{show_change(comparison.change)} ± {show_score(comparison.margin)}, {judgement}: {counts}"


def summarise_prediction(prediction: Prediction) -> str:
    """Return a phrase such as "3 of 5 predicted fixes came true", or "" if none could be checked."""
    if not prediction.checked_count:
        return ""
    return f"{len(prediction.fixed)} of {prediction.checked_count} predicted fixes came true"


def describe_prediction(prediction: Prediction) -> str:
    """Return the summary of a prediction, followed by whatever could not come true or be checked."""
    parts = [summarise_prediction(prediction)]
    if prediction.already_passed:
        parts.append(f"the parent already passed {len(prediction.already_passed)} of those")
    if prediction.not_compared:
        parts.append(f"{len(prediction.not_compared)} could not be checked, for want of a score")
    if prediction.unknown:
        parts.append(f"these name no search episode: {show_names(prediction.unknown)}")
    return "; ".join(filter(None, parts))


def describe_runs(shortfalls: Shortfalls) -> str:
    """Return a phrase such as "100 runs, of which 2 failed and 31 missed"."""
    counts = [f"{shortfalls.failed} failed"]
    if shortfalls.missed is not None:
        counts.append(f"{shortfalls.missed} missed")
    if shortfalls.unavailable:
        counts.append(f"{shortfalls.unavailable} had an outage")
    return f"{shortfalls.runs} runs, of which {' and '.join(counts)}"
