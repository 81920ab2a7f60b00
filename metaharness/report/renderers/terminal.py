"""Prints each kind of report on a terminal."""

import sys
from collections.abc import Sequence
from itertools import groupby

from metaharness.archive.attachments import files_of
from metaharness.core.amounts import show_change, show_dollars, show_score
from metaharness.core.records import Json, Trace, as_text
from metaharness.core.records.scale import is_mean
from metaharness.core.text import escape_controls
from metaharness.evaluation.services.events import shown_body, summary
from metaharness.report.renderers import tables, wording
from metaharness.report.renderers.console import console, print_facts, print_patch, print_table, say
from metaharness.report.renderers.conversation import (
    Turn,
    answering_model,
    as_plain_text,
    first_difference,
    is_model_reply,
    turns,
)
from metaharness.report.renderers.repeats import RepeatFilter
from metaharness.report.renderers.text import end_on_one_line, last_line, one_line
from metaharness.report.renderers.trims import print_trim
from metaharness.report.types import (
    SELECTION_WARNING,
    BehaviourDiff,
    CandidateDetails,
    CandidateDiff,
    CheckResult,
    ControlReport,
    EpisodeResult,
    FileChange,
    HeldoutReport,
    ListedCandidate,
    LookReport,
    Review,
    SearchComparison,
    TraceAlignment,
    TreeCandidate,
    TroubleReport,
)

_NO_CANDIDATES = "There are no candidates yet. Run `metaharness search`."
_MAX_FILES = 40  # that `show` names
_MAX_GRADING_CHARACTERS = 300  # of a target or of a grader's feedback, in `show`
_MAX_CHANGED_EPISODES = 10  # in each table of `diff`
_NARROW_TERMINAL = 100  # columns
_ASCII_BRANCHES = str.maketrans("│├└─…", "|+`-:")
_CHECK_COLOURS = {"passed": "green", "failed": "red", "undecided": "yellow"}


# `list`, `frontier` and `show`.


def print_candidates(candidates: Sequence[ListedCandidate]) -> None:
    if candidates:
        print_table(*tables.candidates(candidates))
    else:
        say(_NO_CANDIDATES)


def print_tree(tree: Sequence[TreeCandidate]) -> None:
    """Print each candidate under its first parent, with its score and its change from that parent."""
    if not tree:
        say(_NO_CANDIDATES)
        return
    branches = list(wording.tree_branches(tree))
    if not sys.stdout.encoding.lower().startswith("utf"):
        branches = [branch.translate(_ASCII_BRANCHES) for branch in branches]
    labels = [branch + candidate.label for branch, candidate in zip(branches, tree, strict=True)]
    label_width = max(map(len, labels))
    terminal_width = console().width

    if not is_mean(tree[0].combine):
        say(f"The scores are {tree[0].combine}.")
    for label, candidate in zip(labels, tree, strict=True):
        scores = f"{show_score(candidate.score):>6}  {show_change(candidate.change):>6}"
        line = f"{label:{label_width}}  {wording.status(candidate):9}  {scores}  "
        if other_parents := candidate.parent_names[1:]:
            line += f"(also from {', '.join(parent.label for parent in other_parents)}) "
        note_width = min(110, terminal_width - len(line))
        if note_width > 12:
            line += one_line(candidate.hypothesis or last_line(candidate.reason), note_width)
        say(line.rstrip(), "bold" if candidate.promoted else "", verbatim=True)


def print_details(details: CandidateDetails, *, episodes: bool) -> None:
    """Print one candidate, with all of its results if `episodes` is set, and otherwise with its worst."""
    say(f"{details.label} (promoted)" if details.promoted else details.label, "bold")
    print_facts(_candidate_facts(details))
    if details.trim:
        say()
        print_trim(details.trim)
    _print_troubles(details.troubles)
    results = details.results if episodes else details.worst
    if results:
        say()
        if not episodes:
            say(f"The worst scores (--episodes lists all; `metaharness trace {details.id} EPISODE` shows one):")
        print_table(*tables.episode_results(results))
        _print_gradings(details.worst)
    if details.heldout:
        say(f"\n{wording.ABOUT_LOOKS}")
        if all(result.split == "search" for result in details.results):
            say(wording.ABOUT_UNSEALING)


