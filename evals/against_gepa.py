"""Runs one arm of the comparison with GEPA: one optimiser on one example, with its model behind evals/relay.py.

    pip install gepa==0.1.4
    python -m evals.against_gepa {metaharness,gepa} {diagnosis,palimpsest} OUT RELAY

Whoever plays the optimiser's model answers in the folder RELAY, with a copy of evals/relay_client.py, and must see
nothing else. One model that answers a whole run remembers its earlier conversations, which helps both arms.

Both arms have the same seed, splits, fixed model, sandbox and grader, and the same limits:

- The episodes of 8 full evaluations, the seed's included. Smoke runs and minibatches count, and an episode that a
  candidate has run already is not counted again. An arm stops when there is no room for one more full evaluation.
- No conversation starts after 30 requests. A conversation is one reflection of GEPA's, or one iteration of our agent's,
  which gets 12 turns in place of the default 60.

Each arm chooses one harness by its search score. That harness and the seed then run on the held-out episodes, and the
gain has a paired 95% interval. evals/gepa_arm.py says how GEPA is set up.

OUT gets result.json, the project, and transcript.jsonl with every request and reply. If a run fails after its search,
the same command does the rest.
"""

import argparse
import json
import shutil
import tomllib
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from evals import gepa_arm
from evals.relay import Relay, Usage
from metaharness import Project
from metaharness.archive.candidates import count_proposed
from metaharness.archive.findings import memorisation_of
from metaharness.archive.lookup import find_candidate
from metaharness.core.config import FILE_NAME, BudgetConfig
from metaharness.core.files.trees import write_tree
from metaharness.core.interrupts import run_to_end
from metaharness.core.records import Split
from metaharness.core.resources import bundled
from metaharness.models.budget import Budget
from metaharness.models.errors import RejectedError
from metaharness.project.files import ProjectFiles
from metaharness.project.scaffold.toml import to_toml
from metaharness.project.session import open_session
from metaharness.promotion.pairing import PairedRuns
from metaharness.promotion.statistics import compare

SEEDS = {"diagnosis": "zero_shot", "palimpsest": "active_inference"}
FULL_EVALUATIONS = 8
REQUEST_LIMIT = 30
TURNS = 12
CONTEXT_TOKENS = 200_000
TIMEOUT = "24h"  # Whoever answers may be slow.
ALPHA = 0.025  # for each end of the interval
GEPA_WINNER = "gepa-best"  # a folder in OUT, and then a candidate


@dataclass(frozen=True)
class SearchSummary:
    """What an arm used before any held-out episode ran. `candidates` counts its proposals, whatever became of them."""

    episode_limit: int
    episodes_used: int
    candidates: int
    reached_request_limit: bool
    proposer: Usage


def make_project(folder: Path, example: str, relay_url: str) -> Project:
    """Make the example's project, with the agent as its proposer. GEPA's arm uses the same file, and no proposer."""
    Project.init(folder, example=example, baselines=[SEEDS[example]], progress=False)
    if example == "palimpsest":  # `init` draws fresh worlds, and both arms must have the same ones
        shutil.copy(bundled("tasks") / example / "seeds.txt", folder)
    settings = tomllib.loads((folder / FILE_NAME).read_text(encoding="utf-8"))
    model = {"provider": "anthropic", "name": "relay", "base_url": relay_url, "timeout": TIMEOUT}
    settings["proposer"] = {"kind": "agent", "turns": TURNS, "context": CONTEXT_TOKENS, "timeout": TIMEOUT}
    settings["proposer"]["model"] = model
    settings["search"] = settings.get("search", {}) | {"finalists": 1}
    settings["budget"] = {"episodes": 1_000_000}  # Each search is given its own limit, and scoring has none.
    (folder / FILE_NAME).write_text(to_toml(settings).lstrip(), encoding="utf-8")
    return Project(folder)


def search(arm: str, example: str, out: Path, relay_folder: Path) -> SearchSummary:
    """Run an arm's search in a new project. GEPA's choice is left in a folder, unless it is the seed."""
    out.mkdir(parents=True)
    relay = Relay(relay_folder, REQUEST_LIMIT, out / "transcript.jsonl")
    with closing(relay), relay.serving() as url:
        project = make_project(out / "project", example, url)
        episode_limit = FULL_EVALUATIONS * _count_episodes(project, "search")
        if arm == "gepa":
            candidates = _search_with_gepa(project, relay, episode_limit, out)
        else:
            candidates = _search_with_agent(project, relay, episode_limit)

    episodes_used = int(Budget(BudgetConfig(), ProjectFiles(project.folder).archive()).spent.episodes)
    return SearchSummary(episode_limit, episodes_used, candidates, relay.is_at_limit, relay.usage)


