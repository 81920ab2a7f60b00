"""The tables of every report, as headings and cells of plain text. Each medium escapes and lays them out itself."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from metaharness.core.amounts import show_change, show_dollars, show_score
from metaharness.core.records import as_text
from metaharness.core.records.scale import MEAN, is_mean, score_name
from metaharness.report.no_model_types import NoModelReport
from metaharness.report.renderers import wording
from metaharness.report.renderers.text import counted, last_line, one_line
from metaharness.report.types import (
    BehaviourDiff,
    CandidateName,
    ChangedEpisode,
    CheckResult,
    ControlReport,
    CurvePoint,
    EpisodeResult,
    Finalist,
    FullReport,
    HeldoutReport,
    ListedCandidate,
    LookReport,
    SearchComparison,
    SearchSummary,
)

_MAX_METRIC_COLUMNS = 6
_MAX_CHECK_EPISODES = 20


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]

    def head(self, count: int) -> "Table":
        """Return this table with only its first `count` rows."""
        return Table(self.headings, self.rows[:count])

    def without(self, unwanted: Collection[str]) -> "Table":
        """Return this table without the columns that have these headings."""
        kept = [index for index, heading in enumerate(self.headings) if heading not in unwanted]
        return Table([self.headings[index] for index in kept], [[row[index] for index in kept] for row in self.rows])


class TitledTable(NamedTuple):
    title: str  # may be empty
    table: Table


# Candidates and their episodes.


def candidates(listed: Sequence[ListedCandidate]) -> Table:
    """Return the table of `list` and `frontier`. It has columns for datasets, dollars and metrics if any are known."""
    datasets = sorted({name for candidate in listed for name in candidate.datasets})
    metrics = list(dict.fromkeys(name for candidate in listed for name in candidate.metrics))[:_MAX_METRIC_COLUMNS]
    is_priced = any(candidate.usd for candidate in listed)
    costs = ["tokens", "usd"] if is_priced else ["tokens"]
    measure_headings = [score_name(listed[0].combine if listed else MEAN), *datasets, *costs, *metrics]

    def measures(candidate: ListedCandidate) -> list[str]:
        if candidate.score is None:
            return ["" for _ in measure_headings]
        cells = [show_score(candidate.score)]
        cells += [show_score(candidate.datasets.get(name)) for name in datasets]
        cells.append(f"{candidate.tokens:,.0f}")
        if is_priced:
            cells.append(show_dollars(candidate.usd))
        cells += [f"{candidate.metrics[name]:.4g}" if name in candidate.metrics else "" for name in metrics]
        return cells

    rows = []
    for candidate in listed:
        note = one_line(last_line(candidate.reason) or candidate.hypothesis, 110)
        parents = " ".join(candidate.parents)
        rows.append([candidate.id, candidate.name, wording.status(candidate), *measures(candidate), parents, note])
    return Table(["id", "name", "status", *measure_headings, "parents", "note"], rows)


def episode_results(results: Sequence[EpisodeResult]) -> Table:
    """Return a row for each run. The split, the trial and the answer are left out if they would say nothing."""
    rows = [
        [
            result.split,
            result.episode,
            str(result.trial),
            result.status,
            show_score(result.score),
            one_line(result.input, 60),
            one_line(last_line(result.error) or as_text(result.answer), 80),
        ]
        for result in results
    ]
    table = Table(["split", "episode", "trial", "status", "score", "input", "answer"], rows)
    if all(result.split == "search" for result in results):
        table = table.without(["split"])
    if all(result.trial == 0 for result in results):
        table = table.without(["trial"])
    if all(result.answer is None and not result.error for result in results):
        table = table.without(["answer"])
    return table


# Two candidates. `a` and `b` are the headings of their columns.


def measure_changes(behaviour: BehaviourDiff, a: str, b: str) -> Table:
    """Return a row for the score, and one for each cost that is known and not zero on both sides."""
    changes = {"score": behaviour.score}
    for cost, change in (("tokens", behaviour.tokens), ("usd", behaviour.usd), ("seconds", behaviour.seconds)):
        if change and (change.a or change.b):
            changes[cost] = change
    rows = [
        [
            score_name(behaviour.combine) if measure == "score" else measure,
            wording.amount(measure, change.a),
            wording.amount(measure, change.b),
            wording.amount(measure, change.delta, signed=True),
            wording.interval(change.low, change.high, measure),
        ]
        for measure, change in changes.items()
    ]
    unit = "per group" if behaviour.by_group else "per episode"
    return Table([unit, a, b, "difference", "95% interval"], rows)


def changed_episodes(episodes: Sequence[ChangedEpisode], a: str, b: str) -> Table:
    """Return each episode's input, and both candidates' answers with their scores."""
    rows = [
        [
            episode_argument(episode),
            one_line(episode.input, 60),
            _answer_and_score(episode.answer_a, episode.score_a),
            _answer_and_score(episode.answer_b, episode.score_b),
        ]
        for episode in episodes
    ]
    return Table(["episode", "input", a, b], rows)


def _answer_and_score(answer: str, score: float) -> str:
    return f"{one_line(answer, 30)} ({score:.3g})" if answer else f"{score:.3g}"


def episode_argument(episode: ChangedEpisode) -> str:
    """Return what to type after `--episode` to see this run."""
    if episode.trial:
        return f"{episode.episode} --trial {episode.trial}"
    return episode.episode


def first_changed_episodes(episodes: Sequence[ChangedEpisode], how: str, a: str, b: str, limit: int) -> TitledTable:
    """Return at most `limit` episodes, under a title that counts them all. `how` is "fixed" or "broken"."""
    title = f"{counted(len(episodes), 'episode')} {how}"
    if len(episodes) > limit:
        title += f" (the first {limit}; --format json has all)"
    return TitledTable(title, changed_episodes(episodes[:limit], a, b))


def check(result: CheckResult) -> list[TitledTable]:
    """Return a check's tables: the measures, and then the episodes that the change broke and fixed."""
    behaviour = result.decision.behaviour
    if behaviour is None:
        return []
    tables = [TitledTable("", measure_changes(behaviour, "baseline", "change"))]
    for how, episodes in (("broken", behaviour.broken), ("fixed", behaviour.fixed)):
        if episodes:
            tables.append(first_changed_episodes(episodes, how, "baseline", "change", _MAX_CHECK_EPISODES))
    return tables


