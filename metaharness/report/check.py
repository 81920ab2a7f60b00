"""The result of `check` for a terminal, as Markdown for a pull request, and as JSON."""

import re
from dataclasses import asdict, dataclass
from typing import Literal

from metaharness.core.records import Json
from metaharness.core.text import markdown
from metaharness.report import phrases
from metaharness.report.gate import Decision, Verdict
from metaharness.report.pages import fenced, render
from metaharness.report.printing import print_facts, print_table, say
from metaharness.report.views import Grid

_LISTED = 20  # episodes in each table
_ERROR_LINES = 20
_HEADINGS = "baseline", "change"
_COLOURS = {"passed": "green", "failed": "red", "undecided": "yellow"}
_HEADLINES = {
    Verdict.IDENTICAL: "the harness is identical to the baseline, so nothing was run",
    Verdict.NOT_SHOWN_WORSE: "the change is not shown to be worse",
    Verdict.BASELINE_DOES_NOT_LOAD: "the change runs and the baseline does not load, so no scores were compared",
    Verdict.WORSE: "the change is worse than the baseline",
    Verdict.BREAKS_GUARD: "the change breaks a guard",
    Verdict.DOES_NOT_LOAD: "the changed harness does not load",
    Verdict.FAILS_EVERY_EPISODE: "the changed harness ends in an error on every episode",
    Verdict.UNAVAILABLE: "the episodes could not be run. This is neither a pass nor a regression",
    Verdict.OUT_OF_BUDGET: "the budget ran out. This is neither a pass nor a regression",
}


@dataclass(frozen=True)
class Side:
    """One side of a check. `id` is a candidate's id or a commit's hash, and `model` is the model's name."""

    kind: Literal["working tree", "git ref", "candidate"]
    name: str
    id: str = ""
    model: str | None = None

    @property
    def description(self) -> str:
        text = f"the {self.kind} {self.name} ({self.id[:12]})" if self.id else self.name
        return f"{text}, on the model {self.model}" if self.model else text


@dataclass(frozen=True)
class CheckResult:
    """`notes` say how the versions were read, and what was not compared."""

    baseline: Side
    change: Side
    decision: Decision
    notes: list[str]

    @property
    def verdict(self) -> Verdict:
        return self.decision.verdict


def _headline(result: CheckResult) -> str:
    return f"{result.verdict.status.capitalize()}: {_HEADLINES[result.verdict]}."


def _findings(result: CheckResult) -> list[str]:
    decision = result.decision
    found = [phrases.outcome(decision.behaviour, "the baseline")] if decision.behaviour else []
    return found + [f"Guard broken: {guard}." for guard in decision.broken_guards]


def _notes(result: CheckResult) -> list[str]:
    decision, notes = result.decision, list(result.notes)
    for guard in decision.inherited_guards:
        notes.append(f"A guard is exceeded, but the change is not shown to have raised it: {guard}.")
    if decision.behaviour and result.change.kind == "candidate" and phrases.finding(decision.behaviour) == "better":
        notes.append(phrases.SELECTED)
    return notes


def _error_lines(result: CheckResult) -> list[str]:
    """Keep the end of the error, where a traceback says the most."""
    return [line[:1000] for line in result.decision.error.splitlines()[-_ERROR_LINES:]]


def _tables(result: CheckResult) -> list[tuple[str, Grid]]:
    """Return the measures and then the episodes broken and fixed, with a title for each table of episodes."""
    behaviour = result.decision.behaviour
    if behaviour is None:
        return []
    tables = [("", phrases.measures_grid(behaviour, *_HEADINGS))]
    for word in ("broken", "fixed"):
        moved = behaviour[word]
        title = f"{phrases.counted(len(moved), 'episode')} {word}"
        if len(moved) > _LISTED:
            title += f" (the first {_LISTED}; --format json has all)"
        if moved:
            tables.append((title, phrases.moved_grid(moved[:_LISTED], *_HEADINGS)))
    return tables


def print_check(result: CheckResult) -> None:
    say(_headline(result), f"bold {_COLOURS[result.verdict.status]}")
    for finding in _findings(result):
        say(finding)
    for line in _error_lines(result):
        say(f"  | {line}", verbatim=True)  # a CI runner takes a line that starts with :: for a command
    say()
    print_facts([("baseline", result.baseline.description), ("change", result.change.description)])
    for title, grid in _tables(result):
        say(f"\n{title}:" if title else "", "bold")
        print_table(*grid)
    for note in _notes(result):
        say(f"\nNote: {note}", "yellow")


def _plain(text: str) -> str:
    """In a pull request @name notifies someone and #1 is a link, even after a backslash. A word joiner stops both."""
    return re.sub(r"[@#](?=\w)", r"\g<0>&#8288;", markdown(text))


def as_markdown(result: CheckResult) -> str:
    error = "".join(f"{line}\n" for line in _error_lines(result))
    return render(
        "check.md",
        result=result,
        headline=_headline(result),
        findings=_findings(result),
        error=fenced(error, "text") if error else "",
        tables=_tables(result),
        notes=_notes(result),
        plain=_plain,
    )


def as_json(result: CheckResult) -> dict[str, Json]:
    """As in `diff`, `a` is the baseline and `b` is the change."""
    decision = result.decision
    return {
        "status": result.verdict.status,
        "verdict": result.verdict.value,
        "a": asdict(result.baseline),
        "b": asdict(result.change),
        "behaviour": decision.behaviour,
        "broken_guards": decision.broken_guards,
        "error": decision.error or None,
        "notes": _notes(result),
    }