def _search_with_agent(project: Project, relay: Relay, episode_limit: int) -> int:
    # A search keeps back the held-out episodes of the seed and of its one finalist, so they are added to its limit.
    heldout_reserve = 2 * _count_episodes(project, "heldout")
    try:
        # `force` is needed because most of the zero-shot seed's replies are cut off.
        project.search(episodes=episode_limit + heldout_reserve, heldout=False, force=True)
    except RejectedError:
        if not relay.is_at_limit:
            raise
    return count_proposed(ProjectFiles(project.folder).archive())


def _search_with_gepa(project: Project, relay: Relay, episode_limit: int, out: Path) -> int:
    result = gepa_arm.optimise(project, relay, episode_limit, out / "gepa")
    if result.files:
        write_tree(result.files, out / GEPA_WINNER)
    return result.candidates


def _count_episodes(project: Project, split: Split) -> int:
    files = ProjectFiles(project.folder)
    with files.fresh_task_imports():
        return len(files.task_data(files.task(), files.archive()).runs(split))


def take_look(arm: str, out: Path) -> None:
    """Make the arm's choice the finalist of a look at the held-out episodes. There is no look if it is the seed."""
    project = Project(out / "project")
    if ProjectFiles(project.folder).archive().looks:
        return
    if arm == "gepa" and (out / GEPA_WINNER).exists():
        project.submit(out / GEPA_WINNER, name=GEPA_WINNER)
        project.heldout(GEPA_WINNER)
    else:
        project.heldout()


async def score_choice(files: ProjectFiles) -> dict[str, Any]:
    """Return the figures of the seed and the finalist. Any held-out episode that the look did not run is run here."""
    async with open_session(files, "heldout", files.task(), files.limits()) as session:
        evaluator = session.evaluator
        archive = evaluator.archive
        seed = find_candidate(archive, "seed")
        best = archive.candidates[archive.looks[0].finalists[0]] if archive.looks else seed
        results = {}
        figures = {}
        for role, candidate in {"seed": seed, "best": best}.items():
            await evaluator.evaluate_split(candidate, "heldout")
            stored = archive.results(candidate, "heldout")
            results[role] = [stored[item.id, trial] for item, trial in evaluator.data.runs("heldout")]
            figures[role] = {
                "name": candidate.name,
                "search": archive.totals(candidate).score,
                "heldout": fmean(result.score for result in results[role] if result.score is not None),
                "unavailable": sum(result.score is None for result in results[role]),
                "tokens_an_episode": fmean(result.cost.tokens for result in results[role]),
                "memorised": memorisation_of(archive, candidate),
            }
        pairs = PairedRuns.of(results["best"], results["seed"])
        verdict = compare(best.id, pairs.scores, evaluator.data.scale, ALPHA)
    gain = {"gain": verdict.delta, "gain_interval": [verdict.low, verdict.high], "heldout_episodes": pairs.pair_count}
    return figures | gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("arm", choices=["metaharness", "gepa"])
    parser.add_argument("example", choices=SEEDS)
    parser.add_argument("out", type=Path, help="a new folder for the project and the result")
    parser.add_argument("relay", type=Path, help="a new folder for the requests and the replies, outside OUT")
    options = parser.parse_args()
    out = options.out.resolve()
    relay_folder = options.relay.resolve()
    if relay_folder.is_relative_to(out) or out.is_relative_to(relay_folder):
        parser.error("the two folders must be apart, so that whoever answers does not see the project")

    summary_file = out / "search.json"
    if not summary_file.exists():
        if out.exists():
            parser.error(f"{out} exists, and has no finished search. Name a new folder")
        summary = search(options.arm, options.example, out, relay_folder)
        summary_file.write_text(json.dumps({"arm": options.arm, "example": options.example} | asdict(summary)))
    result = json.loads(summary_file.read_text())
    take_look(result["arm"], out)
    files = ProjectFiles(out / "project")
    with files.fresh_task_imports():
        result |= run_to_end(score_choice(files))
    text = json.dumps(result, indent=2)
    (out / "result.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
