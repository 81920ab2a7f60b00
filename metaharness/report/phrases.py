"""Differences between candidates in words and cells, the same in a terminal and on a page."""

from metaharness.core import amounts
from metaharness.core.amounts import show_change, show_score
from metaharness.report.views import Grid, Row

SELECTED = "Search scores flatter a candidate that was picked for them; only held-out is free of that."


def gist(reason: str) -> str:
    """The last line of a traceback says the most."""
    return reason.rpartition("\n")[2]


def one_line(text: str, width: int) -> str:
    text = " ".join(text[: width * 20].split())
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _amount(measure: str, value: float, *, signed: bool = False) -> str:
    size = abs(value)
    if measure == "score":
        return show_score(value, signed=signed)
    digits = 2 if measure == "seconds" else int(size < 10 and size != int(size))
    text = amounts.show_dollars(size) if measure == "usd" else f"{size:,.{digits}f}"
    return ("-" if value < 0 else "+" * signed) + text


def _interval(measure: str, found: Row) -> str:
    ends = (_amount(measure, found[end], signed=True) for end in ("low", "high"))
    return "" if found["low"] is None else " to ".join(ends)


def measures_grid(behaviour: Row, a: str, b: str) -> Grid:
    rows = [
        [
            measure,
            *(_amount(measure, found[side]) for side in "ab"),
            _amount(measure, found["delta"], signed=True),
            _interval(measure, found),
        ]
        for measure in ("score", "tokens", "usd", "seconds")
        if (found := behaviour[measure]) and (measure == "score" or found["a"] or found["b"])
    ]
    return ["per group" if behaviour["by_group"] else "per episode", a, b, "difference", "95% interval"], rows


def finding(behaviour: Row) -> str:
    score, sign = behaviour["score"], 1 if behaviour["direction"] == "max" else -1
    if not behaviour["fixed"] and not behaviour["broken"]:
        return "the same"
    low, high = sorted(sign * (score[end] or 0) for end in ("low", "high"))
    return "better" if low > 0 else "worse" if high < 0 else "not shown to differ"


def extent(behaviour: Row) -> str:
    runs, whole = behaviour["runs"], behaviour["of"]
    text = counted(runs, "search run") if runs == whole else f"the {runs:,} of {whole:,} search runs that both have"
    return text + ", with each group weighing the same" * bool(behaviour["by_group"])


def outcome(behaviour: Row, against: str) -> str:
    score, tokens, word = behaviour["score"], behaviour["tokens"], finding(behaviour)
    joint = {"the same": "as", "not shown to differ": "from"}.get(word, "than")
    interval = f" (95% interval {text})" if (text := _interval("score", score)) else ""
    cost = f"; {_amount('tokens', tokens['delta'], signed=True)} tokens per episode" if tokens["delta"] else ""
    return (
        f"{word.capitalize()} {joint} {against} on {extent(behaviour)}: {show_change(score['delta'])}{interval}; "
        f"{len(behaviour['fixed'])} fixed, {len(behaviour['broken'])} broken{cost}."
    )


def moved_grid(moved: list[Row], a: str, b: str) -> Grid:
    rows = [
        [
            row["episode"] + f" --trial {row['trial']}" * bool(row["trial"]),
            one_line(row["input"], 60),
            *(f"{one_line(row[f'answer_{side}'], 30)} ({row[f'score_{side}']:.3g})" for side in "ab"),
        ]
        for row in moved
    ]
    return ["episode", "input", a, b], rows


def _change(entry: Row) -> str:
    return f"{show_change(entry['delta'])} ({_interval('score', entry)})"


def on_heldout(entry: Row) -> str:
    text = f"look {entry['look']}: score {show_score(entry['score'])}"
    if "verdict" not in entry:
        return f"{text}, as the incumbent"
    return f"{text}, {_change(entry)} on {entry['incumbent']}: {entry['ruling']}"


def between(entry: Row) -> str:
    text = "On held-out, look {look}: {candidate} differs from {incumbent} by {0}: {ruling}."
    return text.format(_change(entry), **entry)


def measures(row: Row) -> str:
    if row["score"] is None:
        return str(row["status"])
    cost = f", {amounts.show_dollars(row['usd'])}" if row["usd"] != 0 else ""
    return f"score {show_score(row['score'])}; per episode {row['tokens']:,.0f} tokens{cost}, {row['seconds']:.2f}s"


def standing(row: Row) -> str:
    return "promoted" if row["promoted"] else "frontier" if row.get("frontier") else str(row["status"])


def outcomes(row: Row) -> list[str]:
    """What came of a candidate's hypothesis."""
    found = [outcome(entry, entry["parent"]) for entry in row["outcome"]]
    return found if row["status"] == "evaluated" else [f"{row['status']}: {row['reason']}".removesuffix(": "), *found]