def _candidate_facts(details: CandidateDetails) -> list[tuple[str, str]]:
    origin = details.origin
    if details.iteration:
        origin += f", iteration {details.iteration}"
    setup_cost = ""
    if details.setup.tokens:
        setup_cost = f"{details.setup.tokens:,} tokens, {show_dollars(details.setup.usd)}"
    files = list(details.files)
    if len(files) > _MAX_FILES:
        files = [*files[:_MAX_FILES], "..."]
    return [
        ("hypothesis", details.hypothesis),
        ("outcome", "\n".join(wording.hypothesis_outcomes(details))),
        *(("held-out", wording.heldout_score(entry)) for entry in details.heldout),
        ("search", wording.score_and_cost(details)),
        ("datasets", ", ".join(f"{name} {show_score(score)}" for name, score in details.datasets.items())),
        ("episodes", wording.run_counts(details)),
        ("metrics", ", ".join(f"{name} {value:.4g}" for name, value in details.metrics.items())),
        ("set-up", setup_cost),
        ("findings", "\n".join(f"{finding.kind}: {finding.detail}" for finding in details.findings)),
        ("reason", details.reason if details.status == "evaluated" else ""),  # otherwise it is in the outcome
        ("origin", origin),
        ("parents", ", ".join(parent.label for parent in details.parent_names)),
        ("commit", details.commit_sha),
        ("files", ", ".join(files)),
    ]


def _print_troubles(troubles: Sequence[TroubleReport]) -> None:
    for label, of_candidate in groupby(troubles, key=lambda trouble: trouble.candidate_label):
        say(f"\n{wording.troubles_heading(label)}:", "bold")
        for trouble in of_candidate:
            say(f"- {trouble.problem} {trouble.fix}", "yellow")
            say(f"  For example: {wording.trouble_example(trouble)}")


def _print_gradings(results: Sequence[EpisodeResult]) -> None:
    """Print what each of these runs was graded against, and what the grader said of it."""
    facts = []
    for result in results:
        lines = []
        for name, text in result.grading.items():
            # Tests first print what they install, and say at the end what failed.
            shorten = end_on_one_line if name == "output" else one_line
            lines.append(f"{name}: {shorten(text, _MAX_GRADING_CHARACTERS)}")
        if lines:
            facts.append((result.episode, "\n".join(lines)))
    if facts:
        say("\nHow the worst were graded:")
        print_facts(facts)


# `trace`.


def print_trace(trace: Trace) -> None:
    """Print every event of a trace with its fields. A conversation's earlier messages are not repeated."""
    repeats = RepeatFilter()
    for event in trace:
        kind = event["kind"]
        say(kind, "bold red" if kind == "error" else "bold")
        if kind == "model":
            event = event | {"request": repeats.request_to_show(event)}
        fields = _model_call_fields(event) if is_model_reply(event) else _event_fields(event)
        for name, value in fields:
            text = as_text(value).replace("\n", "\n    ")
            say(f"  {text}" if name == kind else f"  {name}: {text}")


def _event_fields(event: dict[str, Json]) -> list[tuple[str, Json]]:
    if event["kind"] == "service":
        return _service_fields(event)
    if event["kind"] == "answer" and "artifacts" in event:
        files = [(f"file {name}", "[deleted]" if text is None else text) for name, text in event["artifacts"].items()]
        return [("answer", event["answer"]), *files]
    return [(name, value) for name, value in event.items() if name not in ("kind", "seq")]


