"""The Meta-Harness paper's comparison: baselines, then searches with traces, summaries and scores as evidence.

python -m evals.comparison PROJECT OUT [--seeds 3] [--plan]

PROJECT's metaharness.toml gives the task, the model, the proposer, and the budget of each search. It is only read.
The same command resumes. docs/examples/baselines.md explains the tables.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from evals import scores
from evals.arms import Arms, Settings, find_baselines, spent_alone
from evals.scores import Row
from metaharness import MetaharnessError, Project
from metaharness.core import amounts
from metaharness.core.config import FILE_NAME
from metaharness.core.config.file import load_config
from metaharness.core.errors import BudgetExhaustedError, UserError
from metaharness.core.records import Evidence

BASELINES = ["zero_shot", "fixed_shots", "all_examples", "bm25", "draft_verify", "playbook"]
_LIMITS = {
    "usd": amounts.show_dollars,
    "tokens": "{:,} tokens".format,
    "episodes": "{:,} episodes".format,
    "time": amounts.show_seconds,
}


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Comparison:
    def __init__(self, source: Path, folder: Path, baselines: list[str], evidence: list[str], seeds: int) -> None:
        source, folder = source.resolve(), folder.resolve()
        source = source.parent if source.name == FILE_NAME else source
        if not (source / FILE_NAME).is_file():
            raise UserError(f"has no {FILE_NAME}", "Make a project: metaharness init DIR --data FILE", where=source)
        if source.is_relative_to(folder) or (folder / FILE_NAME).exists():
            raise UserError("is a project, or holds this one", "Name a folder for the comparison alone.", where=folder)
        self.config = load_config(source / FILE_NAME)
        self.arms = Arms(source, folder, find_baselines(baselines))
        self.evidence = list(dict.fromkeys(evidence))
        self.searches = [(kind, seed) for seed in range(1, seeds + 1) for kind in self.evidence]
        if self.config.proposer.kind == "tuner" and seeds and len(self.evidence) > 1:
            fix = "Choose another `kind` under [proposer]; or give --evidence scores, or --seeds 0 for baselines only."
            raise UserError("the tuner reads only scores, so there is no evidence to compare", fix)

    def plan(self) -> str:
        budget, count = self.config.budget.overridden({}), len(self.searches)
        each = {name: limit for name in _LIMITS if (limit := getattr(budget, name)) is not None}
        lines = [f"Baselines: {', '.join(self.arms.baselines)}."]
        if count:
            lines.append(f"Searches: {count}, with {', '.join(self.evidence)} as evidence.")
        limits = [
            f"{_LIMITS[name](limit * (count + 1))} ({count + 1} x {_LIMITS[name](limit)})"
            for name, limit in each.items()
        ]
        if count and budget.candidates is not None:
            limits.append(f"{budget.candidates * count:,} proposals ({count} x {budget.candidates})")
        lines.append(f"Total budget: at most {', '.join(limits)}." if limits else "Total budget: no limit.")
        if "usd" not in each:
            lines.append("Nothing caps the dollars. `usd` under [budget] would.")
        return "\n".join(lines)

    def run(self) -> Row:
        """Searches take turns by evidence, so that a comparison that is stopped early is still an even one."""
        start, named = self._start()
        arm = self.arms.open("baselines", {}, after=start)
        incumbent = arm.show("seed")["id"]
        _heldout(arm, [candidate for candidate in named.values() if candidate != incumbent])
        report, scale = arm.report(), self.config.task.scale
        found: Row = {
            "baselines": [{"name": n} | scores.harness_row(arm, report, c, scale) for n, c in named.items()],
            "incumbent": next(name for name, candidate in named.items() if candidate == incumbent),
            "baselines_spend": scores.total((1, scores.spent(start)), (1, spent_alone(arm))),
            "searches": [],
        }
        self._write(found)
        for evidence, seed in self.searches:
            found["searches"].append(self._search(start, evidence, seed))
            self._write(found)
        return found

    def _start(self) -> tuple[Project, dict[str, str]]:
        """The baselines, scored on search. Every arm goes on from here, and none from another's held-out results."""
        note("\nThe baselines")
        start = self.arms.open("start", {})
        start.search(candidates=0, heldout=False)
        scored = start.candidates().query("status == 'evaluated'").set_index("name")["id"]
        if lacking := [name for name in self.arms.baselines if name not in scored]:
            raise UserError(f"the budget does not cover {', '.join(lacking)}", "Raise it, then run this again.")
        return start, {name: scored[name] for name in self.arms.baselines}

    def _search(self, start: Project, evidence: str, seed: int) -> Row:
        note(f"\nThe search with {evidence}, seed {seed}")
        changes: Settings = {"proposer": {"evidence": evidence}, "search": {"seed": seed}}
        arm, scale = self.arms.open(f"{evidence}-{seed}", changes, after=start), self.config.task.scale
        arm.search(heldout=False)
        listed = arm.candidates()
        proposals = listed[listed["iteration"].notna()]
        scored = proposals[proposals["status"] == "evaluated"]
        row = {"name": f"{evidence}, seed {seed}", "evidence": evidence, "seed": seed}
        row |= {"proposals": len(proposals), "scored": len(scored), "median": scores.median_of(list(scored["score"]))}
        if len(scored):
            best = scored.sort_values(["score", "tokens"], ascending=[scale.sign < 0, True], kind="stable").iloc[0]
            _heldout(arm, [best["id"]])
            row |= scores.harness_row(arm, arm.report(), best["id"], scale)
        return row | {"spend": spent_alone(arm)}

    def text(self, found: Row) -> str:
        searches = []
        for evidence in self.evidence:
            searches += (rows := [row for row in found["searches"] if row["evidence"] == evidence])
            if len(finished := [row for row in rows if "gain" in row]) > 1:
                searches.append(scores.over_seeds(evidence, finished))
        parts = [scores.table(scores.BASELINE_COLUMNS, found["baselines"])]
        parts += [scores.table(scores.SEARCH_COLUMNS, searches)] if searches else []
        parts.append(
            f"Gains are over {found['incumbent']}, the best baseline on search, on the same held-out episodes."
        )
        if left := len(self.searches) - len(found["searches"]):
            parts.append(f"Not finished: {left} of {len(self.searches)} searches.")
        if lacking := [row["name"] for row in (*found["baselines"], *found["searches"]) if "heldout" not in row]:
            parts.append(f"No held-out score, for want of budget or of a valid proposal: {'; '.join(lacking)}.")
        spend = scores.total((1, found["baselines_spend"]), *((1, row["spend"]) for row in found["searches"]))
        parts.append(
            f"Spent: {scores.show_spend(spend)}. The baselines: {scores.show_spend(found['baselines_spend'])}."
        )
        return "\n\n".join(parts) + "\n"

    def _write(self, found: Row) -> None:
        (self.arms.folder / "comparison.json").write_text(json.dumps(found, indent=1), encoding="utf-8")
        (self.arms.folder / "comparison.md").write_text(self.text(found), encoding="utf-8")


def _heldout(arm: Project, candidates: list[str]) -> None:
    try:
        arm.heldout(*candidates)
    except BudgetExhaustedError as error:
        note(f"Held-out is not finished: {error}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path, help=f"a {FILE_NAME}, or its folder")
    parser.add_argument("out", type=Path, help="gets a project for each arm, comparison.md and comparison.json")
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
            print(f"\n{comparison.text(comparison.run())}", end="")
    except (MetaharnessError, OSError) as error:
        note(f"error: {error}")
        return getattr(error, "exit_status", 1)
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
