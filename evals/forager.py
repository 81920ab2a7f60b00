"""Measures harnesses on the forager example's held-out worlds, for the figures in docs/examples/forager.md.

    python evals/forager.py search DIR       runs the example's search, which needs no API key
    python evals/forager.py baselines DIR    compares the local model with the seed's rules, and with doing nothing

The worlds come from the example's committed random seeds, so every run meets the same ones. The same command resumes.
It needs Docker or bubblewrap.
"""

import argparse
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
from scipy import stats

from metaharness import Project

COMMITTED_SEEDS = Path(__file__).parents[1] / "tasks/forager/seeds.txt"
EXAMPLE_SIZES = "search = 20, heldout = 40"  # as the example's project file has them
IDLE_HARNESS = """
class Harness:
    def __init__(self, ctx):
        pass

    def run(self, episode):
        pass
"""
HELDOUT_METRICS = """
SELECT c.name AS harness, episode, score, input_tokens + output_tokens AS tokens, m.name AS metric, value
FROM episodes e JOIN metrics m USING (candidate, split, episode, trial) JOIN candidates c ON c.id = candidate
WHERE split = 'heldout'
"""
HELDOUT_EVENTS = "SELECT kind, data FROM events WHERE split = 'heldout' AND kind <> 'action'"


def open_example(folder: Path, sandbox: str, sizes: str = EXAMPLE_SIZES) -> Project:
    """Open the project in `folder`. If there is none, make it from the example, with this sandbox and these sizes."""
    if not folder.exists():
        Project.init(folder, example="forager")
        shutil.copyfile(COMMITTED_SEEDS, folder / "seeds.txt")  # `init` draws new ones.
        project_file = folder / "metaharness.toml"
        text = project_file.read_text().replace("[sandbox]", f'[sandbox]\nkind = "{sandbox}"')
        project_file.write_text(text.replace(EXAMPLE_SIZES, sizes))
    return Project(folder)


def run_search(folder: Path, sandbox: str) -> None:
    project = open_example(folder, sandbox)
    print(project.search().verdict)
    print_heldout_means(project)


def run_baselines(folder: Path, sandbox: str, worlds: int) -> None:
    project = open_example(folder, sandbox, sizes=f"search = 2, heldout = {worlds}")
    (folder / "nothing").mkdir(exist_ok=True)
    (folder / "nothing/harness.py").write_text(IDLE_HARNESS)

    project.search(candidates=0, heldout=False)  # This scores the seed, and finishes whatever was interrupted.
    submitted = {candidate.name for candidate in project.list_candidates()}
    baselines = ("nothing", "forager_mind")
    for name in baselines:
        if name not in submitted:
            project.submit(folder / name, name=name)
    project.heldout(*baselines)
    print_heldout_means(project)
    print_event_counts(project)


def print_heldout_means(project: Project) -> None:
    """Print each harness's mean metrics, tokens and score on the held-out worlds."""
    rows = project.sql(HELDOUT_METRICS, unseal=True)  # There is a row for each metric of each run.
    runs = rows.drop_duplicates(["harness", "episode"]).groupby("harness")
    table = rows.pivot_table(values="value", index="harness", columns="metric")
    table["tokens"] = runs["tokens"].mean()
    table["n"] = runs.size()
    table["score"] = runs["score"].agg(_show_mean_and_interval)
    print(table.round(2).to_string())


def _show_mean_and_interval(scores: "pd.Series[float]") -> str:
    """Return the mean with its 95% t interval."""
    mean = scores.mean()
    half_width = stats.t.ppf(0.975, len(scores) - 1) * scores.std() / len(scores) ** 0.5
    return f"{mean:.3f} ({mean - half_width:.3f} to {mean + half_width:.3f})"


def print_event_counts(project: Project) -> None:
    """Print how the model's calls, its goals and its exchanges ended on the held-out worlds."""
    events = project.sql(HELDOUT_EVENTS, unseal=True)
    counts: Counter[str] = Counter()
    for kind, data in zip(events["kind"], events["data"], strict=True):
        logged = data.get("fields", {})
        if kind == "model":
            counts["model: refused" if "error" in data else "model: replies"] += 1
        elif "goal" in logged:
            counts[f"{logged['goal']}: {logged['outcome']}"] += 1
        elif "exchange_ended" in logged:
            counts[f"ended: {logged['exchange_ended']}"] += 1
    for name, count in sorted(counts.items()):
        print(f"{count:5} {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["search", "baselines"])
    parser.add_argument("folder", type=Path, help="the folder for the project")
    parser.add_argument("--sandbox", default="bubblewrap")
    parser.add_argument("--worlds", type=int, default=8, help="how many of the held-out worlds the baselines run on")
    options = parser.parse_args()
    if options.what == "search":
        run_search(options.folder, options.sandbox)
    else:
        run_baselines(options.folder, options.sandbox, options.worlds)


if __name__ == "__main__":
    main()