def _service_fields(event: dict[str, Json]) -> list[tuple[str, Json]]:
    fields: list[tuple[str, Json]] = [("service", summary(event)), ("body", shown_body(event["request"]))]
    if "response" in event and "refused" not in event:  # A refusal's body only repeats its error.
        fields += [("status", event["status"]), ("response", shown_body(event["response"]))]
    fields += [(name, event.get(name)) for name in ("error", "retries", "seconds")]
    return [(name, value) for name, value in fields if value]


def _model_call_fields(event: dict[str, Json]) -> list[tuple[str, Json]]:
    request = event["request"]
    reply = event["reply"]
    fields = []
    if "system" in request:
        fields.append(("system", request["system"]))
    if "after_messages" in request:
        fields.append(("earlier", f"{request['after_messages']} messages, as above"))
    reply_message = reply | {"role": "reply", "content": reply["text"]}
    for message in [*request["messages"], reply_message]:
        fields.append((message["role"], message.get("content", "")))
        fields += [("file", name) for name in files_of(message)]
        for call in message.get("tool_calls", []):
            fields.append(("tool call", f"{call['name']} {as_text(call['arguments'])}"))
    if model := answering_model(event):
        fields.append(("model", model))
    usage = event["usage"] or {}
    tokens = f"{usage.get('input_tokens', '?')} tokens in, {usage.get('output_tokens', '?')} out"
    fields.append(("usage", f"{tokens}, {event['seconds']}s, ended by {reply['stop_reason']}"))
    return fields


# `diff`.


def print_diff(diff: CandidateDiff, *, short: bool) -> None:
    """Print how two candidates differ: on one episode if the diff has its traces, and otherwise overall."""
    if diff.traces:
        _print_alignment(diff, diff.traces, short=short)
        return

    say(f"a: {diff.a.label}: {wording.score_and_cost(diff.a)}", "bold")
    say(f"b: {diff.b.label}: {wording.score_and_cost(diff.b)}", "bold")
    _print_diff_findings(diff)
    if diff.behaviour:
        say()
        print_table(*tables.measure_changes(diff.behaviour, diff.a.label, diff.b.label))
        if not short:
            _print_changed_episodes(diff, diff.behaviour)

    say()
    print_review(diff.review, diff.a.name)
    for note in diff.notes:
        say(note, "yellow")
    say("" if diff.files else "The files are the same.")
    for change in diff.files:
        if short:
            _print_line_counts(change)
        else:
            print_patch(change.patch)


def _print_diff_findings(diff: CandidateDiff) -> None:
    if diff.behaviour:
        say(wording.behaviour_summary(diff.behaviour, diff.a.label))
    else:
        say("They have no scored search run in common.")
    for match in diff.heldout:
        say(wording.heldout_match(match))
    if diff.heldout:
        say(wording.ABOUT_LOOKS)
    elif diff.behaviour and diff.behaviour.finding == "better":
        say(SELECTION_WARNING)


def _print_changed_episodes(diff: CandidateDiff, behaviour: BehaviourDiff) -> None:
    for how, episodes in (("fixed", behaviour.fixed), ("broken", behaviour.broken)):
        if episodes:
            title, table = tables.first_changed_episodes(
                episodes, how, diff.a.label, diff.b.label, _MAX_CHANGED_EPISODES
            )
            say(f"\n{title}:", "bold")
            print_table(*table)
    if examples := behaviour.broken or behaviour.fixed:
        say(f"\nTo see why: metaharness diff {diff.a.id} {diff.b.id} --episode {tables.episode_argument(examples[0])}")


def _print_line_counts(change: FileChange) -> None:
    lines = change.patch.split("\n")[2:]  # the first two name the file
    added = sum(line.startswith("+") for line in lines)
    removed = sum(line.startswith("-") for line in lines)
    say(f"{change.change:9} {change.path}  +{added} -{removed}", verbatim=True)


