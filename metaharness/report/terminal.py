"""Prints views for people."""

from collections.abc import Iterable

from metaharness import amounts
from metaharness.models.transcript import Transcript
from metaharness.records import Json, Trace, as_text
from metaharness.report.heldout import controls_grid, look_grid, look_method, look_reasons, spend_grid
from metaharness.report.printing import console, print_facts, print_table, say
from metaharness.report.views import Row, show_score
from metaharness.text import safe

_DIFF_COLOURS = {"+": 32, "-": 31, "@": 36}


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
    coloured = console().color_system is not None and not console().no_color
    for change in difference["files"]:  # not through rich, which would take minutes over a large file
        for line in safe(change["patch"]).removesuffix("\n").split("\n"):
            colour = _DIFF_COLOURS.get(line[:1]) if coloured else None
            print(f"\x1b[{colour}m{line}\x1b[0m" if colour else line)


def print_report(report: Row, *, brief: bool = False) -> None:
    say(report["summary"], "bold")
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
