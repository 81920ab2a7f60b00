"""The figures in docs/examples/math.md: the three math baselines on a sample of GSM8K, with the local model.

python evals/gsm8k.py DIR --data GSM8K [--problems 40]

GSM8K is a folder with its train.jsonl and test.jsonl. The same command resumes.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from scipy.stats import binomtest

from metaharness import Project
from metaharness.core.resources import bundled

BASELINES = ("math_plain", "math_random", "math_bm25")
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
path = {seeds}

[model]
provider = "local"
name = "HuggingFaceTB/SmolLM2-135M-Instruct"
max_tokens = 200

[sandbox]
kind = "process"
timeout = "10m"

[search]
concurrency = 4
"""
RUNS = """
SELECT name, sum(score)::INT AS right, count(score) AS runs, count(*) FILTER (episodes.status <> 'ok') AS failed,
    avg(input_tokens) AS read, avg(output_tokens) AS written, count(*) FILTER (output_tokens = 200) AS cut
FROM episodes JOIN candidates ON candidate = id GROUP BY id, name ORDER BY id
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--problems", type=int, default=40)
    options = parser.parse_args()
    files = {name: json.dumps(str((options.data / f"{name}.jsonl").resolve())) for name in ("train", "test")}
    seeds = json.dumps([str(bundled("baselines") / name) for name in BASELINES])
    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "metaharness.toml").write_text(SETTINGS.format(**files, seeds=seeds, problems=options.problems))
    command = [sys.executable, "-m", "metaharness", "search", "--candidates", "0", "--no-heldout"]
    subprocess.run(command, cwd=options.folder, check=True)

    print("| Baseline | Right | Accuracy | 95% interval | Tokens in | Tokens out | Cut short | Failed |")
    print("|---" * 8 + "|")
    for row in Project(options.folder).sql(RUNS).to_dict("records"):
        low, high = binomtest(row["right"], row["runs"]).proportion_ci(method="wilson")
        accuracy = f"{row['right']} of {row['runs']} | {row['right'] / row['runs']:.1%} | {low:.1%} to {high:.1%}"
        tokens = f"{row['read']:.0f} | {row['written']:.0f}"
        print(f"| `{row['name']}` | {accuracy} | {tokens} | {row['cut']} | {row['failed']} |")


if __name__ == "__main__":
    main()