def _print_alignment(diff: CandidateDiff, traces: TraceAlignment, *, short: bool) -> None:
    say(f"Episode {traces.episode}: {one_line(traces.input, 100)}", "bold")
    say(f"a: {diff.a.label}: score {show_score(traces.score_a) or 'none'}")
    say(f"b: {diff.b.label}: score {show_score(traces.score_b) or 'none'}")
    if not short:
        _print_turns("Steps in common:", turns(traces.shared))
    if traces.step is None:
        say("\nThey take the same steps.")
        return
    say(f"\nThey first differ at step {traces.step}:", "bold")
    print_patch(first_difference(traces))
    if short:
        return
    for side, candidate, events in (("a", diff.a, traces.a), ("b", diff.b, traces.b)):
        already_shown = [*traces.shared, *events[:1]]
        _print_turns(f"After that, {side} ({candidate.label}):", turns(events[1:], already_shown))


def _print_turns(heading: str, conversation: Sequence[Turn]) -> None:
    if conversation:
        say(f"\n{heading}", "bold")
        print(escape_controls(as_plain_text(conversation)), end="")


def print_review(review: Review, against: str) -> None:
    """Print what a harness needs, imports and runs that the harness named `against` did not."""
    if not any(review.values()):
        say(wording.nothing_new(against))
        return
    say(f"New, compared with {against}:", "yellow")
    print_facts((f"  {aspect}", ", ".join(names)) for aspect, names in review.items())


# `report` and `controls`.


def print_report(report: HeldoutReport, *, brief: bool = False) -> None:
    """Print the held-out report. The `brief` form, for the end of a search, has only the latest look and no spend."""
    if brief:
        say(f"{report.summary} {report.qualification}".strip(), "bold")
    else:
        say(report.verdict, "bold")
        say(report.summary)

    looks = report.looks[:1] if brief else report.looks
    for look in looks:
        _print_look(look)

    if report.no_model:
        say("\nWith no model, fitted on the train split:", "bold")
        print_table(*tables.no_model(report.no_model))
        for note in report.no_model.notes:
            say(note)

    controls = report.controls
    if brief:
        controls = [control for control in controls if control.kind == "dataset"]
    if controls:
        say("\nOn other datasets:" if brief else "\nControls:", "bold")
        print_controls(controls)

    for trim in report.trims[:1] if brief else report.trims:
        say()
        print_trim(trim)

    if not brief:
        _print_troubles(report.troubles)

    say()
    print_setup_and_caveats(report)
    if report.spend and not brief:
        say()
        print_table(*tables.spend(report))


def _print_look(look: LookReport) -> None:
    table = tables.look_results(look)
    if console().width < _NARROW_TERMINAL:
        table = table.without(["p", "vs search"])  # the other columns imply these two
    say()
    print_table(*table)
    say()
    for reason in wording.look_reasons(look):
        say(reason)
    say(wording.look_method(look))
    if look.incumbent.datasets:
        say("\nBy dataset:", "bold")
        print_table(*tables.look_by_dataset(look))


def print_controls(controls: Sequence[ControlReport]) -> None:
    if controls:
        print_table(*tables.controls(controls))
    for control in controls:
        if control.note:
            say(control.note)


def print_setup_and_caveats(report: HeldoutReport) -> None:
    say(wording.study_setup(report.study))
    for caveat in report.caveats:
        say(f"Note: {caveat}", "yellow")


# `compare` and `check`.


def print_comparison(comparison: SearchComparison) -> None:
    for title, table in tables.comparison(comparison):
        if title:
            say(f"{title}:")
        print_table(*table)
        say()
    for note in comparison.notes:
        say(f"Note: {note}", "yellow")


def print_check(result: CheckResult) -> None:
    say(wording.check_headline(result), f"bold {_CHECK_COLOURS[result.status]}")
    for finding in wording.check_findings(result):
        say(finding)
    for line in wording.check_error_lines(result):
        say(f"  | {line}", verbatim=True)  # without the bar, a CI runner would obey a line that starts with ::
    say()
    print_facts([("baseline", result.baseline.description), ("change", result.change.description)])
    for title, table in tables.check(result):
        say(f"\n{title}:" if title else "", "bold")
        print_table(*table)
    for note in result.all_notes:
        say(f"\nNote: {note}", "yellow")