# The held-out report.


def look_results(look: LookReport) -> Table:
    """Return each finalist's scores and verdict in a look, and then the incumbent's scores."""
    rows = []
    for entry in look.entries:
        if isinstance(entry, Finalist):
            test = [show_change(entry.delta), wording.interval(entry.low, entry.high), f"{entry.p:.2g}"]
            verdict: str = entry.ruling
        else:
            test = ["", "", ""]
            verdict = "incumbent"
        scores = [show_score(score) for score in (entry.search_score, entry.selection_score, entry.score)]
        rows.append([entry.label, *scores, wording.against_search(entry.drop), *test, f"{entry.tokens:,.0f}", verdict])
    score_headings = ["search", "selection", _heldout_heading(look), "vs search"]
    table = Table(["candidate", *score_headings, look.change, "interval", "p", "tokens", "verdict"], rows)
    if look.incumbent.selection_score is None:
        return table.without(["selection"])
    return table


def look_by_dataset(look: LookReport) -> Table:
    datasets = list(look.incumbent.datasets)
    rows = []
    for entry in look.entries:
        scores = [show_score(entry.datasets.get(name)) for name in datasets]
        rows.append([entry.label, *scores, show_score(entry.score)])
    return Table([_heldout_heading(look), *datasets, "mean"], rows)


def _heldout_heading(look: LookReport) -> str:
    return "held-out" if is_mean(look.combine) else f"held-out {look.combine}"


def controls(reports: Sequence[ControlReport]) -> Table:
    def against(control: ControlReport) -> str:
        setting = f"seed, both on {control.setting}" if control.kind in ("model", "dataset") else control.setting
        return setting if is_mean(control.combine) else f"{setting}, by {control.combine}"

    rows = [
        [
            control.candidate_label,
            against(control),
            show_score(control.score),
            show_score(control.seed_score),
            show_change(control.delta),
            wording.interval(control.low, control.high),
            f"{control.tokens:,.0f} / {control.seed_tokens:,.0f}",
            control.finding,
        ]
        for control in reports
    ]
    return Table(["candidate", "against", "score", "seed's", "difference", "95% interval", "tokens", "finding"], rows)


