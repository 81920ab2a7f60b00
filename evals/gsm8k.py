"""Measures the three math baselines on a sample of GSM8K, and prints the table of docs/examples/math.md.

    python evals/gsm8k.py DIR --data GSM8K [--problems 40]

GSM8K is a folder with that data set's train.jsonl and test.jsonl. The local model answers test problems, and the
baselines take their worked examples from the train problems. The same command resumes.
"""

import argparse
import json
from pathlib import Path

from scipy.stats import binomtest

from metaharness import Project
from metaharness.core.resources import bundled

BASELINES = ("math_plain", "math_random", "math_bm25")
MAX_TOKENS = 200
SETTINGS = """
[task]
kind = "qa"
data = {test}
corpus = {train}
input = "question"
target = "answer"
grader = "math"
sizes = {{ train = 0, search = {problems} }}

[harness]
path = {baselines}

[model]
provider = "local"
name = "HuggingFaceTB/SmolLM2-135M-Instruct"
max_tokens = {max_tokens}

[sandbox]
kind = "process"
timeout = "10m"

[search]
concurrency = 4
"""
TOTALS = f"""
SELECT
    name,
    sum(score)::INT AS correct,
    count(score) AS runs,
    avg(input_tokens) AS tokens_in,
    avg(output_tokens) AS tokens_out,
    count(*) FILTER (output_tokens = {MAX_TOKENS}) AS cut_short,
    count(*) FILTER (episodes.status <> 'ok') AS failed
FROM episodes JOIN candidates ON candidate = id
GROUP BY id, name
ORDER BY id
"""


def write_project(folder: Path, data: Path, problems: int) -> None:
    """Write a project whose seeds are the baselines. Paths are quoted as JSON, which TOML reads the same way."""
    settings = SETTINGS.format(
        test=json.dumps(str((data / "test.jsonl").resolve())),
        train=json.dumps(str((data / "train.jsonl").resolve())),
        problems=problems,
        baselines=json.dumps([str(bundled("baselines") / name) for name in BASELINES]),
        max_tokens=MAX_TOKENS,
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metaharness.toml").write_text(settings)


def print_table(project: Project) -> None:
    print("| Baseline | Right | Accuracy | 95% interval | Tokens in | Tokens out | Cut short | Failed |")
    print("|---|---|---|---|---|---|---|---|")
    for name, correct, runs, tokens_in, tokens_out, cut_short, failed in project.query(TOTALS).rows:
        low, high = binomtest(correct, runs).proportion_ci(method="wilson")
        accuracy = f"{correct} of {runs} | {correct / runs:.1%} | {low:.1%} to {high:.1%}"
        print(f"| `{name}` | {accuracy} | {tokens_in:.0f} | {tokens_out:.0f} | {cut_short} | {failed} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder for the project")
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds GSM8K")
    parser.add_argument("--problems", type=int, default=40, help="how many test problems to sample")
    options = parser.parse_args()

    write_project(options.folder, options.data, options.problems)
    project = Project(options.folder)
    project.search(candidates=0, heldout=False)  # This scores the seeds, and proposes nothing.
    print_table(project)


if __name__ == "__main__":
    main()
