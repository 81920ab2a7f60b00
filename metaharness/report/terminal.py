"""Prints views for people."""

import sys
from collections.abc import Iterable

from metaharness.core import amounts
from metaharness.core.amounts import show_change, show_score
from metaharness.core.records import Json, Trace, as_text
from metaharness.models.transcript import Transcript
from metaharness.report.heldout import controls_grid, datasets_grid, look_grid, look_method, look_reasons, spend_grid
from metaharness.report.lineage import as_tree
from metaharness.report.phrases import gist, measures, on_heldout, one_line, outcomes, standing
from metaharness.report.printing import console, print_facts, print_table, say
from metaharness.report.views import Row


def print_candidates(rows: list[Row]) -> None:
    if not rows:
        say("There are no candidates yet. Run `metaharness search`.")
        return
    metrics = list(dict.fromkeys(name for row in rows for name in row["metrics"]))[:6]
    datasets = sorted({name for row in rows for name in row.get("datasets", ())})
    priced = any(row["usd"] for row in rows)
    cells = []
    for row in rows:
        scored = row["score"] is not None
        cells.append(
            [row["id"], row["name"], standing(row), show_score(row["score"])]
            + [show_score(row["datasets"].get(name)) if scored else "" for name in datasets]
            + [f"{row['tokens']:,.0f}" if scored else ""]
            + [amounts.show_dollars(row["usd"]) if scored else ""] * priced
            + [f"{row['metrics'][name]:.4g}" if scored and name in row["metrics"] else "" for name in metrics]
            + [" ".join(row["parents"]), one_line(gist(row["reason"]) or row["hypothesis"], 110)]
        )
    print_table(
        ["id", "name", "status", "score", *datasets, "tokens", *["usd"] * priced, *metrics, "parents", "note"], cells
    )


def print_tree(rows: list[Row]) -> None:
    if not rows:
        print_candidates(rows)
    plain = {} if sys.stdout.encoding.lower().startswith("utf") else str.maketrans("│├└─…", "|+`-:")
    tree = [(f"{stem.translate(plain)}{row['id']} {row['name']}", row) for stem, row in as_tree(rows)]
    width = max((len(name) for name, _ in tree), default=0)
    for name, row in tree:
        change = show_change(row["change"])
        line = f"{name:{width}}  {standing(row):9}  {show_score(row['score']):>6}  {change:>6}  "
        line += f"(also from {' '.join(row['parents'][1:])}) " * (len(row["parents"]) > 1)
        room = min(110, console().width - len(line))
        note = one_line(row["hypothesis"] or gist(row["reason"]), room) if room > 12 else ""
        say((line + note).rstrip(), "bold" * row["promoted"], verbatim=True)


def print_details(row: Row, *, episodes: bool) -> None:
    say(f"{row['id']} {row['name']}" + " (promoted)" * row["promoted"], "bold")
    setup = row["setup"]["input_tokens"] + row["setup"]["output_tokens"]
    facts = [
        ("hypothesis", row["hypothesis"]),
        ("outcome", "\n".join(outcomes(row))),
        *(("held-out", on_heldout(entry)) for entry in row["heldout"]),
        ("search", measures(row)),
        ("datasets", ", ".join(f"{name} {show_score(score)}" for name, score in row.get("datasets", {}).items())),
        ("episodes", f"{row['episodes']} run, {row['failed']} failed, {row['unavailable']} unavailable"),
        ("metrics", ", ".join(f"{name} {value:.4g}" for name, value in row["metrics"].items())),
        ("set-up", f"{setup:,} tokens, {amounts.show_dollars(row['setup']['usd'])}" if setup else ""),
        ("findings", "\n".join(f"{finding['kind']}: {finding['detail']}" for finding in row["findings"])),
        ("reason", row["reason"] if row["status"] == "evaluated" else ""),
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


def print_report(report: Row, *, brief: bool = False) -> None:
    say(report["verdict"], "bold") if not brief else None
    say(report["summary"], "bold" * brief)
    for look in report["looks"][: 1 if brief else None]:
        say()
        headings, rows = look_grid(look)
        if console().width < 100:  # the other columns say what these two do
            headings, *rows = (
                [c for c, heading in zip(row, headings, strict=True) if heading not in ("p", "drop")]
                for row in (headings, *rows)
            )
        print_table(headings, rows)
        say("\n" + "\n".join([*look_reasons(look), look_method(look)]))
        if "datasets" in look["incumbent"]:
            say("\nBy dataset:", "bold")
            print_table(*datasets_grid(look))
    if transfer := [control for control in report["controls"] if control["kind"] == "dataset" and brief]:
        say("\nOn other datasets:", "bold")
        print_controls({"controls": transfer})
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
