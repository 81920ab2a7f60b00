"""Reads the figures of a comparison from its projects, and lays them out as Markdown tables.

No held-out episode is unsealed for them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean, stdev
from typing import Any, TypedDict

from scipy.special import stdtrit

from metaharness import Project
from metaharness.archive.layout import FOLDER
from metaharness.archive.store import Archive
from metaharness.core.amounts import show_change, show_dollars, show_score
from metaharness.core.records import Scale
from metaharness.report.types import Finalist, HeldoutReport, LookEntry

Row = dict[str, Any]
"""A row of a table, as it is stored in comparison.json. A figure that has not been measured has no key."""

BASELINE_COLUMNS = ("Baseline", "Search", "Held-out", "Gain", "Failed", "Tokens an episode", "Set-up tokens")
SEARCH_COLUMNS = (
    "Evidence",
    "Proposals scored",
    "Median on search",
    "Best on search",
    "Held-out",
    "Gain",
    "Failed",
    "Tokens an episode",
    "Spend",
)

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
_Z = NormalDist().inv_cdf(_UPPER_QUANTILE)


# Intervals


def wilson(score: float, sample_size: float, scale: Scale) -> list[float] | None:
    """Return the 95% Wilson interval of a mean score, or None if scores have no fixed range.

    Scores between the ends of the range vary less than binary ones, so for those the interval is conservative.
    """
    if scale.low is None or scale.span is None:
        return None
    share = (score - scale.low) / scale.span
    correction = _Z**2 / sample_size
    centre = share + correction / 2
    half_width = math.sqrt(correction * share * (1 - share) + correction**2 / 4)
    return [scale.low + scale.span * end / (1 + correction) for end in (centre - half_width, centre + half_width)]


def effective_size(runs: Sequence[tuple[str, str]]) -> float:
    """Return how many independent episodes these runs are worth (Kish's effective sample size).

    Each run is given as its dataset and its group. The runs of one group count as one observation, and all datasets
    have the same weight.
    """
    dataset_sizes = Counter(dataset for dataset, _ in runs)
    group_weights: dict[str, float] = defaultdict(float)
    for dataset, group in runs:
        group_weights[group] += 1 / (len(dataset_sizes) * dataset_sizes[dataset])
    return 1 / sum(weight**2 for weight in group_weights.values())


def t_interval(values: Sequence[float]) -> list[float] | None:
    """Return Student's 95% interval of the mean, or None if there are fewer than two values."""
    if len(values) < 2:
        return None
    quantile = float(stdtrit(len(values) - 1, _UPPER_QUANTILE))
    half_width = quantile * stdev(values) / math.sqrt(len(values))
    mean = fmean(values)
    return [mean - half_width, mean + half_width]


# Spend


class Spend(TypedDict):
    tokens: int
    usd: float | None  # None if a model has no known price


def total_spend(project: Project) -> Spend:
    """Return everything that the project's archive records as spent."""
    rows = project.sql("SELECT input_tokens + output_tokens AS tokens, usd FROM spend")
    is_priced = rows["usd"].notna().all()
    return Spend(tokens=int(rows["tokens"].sum()), usd=float(rows["usd"].sum()) if is_priced else None)


def add_spends(*spends: Spend) -> Spend:
    dollars = [spend["usd"] for spend in spends if spend["usd"] is not None]
    is_priced = len(dollars) == len(spends)
    return Spend(tokens=sum(spend["tokens"] for spend in spends), usd=sum(dollars) if is_priced else None)


def subtract_spend(whole: Spend, part: Spend) -> Spend:
    usd = None if whole["usd"] is None or part["usd"] is None else whole["usd"] - part["usd"]
    return Spend(tokens=whole["tokens"] - part["tokens"], usd=usd)


def show_spend(spend: Spend) -> str:
    return f"{spend['tokens']:,} tokens, {show_dollars(spend['usd'])}"


# Rows


def candidate_row(project: Project, report: HeldoutReport, candidate_id: str, scale: Scale) -> Row:
    """Return a candidate's figures on the search episodes and, if it has run on them, on the held-out episodes."""
    details = project.describe(candidate_id)
    row: Row = {
        "candidate": details.id,
        "search": details.score,
        "tokens": details.tokens,
        "setup_tokens": details.setup.tokens,
    }
    entry = _latest_heldout_entry(report, candidate_id)
    if entry is None or entry.score is None:
        return row

    row["heldout"] = entry.score
    row["interval"] = wilson(entry.score, _heldout_sample_size(project, candidate_id), scale)
    row["tokens"] = entry.tokens
    if isinstance(entry, Finalist):
        row["gain"] = entry.delta
        row["gain_interval"] = [entry.low, entry.high]
    row["failed"] = entry.failed + entry.unavailable
    return row


def mean_row(evidence: str, searches: list[Row]) -> Row:
    """Return the means of these finished searches. The intervals show how searches vary on the same episodes."""
    row: Row = {"name": f"{evidence}, mean of {len(searches)}"}
    for key in ("median", "search", "heldout", "gain", "tokens"):
        row[key] = fmean(search[key] for search in searches)
    row["interval"] = t_interval([search["heldout"] for search in searches])
    row["gain_interval"] = t_interval([search["gain"] for search in searches])
    return row


def _latest_heldout_entry(report: HeldoutReport, candidate_id: str) -> LookEntry | None:
    for look in report.looks:  # The latest is first.
        for entry in look.entries:
            if entry.id == candidate_id and entry.score is not None:
                return entry
    return None


def _heldout_sample_size(project: Project, candidate_id: str) -> float:
    archive = Archive(project.folder / FOLDER)
    results = archive.results(archive.candidates[candidate_id], "heldout").values()
    return effective_size([(result.dataset, result.group_id) for result in results])


# Tables


def _show_with_interval(value: float | None, interval: list[float] | None, show: Callable[[float], str]) -> str:
    if value is None:
        return ""
    if interval is None:
        return show(value)
    low, high = interval
    return f"{show(value)} ({show(low)} to {show(high)})"


def _show_count(count: float | None) -> str:
    return "" if count is None else f"{count:,.0f}"


_CELL_OF_COLUMN: dict[str, Callable[[Row], str]] = {
    "Baseline": lambda row: row["name"],
    "Evidence": lambda row: row["name"],
    "Proposals scored": lambda row: f"{row['scored']} of {row['proposals']}" if "proposals" in row else "",
    "Search": lambda row: show_score(row.get("search")),
    "Median on search": lambda row: show_score(row.get("median")),
    "Best on search": lambda row: show_score(row.get("search")),
    "Held-out": lambda row: _show_with_interval(row.get("heldout"), row.get("interval"), show_score),
    "Gain": lambda row: _show_with_interval(row.get("gain"), row.get("gain_interval"), show_change),
    "Failed": lambda row: _show_count(row.get("failed")),
    "Tokens an episode": lambda row: _show_count(row.get("tokens")),
    "Set-up tokens": lambda row: _show_count(row.get("setup_tokens")),
    "Spend": lambda row: show_spend(row["spend"]) if "spend" in row else "",
}


def table(columns: Sequence[str], rows: list[Row]) -> str:
    """Return a Markdown table whose columns line up in plain text too."""
    body = [[_CELL_OF_COLUMN[column](row) for column in columns] for row in rows]
    widths = [max(len(cell) for cell in cells) for cells in zip(columns, *body, strict=True)]
    rule = ["-" * width for width in widths]
    lines = []
    for cells in [columns, rule, *body]:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)
