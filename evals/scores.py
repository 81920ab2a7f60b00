"""The rows of a comparison's tables, read from its projects. No held-out episode is unsealed for them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean, median, stdev
from typing import Any

from scipy.special import stdtrit

from metaharness import Project
from metaharness.archive.layout import FOLDER
from metaharness.archive.store import Archive
from metaharness.core.amounts import show_change, show_dollars, show_score
from metaharness.core.records import Scale

Row = dict[str, Any]
_Z = NormalDist().inv_cdf(0.975)


def wilson(score: float, units: float, scale: Scale) -> list[float] | None:
    """A 95% interval. Scores between the ends of the range vary less than binary ones, so for them it is cautious."""
    if scale.low is None or scale.span is None:
        return None
    share, slack = (score - scale.low) / scale.span, _Z**2 / units
    half = math.sqrt(slack * share * (1 - share) + slack**2 / 4)
    return [scale.low + scale.span * (share + slack / 2 + side * half) / (1 + slack) for side in (-1, 1)]


def effective_size(runs: Sequence[tuple[str, str]]) -> float:
    """How many independent episodes these runs are worth. Each is (dataset, unit), and datasets weigh the same."""
    sizes, weights = Counter(dataset for dataset, _ in runs), defaultdict[str, float](float)
    for dataset, unit in runs:
        weights[unit] += 1 / (len(sizes) * sizes[dataset])
    return 1 / sum(weight**2 for weight in weights.values())


def student(values: Sequence[float]) -> list[float] | None:
    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return [fmean(values) - half, fmean(values) + half]


def spent(project: Project) -> Row:
    rows = project.sql("SELECT input_tokens + output_tokens AS tokens, usd FROM spend")
    return {"tokens": int(rows["tokens"].sum()), "usd": None if rows["usd"].isna().any() else float(rows["usd"].sum())}


def total(*parts: tuple[int, Row]) -> Row:
    """A weighted sum of spends."""
    priced = all(part["usd"] is not None for _, part in parts)
    return {
        "tokens": sum(weight * part["tokens"] for weight, part in parts),
        "usd": sum(weight * part["usd"] for weight, part in parts) if priced else None,
    }


def _heldout_units(project: Project, candidate: str) -> float:
    archive = Archive(project.folder / FOLDER)
    runs = archive.results(archive.candidates[candidate], "heldout").values()
    return effective_size([(run.dataset, run.group_id) for run in runs])


def harness_row(project: Project, report: Row, candidate: str, scale: Scale) -> Row:
    """What is not measured yet is left out."""
    shown = project.show(candidate)
    setup = shown["setup"]["input_tokens"] + shown["setup"]["output_tokens"]
    row = {"candidate": shown["id"], "search": shown["score"], "tokens": shown["tokens"], "setup_tokens": setup}
    for look in report["looks"]:  # the latest first
        for entry in (look["incumbent"], *look["finalists"]):
            if entry["id"] == shown["id"] and entry["score"] is not None:
                interval = wilson(entry["score"], _heldout_units(project, shown["id"]), scale)
                row |= {"heldout": entry["score"], "interval": interval, "tokens": entry["tokens"]}
                gain = (
                    {"gain": entry["delta"], "gain_interval": [entry["low"], entry["high"]]} if "delta" in entry else {}
                )
                return row | gain | {"failed": entry["failed"] + entry["unavailable"]}
    return row


def over_seeds(evidence: str, searches: list[Row]) -> Row:
    """Means of the searches that are finished. The intervals are of their spread, on these episodes."""
    row: Row = {"name": f"{evidence}, mean of {len(searches)}"}
    for key in ("median", "search", "heldout", "gain", "tokens"):
        row[key] = fmean(search[key] for search in searches)
    return row | {
        "interval": student([search["heldout"] for search in searches]),
        "gain_interval": student([search["gain"] for search in searches]),
    }


def median_of(scores: Sequence[float]) -> float | None:
    return median(scores) if scores else None


def _ranged(key: str, interval: str, show: Callable[[float], str]) -> Callable[[Row], str]:
    def cell(row: Row) -> str:
        ends = f" ({' to '.join(map(show, row[interval]))})" if row.get(interval) else ""
        return show(row[key]) + ends if key in row else ""

    return cell


def _count(key: str) -> Callable[[Row], str]:
    return lambda row: "" if row.get(key) is None else f"{row[key]:,.0f}"


def show_spend(spend: Row) -> str:
    return f"{spend['tokens']:,} tokens, {show_dollars(spend['usd'])}"


_CELLS: dict[str, Callable[[Row], str]] = {
    "Baseline": lambda row: row["name"],
    "Evidence": lambda row: row["name"],
    "Proposals scored": lambda row: f"{row['scored']} of {row['proposals']}" if "proposals" in row else "",
    "Search": lambda row: show_score(row.get("search")),
    "Median on search": lambda row: show_score(row.get("median")),
    "Best on search": lambda row: show_score(row.get("search")),
    "Held-out": _ranged("heldout", "interval", show_score),
    "Gain": _ranged("gain", "gain_interval", show_change),
    "Failed": _count("failed"),
    "Tokens an episode": _count("tokens"),
    "Set-up tokens": _count("setup_tokens"),
    "Spend": lambda row: show_spend(row["spend"]) if "spend" in row else "",
}
BASELINE_COLUMNS = ("Baseline", "Search", "Held-out", "Gain", "Failed", "Tokens an episode", "Set-up tokens")
SEARCH_COLUMNS = (
    *("Evidence", "Proposals scored", "Median on search", "Best on search"),
    *("Held-out", "Gain", "Failed", "Tokens an episode", "Spend"),
)


def table(columns: Sequence[str], rows: list[Row]) -> str:
    grid = [list(columns), *([_CELLS[column](row) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in grid)
