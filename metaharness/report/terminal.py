"""Prints views for people. Text from a harness, a model or a data file is never markup or an escape code."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from metaharness import amounts
from metaharness.models.transcript import Transcript
from metaharness.records import Json, Trace, as_text
from metaharness.report.heldout import controls_grid, look_grid, look_method, look_reasons, spend_grid
from metaharness.report.views import Row, show_score
from metaharness.text import safe as safe

_FOLDED_WIDTH = 18
_DIFF_COLOURS = {"+": 32, "-": 31, "@": 36}
_NUMBER = re.compile(r"[-+$]?[\d,.]+(e[-+]?\d+)?|")


def silence(stream: TextIO) -> None:
    """Point a stream that cannot be written at nothing, so that Python's own last flush does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _console() -> Console:
    """A pipe has no width, so nothing that goes into one is wrapped."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else 100_000)


def say(text: str = "", style: str = "", *, verbatim: bool = False) -> None:
    """Prose is wrapped between words; `verbatim` text is left as it is."""
    _console().print(Text(safe(text), style), soft_wrap=verbatim or not sys.stdout.isatty())


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """No cell is ever cropped. Long text is folded, and a table that still does not fit is shown row by row."""
    console, table = _console(), Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    needed = -2
    for index, heading in enumerate(headings):
        cells = [safe(row[index]) for row in rows]
        numeric = any(cells) and all(map(_NUMBER.fullmatch, cells))
        width = max(map(cell_len, [safe(heading), *cells]))
        needed += min(width, _FOLDED_WIDTH) + 2
        justify: JustifyMethod = "right" if numeric else "left"
        table.add_column(Text(safe(heading)), justify=justify, overflow="fold", no_wrap=width <= _FOLDED_WIDTH)
    if needed > console.width:
        for row in rows:
            print_facts(zip(headings, row, strict=True))
            say()
        return
    for row in rows:
        table.add_row(*(Text(safe(cell)) for cell in row))
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    shown = [(name, value) for name, value in facts if value]
    width = max((len(name) for name, _ in shown), default=0) + 2
    for name, value in shown:
        say(name.ljust(width) + value.replace("\n", "\n" + " " * width))


def gist(reason: str) -> str:
    """The last line of a traceback says the most."""
    return reason.rpartition("\n")[2]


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
            + [" ".join(row["parents"]), one_line(gist(row["reason"]) or row["hypothesis"], 110)]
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
        ("findings", "\n".join(f"{finding['kind']}: {finding['detail']}" for finding in row["findings"])),
        ("reason", row["reason"]),
        ("hypothesis", row["hypothesis"]),
        ("origin", row["origin"] + (f", iteration {row['iteration']}" if row["iteration"] else "")),
        ("parents", " ".join(row["parents"])),
        ("commit", row["commit_sha"]),
        ("files", ", ".join(list(row["files"])[:40]) + ", ..." * (len(row["files"]) > 40)),
    ]
    print_facts(facts)
    results = row["results"]
    if not episodes:
        sign = 1 if row["direction"] == "max" else -1
        top = max((sign * result["score"] for result in results if result["score"] is not None), default=0)
        poor = [r for r in results if r["status"] != "ok" or sign * r["score"] < top or (top == 0 and sign > 0)]
        results = sorted(poor, key=lambda result: sign * (result["score"] or 0))[:5]
    if results:
        say("" if episodes else "\nThe worst scores (--episodes shows all; `metaharness trace` shows one):")
        print_table(["split", "episode", "trial", "status", "score", "answer"], [_result(result) for result in results])


def _heldout(entry: Row) -> str:
    text = f"look {entry['look']}: score {show_score(entry['score'])}"
    if "verdict" not in entry:
        return f"{text}, as the incumbent"
    return text + ", {delta:+.3f} ({low:+.3f} to {high:+.3f}) on {incumbent}: {verdict}".format(**entry)


def _result(result: Row) -> list[str]:
    said = gist(result["error"]) or as_text(result["answer"])
    return [
        *(str(result[key]) for key in ("split", "episode", "trial", "status")),
        show_score(result["score"]),
        one_line(said, 80),
    ]


def _event_lines(event: dict[str, Json]) -> Iterable[tuple[str, Json]]:
    if event["kind"] == "answer" and "artifacts" in event:
        files = [(f"file {name}", "[deleted]" if text is None else text) for name, text in event["artifacts"].items()]
        return [("answer", event["answer"]), *files]
    if event["kind"] != "model" or "reply" not in event:
        return [(name, value) for name, value in event.items() if name not in ("kind", "seq")]
    request, reply = event["request"], event["reply"]
    lines = [("system", request["system"])] if "system" in request else []
    lines += [("earlier", f"{request['after_messages']} messages, as above")] if "after_messages" in request else []
    for message in (*request["messages"], {**reply, "role": "reply", "content": reply["text"]}):
        lines.append((message["role"], message.get("content", "")))
        lines += [
            ("tool call", f"{call['name']} {as_text(call['arguments'])}") for call in message.get("tool_calls", [])
        ]
    usage = event["usage"] or {}
    tokens = f"{usage.get('input_tokens', '?')} tokens in, {usage.get('output_tokens', '?')} out"
    return [*lines, ("usage", f"{tokens}, {event['seconds']}s, ended by {reply['stop_reason']}")]


def print_trace(trace: Trace) -> None:
    transcript = Transcript()
    for event in trace:
        if event["kind"] == "model" and "reply" in event:
            event = transcript.condensed(event)
        say(event["kind"], "bold red" if event["kind"] == "error" else "bold")
        for name, value in _event_lines(event):
            label = "" if name == event["kind"] else f"{name}: "
            say(f"  {label}" + as_text(value).replace("\n", "\n    "))


def print_review(review: dict[str, list[str]], against: str) -> None:
    if not any(review.values()):
        say(f"It needs, imports and runs nothing that {against} did not.")
        return
    say(f"New beside {against}:", "yellow")
    print_facts((f"  {aspect}", ", ".join(found)) for aspect, found in review.items())


def print_controls(report: Row) -> None:
    if report["controls"]:
        print_table(*controls_grid(report))
    for control in report["controls"]:
        say(control["note"]) if control["note"] else None


def print_difference(difference: Row) -> None:
    for side in ("a", "b"):
        say(f"{side}: {difference[side]['id']} {difference[side]['name']}: {_measures(difference[side])}", "bold")
    print_review(difference["review"], difference["a"]["name"])
    say("" if difference["files"] else "The files are the same.")
    console = _console()
    coloured = console.color_system is not None and not console.no_color
    for change in difference["files"]:  # not through rich, which would take minutes over a large file
        for line in safe(change["patch"]).removesuffix("\n").split("\n"):
            colour = _DIFF_COLOURS.get(line[:1]) if coloured else None
            print(f"\x1b[{colour}m{line}\x1b[0m" if colour else line)


def print_report(report: Row, *, brief: bool = False) -> None:
    say(report["summary"], "bold")
    for look in report["looks"][: 1 if brief else None]:
        say()
        headings, rows = look_grid(look)
        if _console().width < 100:  # the other columns say what these two do
            headings, *rows = (
                [c for c, heading in zip(row, headings, strict=True) if heading not in ("p", "drop")]
                for row in (headings, *rows)
            )
        print_table(headings, rows)
        say("\n" + "\n".join([*look_reasons(look), look_method(look)]))
    if report["controls"] and not brief:
        say("\nControls:", "bold")
        print_controls(report)
        say()
    study = report["study"]
    say(f"Model: {study['model'] or 'none'}. Sandbox: {study['sandbox']}.")
    for caveat in report["caveats"]:
        say(f"Note: {caveat}", "yellow")
    if report["spend"] and not brief:
        say()
        print_table(*spend_grid(report))
