"""Prints views for people. Text from a harness, a model or a data file is never markup or an escape code."""

import re
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from metaharness import amounts
from metaharness.records import Json, Trace, as_text
from metaharness.report.heldout import look_grid, look_method, show_score, spend_grid
from metaharness.report.views import Row

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"[-+$]?[\d,.]+(e[-+]?\d+)?|")


def safe(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def _console() -> Console:
    """A pipe has no width, so nothing that goes into one is wrapped."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else 100_000)


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(safe(text), style), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        cells = [row[index] for row in rows]
        numeric = any(cells) and all(map(_NUMBER.fullmatch, cells))
        short = max(map(len, cells), default=0) <= 20
        table.add_column(
            Text(safe(heading)),
            justify="right" if numeric else "left",
            overflow="fold",
            no_wrap=short and len(headings) < 10,
        )
    for row in rows:
        table.add_row(*(Text(safe(cell)) for cell in row))
    console = _console()
    if console.is_terminal:
        console.print(table)
    else:
        with console.capture() as captured:
            console.print(table)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def one_line(text: str, width: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 3] + "..."


def print_candidates(rows: list[Row]) -> None:
    if not rows:
        say("There are no candidates yet. Run `metaharness search`.")
        return
    metrics = list(dict.fromkeys(name for row in rows for name in row["metrics"]))[:6]
    priced = any(row["usd"] for row in rows)
    cells = []
    for row in rows:
        scored = row["score"] is not None
        status = "promoted" if row["promoted"] else "frontier" if row["frontier"] else row["status"]
        cells.append(
            [row["id"], row["name"], status, show_score(row["score"]), f"{row['tokens']:,.0f}" if scored else ""]
            + [amounts.show_dollars(row["usd"]) if scored else ""] * priced
            + [f"{row['metrics'][name]:.4g}" if scored and name in row["metrics"] else "" for name in metrics]
            + [" ".join(row["parents"]), one_line(row["reason"] or row["hypothesis"], 110)]
        )
    print_table(["id", "name", "status", "score", "tokens", *["usd"] * priced, *metrics, "parents", "note"], cells)


def _measures(row: Row) -> str:
    if row["score"] is None:
        return str(row["status"])
    cost = f", {amounts.show_dollars(row['usd'])}" if row["usd"] != 0 else ""
    return f"score {row['score']:.3f}; per episode {row['tokens']:,.0f} tokens{cost}, {row['seconds']:.2f}s"


def print_details(row: Row, *, episodes: bool) -> None:
    say(f"{row['id']} {row['name']}" + " (promoted)" * row["promoted"], "bold")
    setup = row["setup"]["input_tokens"] + row["setup"]["output_tokens"]
    facts = [
        ("search", _measures(row)),
        ("episodes", f"{row['episodes']} run, {row['failed']} failed, {row['unavailable']} unavailable"),
        ("metrics", ", ".join(f"{name} {value:.4g}" for name, value in row["metrics"].items())),
        ("set-up", f"{setup:,} tokens, {amounts.show_dollars(row['setup']['usd'])}" if setup else ""),
        *(("held-out", _heldout(entry)) for entry in row["heldout"]),
        ("reason", row["reason"]),
        ("hypothesis", row["hypothesis"]),
        ("origin", row["origin"] + (f", iteration {row['iteration']}" if row["iteration"] else "")),
        ("parents", " ".join(row["parents"])),
        ("commit", row["commit_sha"]),
        ("files", ", ".join(row["files"])),
    ]
    for name, value in facts:
        if value:
            say(f"{name:<11} " + value.replace("\n", "\n" + " " * 12))
    results = row["results"] if episodes else sorted(row["results"], key=lambda r: r["score"] or 0)[:5]
    if results:
        say("" if episodes else "\nThe lowest scores (--episodes shows all; `metaharness trace` shows one):")
        print_table(["split", "episode", "trial", "status", "score", "answer"], [_result(result) for result in results])


def _heldout(entry: Row) -> str:
    text = f"look {entry['look']}: score {show_score(entry['score'])}"
    if "verdict" not in entry:
        return f"{text}, as the incumbent"
    return text + ", {delta:+.3f} ({low:+.3f} to {high:+.3f}) on {incumbent}: {verdict}".format(**entry)


def _result(result: Row) -> list[str]:
    said = result["error"].splitlines()[-1] if result["error"] else as_text(result["answer"])
    return [
        *(str(result[key]) for key in ("split", "episode", "trial", "status")),
        show_score(result["score"]),
        one_line(said, 80),
    ]


def _event_lines(event: dict[str, Json]) -> Iterable[tuple[str, Json]]:
    if event["kind"] != "model" or "reply" not in event:
        return [(name, value) for name, value in event.items() if name not in ("kind", "seq")]
    request, reply = event["request"], event["reply"]
    lines = [("system", request["system"])] if "system" in request else []
    for message in (*request["messages"], {**reply, "role": "reply", "content": reply["text"]}):
        lines.append((message["role"], message.get("content", "")))
        lines += [
            ("tool call", f"{call['name']} {as_text(call['arguments'])}") for call in message.get("tool_calls", [])
        ]
    usage = event["usage"] or {}
    tokens = f"{usage.get('input_tokens', '?')} tokens in, {usage.get('output_tokens', '?')} out"
    return [*lines, ("usage", f"{tokens}, {event['seconds']}s, ended by {reply['stop_reason']}")]


def print_trace(trace: Trace) -> None:
    for event in trace:
        say(event["kind"], "bold red" if event["kind"] == "error" else "bold")
        for name, value in _event_lines(event):
            label = "" if name == event["kind"] else f"{name}: "
            say(f"  {label}" + as_text(value).replace("\n", "\n    "))


def print_difference(difference: Row) -> None:
    for side in ("a", "b"):
        say(f"{side}: {difference[side]['id']} {difference[side]['name']}: {_measures(difference[side])}", "bold")
    say("" if difference["files"] else "The files are the same.")
    for change in difference["files"]:
        for line in change["patch"].removesuffix("\n").split("\n"):
            say(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], ""))


def print_report(report: Row, *, brief: bool = False) -> None:
    say(report["summary"], "bold")
    for look in report["looks"][: 1 if brief else None]:
        say()
        print_table(*look_grid(look))
        say(f"\n{look_method(look)}")
    study = report["study"]
    say(f"Model: {study['model'] or 'none'}. Sandbox: {study['sandbox']}.")
    for caveat in report["caveats"]:
        say(f"Note: {caveat}", "yellow")
    if report["spend"] and not brief:
        say()
        print_table(*spend_grid(report))