def no_model(report: NoModelReport) -> Table:
    rows = [
        [
            baseline.name,
            show_score(baseline.score),
            show_change(baseline.delta),
            wording.interval(baseline.low, baseline.high),
            baseline.finding,
        ]
        for baseline in report.baselines
    ]
    headings = ["baseline", "held-out", f"{report.candidate}'s lead", "95% interval", f"{report.candidate} is"]
    return Table(headings, rows)


def spend(report: HeldoutReport) -> Table:
    rows = [
        [paid.role, paid.model, f"{paid.input_tokens:,}", f"{paid.output_tokens:,}", show_dollars(paid.usd)]
        for paid in report.spend
    ]
    return Table(["role", "model", "input tokens", "output tokens", "cost"], rows)


def frontier(report: HeldoutReport) -> Table:
    rows = [
        [candidate.label, show_score(candidate.score), f"{candidate.tokens:,.0f}", candidate.hypothesis]
        for candidate in report.frontier
    ]
    return Table(["candidate", f"search {score_name(report.study.combine)}", "tokens", "hypothesis"], rows)


def best_score_steps(report: FullReport) -> Table:
    """Return the points of the search at which the best score improved."""
    labels = {candidate.id: candidate.label for candidate in report.candidates}
    first_to_reach: dict[float, CurvePoint] = {}
    for point in report.curve:
        first_to_reach.setdefault(point.best, point)
    rows = [
        [labels[point.candidate], show_score(point.best), f"{point.tokens:,}", show_dollars(point.usd)]
        for point in first_to_reach.values()
    ]
    return Table(["candidate", f"best search {score_name(report.study.combine)}", "tokens so far", "cost so far"], rows)


def findings(report: FullReport) -> Table:
    rows = [
        [CandidateName(id=finding.candidate, name=finding.name).label, finding.kind, finding.detail]
        for finding in report.findings
    ]
    return Table(["candidate", "kind", "detail"], rows)


def grid_columns(report: FullReport) -> Table:
    """Say which episode each column of the score grid stands for."""
    rows = [
        [str(column), episode, one_line(report.grid.inputs.get(episode, ""), 200)]
        for column, episode in enumerate(report.grid.episodes, start=1)
    ]
    return Table(["column", "episode", "input"], rows)


# Several searches.


def comparison(compared: SearchComparison) -> list[TitledTable]:
    """Return a summary of each search, and then their best scores at equal evaluations and at equal spend."""
    headings = ["project", "proposer", "evidence", "evaluations", "cost", "seed", "best", "held-out", "promoted"]
    tables = [TitledTable("", Table(headings, [_search_row(search) for search in compared.searches]))]

    checkpoints = {"evaluations": [(f"{row.evaluations:,}", row.best) for row in compared.by_evaluations]}
    if compared.by_usd:
        checkpoints["usd"] = [(show_dollars(row.usd), row.best) for row in compared.by_usd]
    else:
        checkpoints["tokens"] = [(f"{row.tokens:,}", row.best) for row in compared.by_tokens]
    projects = [search.project for search in compared.searches]
    for effort, steps in checkpoints.items():
        if steps:
            rows = [[spent, *map(show_score, scores)] for spent, scores in steps]
            tables.append(TitledTable(f"The best search score, by {effort}", Table([effort, *projects], rows)))
    return tables


def _search_row(search: SearchSummary) -> list[str]:
    if search.curve:
        first = search.curve[0]
        last = search.curve[-1]
        progress = [str(last.evaluations), show_dollars(last.usd), show_score(first.best), show_score(last.best)]
    else:
        progress = ["0", show_dollars(0), "", ""]
    outcome = [show_score(search.heldout_score), search.promoted or ""]
    return [search.project, search.proposer, search.evidence, *progress, *outcome]
