"""Prints the figures in docs/examples/baselines.md: every table baseline, with the local model.

python -m evals.baselines OUT                               diagnosis
python -m evals.baselines OUT --data banking77/train.csv

The same command resumes, and a larger --heldout goes on from a smaller one.
"""

import argparse
import json
import shutil
from collections import Counter
from pathlib import Path

from evals import scores
from evals.comparison import BASELINES, Comparison
from metaharness import Project
from metaharness.core.config import FILE_NAME
from metaharness.core.config.file import load_config
from metaharness.core.records import Episode
from metaharness.core.resources import bundled
from metaharness.tasks import load_task
from metaharness.tasks.splits import split_episodes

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


def standard_splits(folder: Path, data: Path | None) -> dict[str, list[Episode]]:
    """As `demo` or `init --data` makes them, each in the order of its episodes' hashes."""
    if not folder.exists() and data:
        Project.init(folder, data=data, progress=False)
    elif not folder.exists():
        Project.init(folder, example="diagnosis", progress=False)
    config = load_config(folder / FILE_NAME).task
    splits = split_episodes(load_task(config, folder, lambda event: None), config, [])
    return {split: [item.episode for item in items] for split, items in splits.items.items()}


def first_of_each_label(episodes: list[Episode], count: int) -> list[Episode]:
    seen, kept = Counter[str](), []
    for episode in episodes:
        seen[episode.target] += 1
        kept += [episode] * (seen[episode.target] <= count)
    return kept


def capped_all_examples(folder: Path, characters: int) -> Path:
    shutil.copytree(bundled("baselines") / "all_examples", folder, dirs_exist_ok=True)
    source = folder / "harness.py"
    source.write_text(source.read_text().replace("] = 4_000_000", f"] = {characters:_}"))
    return folder


def measure(folder: Path, splits: dict[str, list[Episode]], baselines: list[str]) -> str:
    (project := folder / "project").mkdir(parents=True, exist_ok=True)
    (project / FILE_NAME).write_text(SETTINGS)
    for split in ("train", "search", "heldout"):
        rows = ({"input": episode.input, "target": episode.target} for episode in splits[split])
        (project / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    found = Comparison(project, folder / "arms", baselines, [], 0).run()
    sizes = ", ".join(f"{len(splits[split]):,} {split}" for split in ("train", "search", "heldout"))
    return f"{sizes}\n\n{scores.table(scores.BASELINE_COLUMNS, found['baselines'])}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--baselines", nargs="+", default=BASELINES, choices=BASELINES, metavar="NAME")
    parser.add_argument("--search", type=int, help="run only so many search episodes")
    parser.add_argument("--heldout", type=int, help="run only so many held-out episodes")
    parser.add_argument("--characters", type=int, default=4_000_000, help="all_examples' knob")
    parser.add_argument("--lessons", type=int, default=1, help="train examples of each label for the playbook")
    options = parser.parse_args()
    splits = standard_splits(options.out / "standard", options.data)
    splits |= {"search": splits["search"][: options.search], "heldout": splits["heldout"][: options.heldout]}

    capped = str(capped_all_examples(options.out / "all_examples", options.characters))
    whole = [capped if name == "all_examples" else name for name in options.baselines if name != "playbook"]
    print(measure(options.out / "whole", splits, whole), flush=True)
    if "playbook" not in options.baselines:
        return
    # Learning takes up to three calls for each example, so it gets few of them. BM25 on the same few is its yardstick.
    splits["train"] = first_of_each_label(splits["train"], options.lessons)
    print(measure(options.out / "few", splits, ["bm25", "playbook"]))


if __name__ == "__main__":
    main()
