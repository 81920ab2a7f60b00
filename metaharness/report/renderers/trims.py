"""The sentences and the table that describe a trim, in every medium."""

from metaharness.core.amounts import show_change, show_dollars, show_score
from metaharness.core.records import ChangeEffect
from metaharness.core.records.scale import score_name
from metaharness.report.renderers.console import print_table, say
from metaharness.report.renderers.tables import Table
from metaharness.report.renderers.text import counted, one_line
from metaharness.report.trim_types import TrimmedHarness, TrimReport

_SUMMARY_WIDTH = 70
_MAX_METRIC_COLUMNS = 4


def heading(trim: TrimReport) -> str:
    return f"The changes of {trim.original.label}, measured on search"


def outcome(trim: TrimReport) -> str:
    """Say what was kept, and how the result compares with the original and the seed."""
    changes = counted(trim.changes, "change")
    compared = [trim.original, trim.seed]
    if trim.outcome == "trimmed" and trim.result:
        finding = f"{trim.result.label} keeps {len(trim.kept)} of the {changes}."
        compared.insert(0, trim.result)
    elif trim.outcome == "all_kept":
        finding = "Nothing can be taken away: every change earns its place, so no candidate was made."
    else:
        finding = f"No change earns its place: {trim.seed.name} does as well with none of the {changes}."
        finding += " No candidate was made."
    scores = "; ".join(_score_and_tokens(harness) for harness in compared if harness.score is not None)
    return f"{finding} Search {score_name(trim.combine)} and tokens per episode: {scores}."


def method(trim: TrimReport) -> str:
    """Say how to read the table."""
    study = "" if trim.is_current else " of an earlier study"
    has_required = any(change.effect is None for change in trim.kept)
    required = " Without a required change, the others do not load or run." if has_required else ""
    return (
        f"Each row is what the change adds to the others, as a mean over {counted(trim.episodes, 'search episode')}"
        f"{study}.{required} The changes were chosen on those episodes, so only a held-out test can prove the gain."
    )


def table(trim: TrimReport) -> Table:
    """Return a row for each change that was kept. There are columns for dollars and metrics if any of them moved."""
    effects = [change.effect for change in trim.kept if change.effect]
    is_priced = any(effect.usd for effect in effects)
    moved = {name for effect in effects for name, value in effect.metrics.items() if value}
    metrics = sorted(moved)[:_MAX_METRIC_COLUMNS]
    costs = ["tokens", "usd"] if is_priced else ["tokens"]
    headings = [score_name(trim.combine), "fixed", "broken", *costs, "seconds", *metrics]

    def cells(effect: ChangeEffect | None) -> list[str]:
        if effect is None:
            return ["required", *("" for _ in headings[1:])]
        row = [show_change(effect.score), str(effect.fixed), str(effect.broken), f"{effect.tokens:+z,.0f}"]
        if is_priced:
            row.append(("-" if (effect.usd or 0) < 0 else "+") + show_dollars(abs(effect.usd or 0)))
        row.append(f"{effect.seconds:+z.1f}")
        return row + [f"{effect.metrics[name]:+.4g}" if name in effect.metrics else "" for name in metrics]

    rows = [
        [change.paths[0] if change.paths else "", one_line(change.summary, _SUMMARY_WIDTH), *cells(change.effect)]
        for change in trim.kept
    ]
    return Table(["file", "change", *headings], rows)


def print_trim(trim: TrimReport) -> None:
    say(f"{heading(trim)}:", "bold")
    say(outcome(trim))
    if trim.kept:
        say()
        print_table(*table(trim))
        say()
        say(method(trim))


def _score_and_tokens(harness: TrimmedHarness) -> str:
    return f"{show_score(harness.score)} and {harness.tokens:,.0f} for {harness.name}"
