"""The figures in docs/examples/forager.md, on the example's committed seeds.

python evals/forager.py search DIR       the keyless search
python evals/forager.py baselines DIR    the local model beside the rules and doing nothing; the same command resumes

It needs Docker or bubblewrap.
"""

import argparse
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
from scipy import stats

import metaharness

SEEDS = Path(__file__).parents[1] / "tasks/forager/seeds.txt"
NOTHING = """
class Harness:
    def __init__(self, ctx):
        pass

    def run(self, episode):
        pass
"""


def example(folder: Path, sandbox: str, sizes: str | None) -> metaharness.Project:
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "metaharness", "init", folder, "--example", "forager"], check=True)
        shutil.copyfile(SEEDS, folder / "seeds.txt")
        text = (folder / "metaharness.toml").read_text().replace("[sandbox]", f'[sandbox]\nkind = "{sandbox}"')
        (folder / "metaharness.toml").write_text(text.replace("search = 20, heldout = 40", sizes) if sizes else text)
    return metaharness.Project(folder)


def interval(scores: "pd.Series[float]") -> str:
    half = stats.t.ppf(0.975, len(scores) - 1) * scores.std() / len(scores) ** 0.5
    return f"{scores.mean():.3f} ({scores.mean() - half:.3f} to {scores.mean() + half:.3f})"


def print_heldout(project: metaharness.Project) -> None:
    """Means, and the score's 95% t interval."""
    query = """
        SELECT c.name AS harness, episode, score, input_tokens + output_tokens AS tokens, m.name AS metric, value
        FROM episodes e JOIN metrics m USING (candidate, split, episode, trial) JOIN candidates c ON c.id = candidate
        WHERE split = 'heldout'
    """
    rows = project.sql(query, unseal=True)
    runs = rows.drop_duplicates(["harness", "episode"]).groupby("harness")
    means = rows.pivot_table(values="value", index="harness", columns="metric")
    print(
        means.assign(tokens=runs["tokens"].mean(), n=runs.size(), score=runs["score"].agg(interval))
        .round(2)
        .to_string()
    )


def print_exchanges(project: metaharness.Project) -> None:
    events = project.sql("SELECT kind, data FROM events WHERE split = 'heldout' AND kind <> 'action'", unseal=True)
    counts = Counter[str]()
    for kind, data in zip(events["kind"], events["data"], strict=True):
        fields = data.get("fields", {})
        if kind == "model":
            counts["model: refused" if "error" in data else "model: replies"] += 1
        elif "goal" in fields:
            counts[f"{fields['goal']}: {fields['outcome']}"] += 1
        elif "exchange_ended" in fields:
            counts[f"ended: {fields['exchange_ended']}"] += 1
    print(*(f"{count:5} {name}" for name, count in sorted(counts.items())), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["search", "baselines"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sandbox", default="bubblewrap")
    parser.add_argument("--worlds", type=int, default=8, help="how many of the held-out seeds the baselines meet")
    options = parser.parse_args()
    if options.what == "search":
        project = example(options.folder, options.sandbox, None)
        print(project.search().verdict)
        print_heldout(project)
        return
    project = example(options.folder, options.sandbox, f"search = 2, heldout = {options.worlds}")
    (options.folder / "nothing").mkdir(exist_ok=True)
    (options.folder / "nothing/harness.py").write_text(NOTHING)
    project.search(candidates=0, heldout=False)  # the seed, and whatever was interrupted
    for name in ("nothing", "forager_mind"):
        if name not in project.candidates()["name"].tolist():
            project.submit(options.folder / name, name=name)
    project.heldout("nothing", "forager_mind")
    print_heldout(project)
    print_exchanges(project)


if __name__ == "__main__":
    main()
