"""Counts the ways in which a candidate's runs fell short.

A run *failed* if it ended in an error, a timeout or no reward. It *missed* if it was graded, and scored less than the
best possible score. No run is both.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import get_args

from metaharness.core.records import Result, Scale, Unreadable
from metaharness.proposers.workspace.facts.episodes import EpisodeDescriptions, preview

_KINDS_LISTED = 6
_EXAMPLES_LISTED = 2
_ANSWER_CHARACTERS = 60
_ERROR_CHARACTERS = 160
_PARTICULARS = re.compile(r"\d+|'[^']*'|\"[^\"]*\"")  # Errors that differ only in these are of one kind.


@dataclass(frozen=True)
class Tally:
    """Something that happened in `count` episodes, such as those in `examples`."""

    name: str
    count: int
    examples: list[str]


@dataclass(frozen=True)
class Shortfalls:
    """The counts are of runs. `missed` is None if the scale has no best score.

    `tallies` are under their headings. They and `worst`, which has the worst run of each episode that fell short with
    the worst episode first, are empty for a proposer that may not read traces.
    """

    runs: int
    failed: int
    missed: int | None
    unavailable: int
    tallies: dict[str, list[Tally]] = field(default_factory=dict)
    worst: list[Result] = field(default_factory=list)


def count_shortfalls(results: Sequence[Result], scale: Scale, episodes: EpisodeDescriptions | None) -> Shortfalls:
    """Count a candidate's results. `episodes` is None for a proposer that may not read traces."""
    failed = [result for result in results if result.has_failed]
    graded = [result for result in results if result.status == "ok"]
    imperfect = [result for result in graded if not scale.is_pass(result.score or 0)]
    has_best = scale.best is not None
    unavailable = len(results) - len(failed) - len(graded)
    shortfalls = Shortfalls(len(results), len(failed), len(imperfect) if has_best else None, unavailable)
    if episodes is None:
        return shortfalls

    tallies = {"Errors": _errors(failed), "Possible causes": _troubles(failed + imperfect)}
    if has_best:
        tallies |= _confusions(imperfect, episodes)
    shortfalls.tallies.update({heading: counted for heading, counted in tallies.items() if counted})

    worst: dict[str, Result] = {}
    for result in sorted(failed + imperfect, key=lambda result: scale.sign * (result.score or 0)):
        worst.setdefault(result.episode, result)
    shortfalls.worst.extend(worst.values())
    return shortfalls


def ending_of(result: Result) -> str:
    """Say how a run ended: with the start of its answer, or with the last line of its error."""
    if result.has_failed:
        return f"failed with {_error_of(result)}"
    if result.answer is None:
        return "gave no answer"
    return f'answered "{preview(result.answer, _ANSWER_CHARACTERS)}"'


def _error_of(result: Result) -> str:
    return preview(result.error.strip().rpartition("\n")[2], _ERROR_CHARACTERS) or result.status


def _errors(failed: Sequence[Result]) -> list[Tally]:
    """Count the kinds of error. Each kind is named by its first message."""
    names: dict[str, str] = {}
    named = []
    for result in failed:
        message = _error_of(result)
        named.append((names.setdefault(_PARTICULARS.sub("", message), message), result.episode))
    return _most_common(named, at_least=1)


def _troubles(results: Sequence[Result]) -> list[Tally]:
    """Count the troubles, without a grader's reasons. Whether an answer is a label depends on held-out labels too."""
    named = [(trouble.kind, result.episode) for result in results for trouble in result.troubles or ()]
    return _most_common([(kind, episode) for kind, episode in named if kind not in get_args(Unreadable)], at_least=1)


def _confusions(missed: Sequence[Result], episodes: EpisodeDescriptions) -> dict[str, list[Tally]]:
    """Count the targets and the wrong answers that recur, together and apart."""
    pairs = []
    targets = []
    answers = []
    for result in missed:
        target = episodes.of(result.episode).get("target")
        if target is None or result.answer is None:
            continue
        target_text = f'"{preview(target, _ANSWER_CHARACTERS)}"'
        answer_text = f'"{preview(result.answer, _ANSWER_CHARACTERS)}"'
        pairs.append((f"{target_text} taken for {answer_text}", result.episode))
        targets.append((target_text, result.episode))
        answers.append((answer_text, result.episode))
    return {
        "Confusions": _most_common(pairs, at_least=2),
        "Targets most often missed": _most_common(targets, at_least=2),
        "Most common wrong answers": _most_common(answers, at_least=2),
    }


def _most_common(named: Iterable[tuple[str, str]], *, at_least: int) -> list[Tally]:
    """Count the episodes under each name, given as (name, episode). An episode's trials count once."""
    episodes: dict[str, dict[str, None]] = defaultdict(dict)
    for name, episode in named:
        episodes[name][episode] = None
    tallies = [Tally(name, len(ids), list(ids)[:_EXAMPLES_LISTED]) for name, ids in episodes.items()]
    tallies.sort(key=lambda tally: -tally.count)
    return [tally for tally in tallies[:_KINDS_LISTED] if tally.count >= at_least]
