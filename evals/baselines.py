"""Measures the classification baselines with the local model, and prints the tables of docs/examples/baselines.md.

    python -m evals.baselines OUT                               on the diagnosis example
    python -m evals.baselines OUT --data banking77/train.csv    on a data file

The episodes are split as `demo` or `init --data` splits them, and evals/comparison.py runs the baselines on those
splits. The same command resumes, and a larger --heldout goes on from a smaller one.
"""

import argparse
import json
import shutil
from collections import Counter
from pathlib import Path

from evals import scores
from evals.comparison import BASELINES, Comparison
from metaharness import Episode, Project
from metaharness.core.config import FILE_NAME
from metaharness.core.config.file import load_config
from metaharness.core.resources import bundled
from metaharness.tasks import load_task
from metaharness.tasks.splits import split_episodes

Splits = dict[str, list[Episode]]

SPLIT_NAMES = ("train", "search", "heldout")
DEFAULT_CHARACTERS = 4_000_000  # the value of CHARACTERS in baselines/all_examples/harness.py
SETTINGS = """
[task]
kind = "classification"
train = "train.jsonl"
search = "search.jsonl"
heldout = "heldout.jsonl"

[model]
provider = "local"
name = "HuggingFaceTB/SmolLM2-135M-Instruct"

[sandbox]
kind = "process"
timeout = "10m"
"""


def standard_splits(folder: Path, data: Path | None) -> Splits:
    """Make a default project in `folder`, and return its splits, each in the order of its episodes' hashes."""
    if not folder.exists():
        if data:
            Project.init(folder, data=data, progress=False)
        else:
            Project.init(folder, example="diagnosis", progress=False)
    config = load_config(folder / FILE_NAME).task
    task = load_task(config, folder, lambda event: None)
    splits = split_episodes(task, config, [])
    return {split: [item.episode for item in items] for split, items in splits.items.items()}


def first_of_each_label(episodes: list[Episode], count: int) -> list[Episode]:
    """Return the first `count` episodes of each label, in their original order."""
    seen: Counter[str] = Counter()
    chosen = []
    for episode in episodes:
        seen[episode.target] += 1
        if seen[episode.target] <= count:
            chosen.append(episode)
    return chosen


def write_capped_all_examples(folder: Path, characters: int) -> None:
    """Write a copy of the all_examples baseline that puts at most this many characters of examples in its prompt."""
    shutil.copytree(bundled("baselines") / "all_examples", folder, dirs_exist_ok=True)
    source = folder / "harness.py"
    source.write_text(source.read_text().replace(f"] = {DEFAULT_CHARACTERS:_}", f"] = {characters:_}"))


def measure(folder: Path, splits: Splits, baselines: list[str]) -> str:
    """Run the baselines on these splits, and return the sizes of the splits and the table of results."""
    project = folder / "project"
    project.mkdir(parents=True, exist_ok=True)
    (project / FILE_NAME).write_text(SETTINGS)
    for split in SPLIT_NAMES:
        rows = [{"input": episode.input, "target": episode.target} for episode in splits[split]]
        (project / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    results = Comparison(project, folder / "comparison", baselines, evidence=[], seeds=0).run()
    sizes = ", ".join(f"{len(splits[split]):,} {split}" for split in SPLIT_NAMES)
    return f"{sizes}\n\n{scores.table(scores.BASELINE_COLUMNS, results['baselines'])}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="the folder for the projects")
    parser.add_argument("--data", type=Path, help="a data file to use in place of the diagnosis example")
    parser.add_argument("--baselines", nargs="+", default=BASELINES, choices=BASELINES, metavar="NAME")
    parser.add_argument("--search", type=int, help="run only this many search episodes")
    parser.add_argument("--heldout", type=int, help="run only this many held-out episodes")
    parser.add_argument("--characters", type=int, default=DEFAULT_CHARACTERS, help="the cap on all_examples' examples")
    parser.add_argument("--lessons", type=int, default=1, help="train examples of each label for the playbook")
    options = parser.parse_args()

    splits = standard_splits(options.out / "standard", options.data)
    splits["search"] = splits["search"][: options.search]
    splits["heldout"] = splits["heldout"][: options.heldout]

    capped_folder = options.out / "all_examples"
    write_capped_all_examples(capped_folder, options.characters)
    baselines = [name for name in options.baselines if name != "playbook"]
    baselines = [str(capped_folder) if name == "all_examples" else name for name in baselines]
    print(measure(options.out / "whole", splits, baselines), flush=True)

    # The playbook makes up to three model calls for each train example, so it gets only a few of them. BM25 is run on
    # the same few for comparison.
    if "playbook" in options.baselines:
        splits["train"] = first_of_each_label(splits["train"], options.lessons)
        print(measure(options.out / "few", splits, ["bm25", "playbook"]))


if __name__ == "__main__":
    main()
