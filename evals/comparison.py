"""Runs the Meta-Harness paper's comparison: baselines, then searches with traces, summaries or scores as evidence.

    python -m evals.comparison PROJECT OUT [--seeds 3] [--plan]

PROJECT's metaharness.toml gives the task, the model, the proposer, and the budget of each search. PROJECT is only read:
the baselines and each search run in a copy of it, in OUT. The same command resumes.
docs/examples/baselines.md explains the tables.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import TypedDict, get_args

from evals import scores
from evals.project_copies import ProjectCopies, Settings, find_baselines, own_spend
from evals.scores import Row, Spend
from metaharness import MetaharnessError, Project
from metaharness.core import amounts
from metaharness.core.config import FILE_NAME
from metaharness.core.config.file import load_config
from metaharness.core.errors import BudgetExhaustedError, UserError
from metaharness.core.records import Evidence

BASELINES = ["zero_shot", "fixed_shots", "all_examples", "bm25", "draft_verify", "playbook"]

# The limits under [budget] that apply to the baselines as well as to each search, and how to show each.
_SHOW_LIMIT = {
    "usd": amounts.show_dollars,
    "tokens": "{:,} tokens".format,
    "episodes": "{:,} episodes".format,
    "time": amounts.show_seconds,
}


class Results(TypedDict):
    """The contents of comparison.json."""

    baselines: list[Row]
    incumbent: str  # the name of the baseline that is best on search, which every gain is measured against
    baselines_spend: Spend
    searches: list[Row]  # the finished ones


class Comparison:
    """A comparison of the project in `source`, which is written to `folder`.

    It has `seeds` searches for each kind of `evidence`. The constructor raises UserError if it could not be run.
    """

    def __init__(self, source: Path, folder: Path, baselines: list[str], evidence: list[str], seeds: int) -> None:
        source = source.resolve()
        folder = folder.resolve()
        if source.name == FILE_NAME:
            source = source.parent
        if not (source / FILE_NAME).is_file():
            raise UserError(f"has no {FILE_NAME}", "Make a project: metaharness init DIR --data FILE", where=source)
        if source.is_relative_to(folder) or (folder / FILE_NAME).exists():
            raise UserError("is a project, or holds this one", "Name a folder for the comparison alone.", where=folder)

        self._folder = folder
        self._config = load_config(source / FILE_NAME)
        self._copies = ProjectCopies(source, folder, find_baselines(baselines))
        self._evidence = list(dict.fromkeys(evidence))
        # The kinds of evidence take turns, so that a comparison that is stopped early is still balanced.
        self._searches = [(kind, seed) for seed in range(1, seeds + 1) for kind in self._evidence]
        if self._config.proposer.kind == "tuner" and seeds and len(self._evidence) > 1:
            fix = "Choose another `kind` under [proposer]; or give --evidence scores, or --seeds 0 for baselines only."
            raise UserError("the tuner reads only scores, so there is no evidence to compare", fix)

    def plan(self) -> str:
        """Say what will be run, and the most that it can cost."""
        budget = self._config.budget.overridden({})  # This fills in the default limit.
        searches = len(self._searches)
        budgets = searches + 1  # The baselines get one too.

        totals = []
        for name, show in _SHOW_LIMIT.items():
            limit = getattr(budget, name)
            if limit is not None:
                totals.append(f"{show(limit * budgets)} ({budgets} x {show(limit)})")
        if searches and budget.candidates is not None:
            totals.append(f"{budget.candidates * searches:,} proposals ({searches} x {budget.candidates})")

        lines = [f"Baselines: {', '.join(self._copies.baselines)}."]
        if searches:
            lines.append(f"Searches: {searches}, with {', '.join(self._evidence)} as evidence.")
        lines.append(f"Total budget: at most {', '.join(totals)}." if totals else "Total budget: no limit.")
        if budget.usd is None:
            lines.append("Nothing caps the dollars. `usd` under [budget] would.")
        return "\n".join(lines)

    def run(self) -> Results:
        """Run or resume the comparison. The results are saved after the baselines, and after each search."""
        # Every later project starts from this one, so none of them sees another's held-out results.
        _note("\nThe baselines")
        start = self._copies.open("start", {})
        start.search(candidates=0, heldout=False)

        results = self._test_baselines(start)
        self._save(results)
        for evidence, seed in self._searches:
            results["searches"].append(self._run_search(start, evidence, seed))
            self._save(results)
        return results

    def _test_baselines(self, start: Project) -> Results:
        """Test every baseline on the held-out episodes against the one that is best on search."""
        ids = self._baseline_ids(start)
        project = self._copies.open("baselines", {}, start_from=start)
        incumbent_id = project.describe("seed").id
        _test_on_heldout(project, [candidate_id for candidate_id in ids.values() if candidate_id != incumbent_id])

        report = project.heldout_report()
        rows = []
        for name, candidate_id in ids.items():
            rows.append({"name": name} | scores.candidate_row(project, report, candidate_id, self._config.task.scale))
        return Results(
            baselines=rows,
            incumbent=next(name for name, candidate_id in ids.items() if candidate_id == incumbent_id),
            baselines_spend=scores.add_spends(scores.total_spend(start), own_spend(project)),
            searches=[],
        )

    def _baseline_ids(self, start: Project) -> dict[str, str]:
        """Return each baseline's candidate id by its name. Raises UserError if a baseline has no search score."""
        ids = {candidate.name: candidate.id for candidate in start.list_candidates() if candidate.status == "evaluated"}
        unscored = [name for name in self._copies.baselines if name not in ids]
        if unscored:
            raise UserError(f"the budget does not cover {', '.join(unscored)}", "Raise it, then run this again.")
        return {name: ids[name] for name in self._copies.baselines}

    def _run_search(self, start: Project, evidence: str, seed: int) -> Row:
        """Run one search, and test its best proposal on the held-out episodes."""
        _note(f"\nThe search with {evidence}, seed {seed}")
        changes: Settings = {"proposer": {"evidence": evidence}, "search": {"seed": seed}}
        project = self._copies.open(f"{evidence}-{seed}", changes, start_from=start)
        project.search(heldout=False, force=True)  # Weak baselines are a part of the comparison.

        candidates = project.candidates()
        proposals = candidates[candidates["iteration"].notna()]
        scored = proposals[proposals["status"] == "evaluated"]
        row: Row = {
            "name": f"{evidence}, seed {seed}",
            "evidence": evidence,
            "seed": seed,
            "proposals": len(proposals),
            "scored": len(scored),
            "median": None if scored.empty else median(scored["score"]),
        }
        if not scored.empty:
            scale = self._config.task.scale
            lower_is_better = scale.sign < 0
            ranked = scored.sort_values(["score", "tokens"], ascending=[lower_is_better, True], kind="stable")
            best_id = ranked.iloc[0]["id"]
            _test_on_heldout(project, [best_id])
            row |= scores.candidate_row(project, project.heldout_report(), best_id, scale)
        row["spend"] = own_spend(project)
        return row

    def markdown(self, results: Results) -> str:
        """Return the tables, followed by what is missing from them and what was spent."""
        baselines = results["baselines"]
        searches = results["searches"]
        parts = [scores.table(scores.BASELINE_COLUMNS, baselines)]
        if searches:
            parts.append(scores.table(scores.SEARCH_COLUMNS, self._grouped_by_evidence(searches)))
        parts.append(
            f"Gains are over {results['incumbent']}, the best baseline on search, on the same held-out episodes."
        )

        unfinished = len(self._searches) - len(searches)
        if unfinished:
            parts.append(f"Not finished: {unfinished} of {len(self._searches)} searches.")
        untested = [row["name"] for row in (*baselines, *searches) if "heldout" not in row]
        if untested:
            parts.append(f"No held-out score, for want of budget or of a valid proposal: {'; '.join(untested)}.")

        baselines_spend = results["baselines_spend"]
        total = scores.add_spends(baselines_spend, *(row["spend"] for row in searches))
        parts.append(f"Spent: {scores.show_spend(total)}. The baselines: {scores.show_spend(baselines_spend)}.")
        return "\n\n".join(parts) + "\n"

    def _grouped_by_evidence(self, searches: list[Row]) -> list[Row]:
        """Return the searches of each kind of evidence, followed by their mean if several have a held-out gain."""
        rows = []
        for evidence in self._evidence:
            group = [row for row in searches if row["evidence"] == evidence]
            rows += group
            tested = [row for row in group if "gain" in row]
            if len(tested) > 1:
                rows.append(scores.mean_row(evidence, tested))
        return rows

    def _save(self, results: Results) -> None:
        (self._folder / "comparison.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
        (self._folder / "comparison.md").write_text(self.markdown(results), encoding="utf-8")


def _test_on_heldout(project: Project, candidate_ids: list[str]) -> None:
    """Run the held-out stage. If the budget runs out, the comparison goes on without those scores."""
    try:
        project.heldout(*candidate_ids)
    except BudgetExhaustedError as error:
        _note(f"Held-out is not finished: {error}")


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path, help=f"a {FILE_NAME}, or its folder")
    parser.add_argument("out", type=Path, help="the folder for the project's copies, comparison.md and comparison.json")
    parser.add_argument("--baselines", nargs="+", default=BASELINES, metavar="NAME", help="bundled ones, or folders")
    parser.add_argument("--evidence", nargs="+", default=get_args(Evidence), choices=get_args(Evidence))
    parser.add_argument("--seeds", type=int, default=3, help="searches with each evidence; 0 runs the baselines only")
    parser.add_argument("--plan", action="store_true", help="state the budget, and stop")
    options = parser.parse_args(arguments)
    if options.seeds < 0:
        parser.error("--seeds cannot be negative")

    try:
        comparison = Comparison(options.project, options.out, options.baselines, options.evidence, options.seeds)
        print(comparison.plan(), flush=True)
        if not options.plan:
            results = comparison.run()
            print(f"\n{comparison.markdown(results)}", end="")
    except (MetaharnessError, OSError) as error:
        _note(f"error: {error}")
        return error.exit_status if isinstance(error, MetaharnessError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
