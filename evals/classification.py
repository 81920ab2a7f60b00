"""Runs a whole search with the local model, and then tests a nearest-neighbour classifier against its result.

    python evals/classification.py DIR                                               the demo
    python evals/classification.py DIR --data banking77/train.csv [--image IMAGE]    a data file

It runs the commands that a user would, and their output has the figures under "Classification" in
docs/reference/results.md. It needs Docker or bubblewrap.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

# This harness calls no model. It answers with the label of the train example that the seed's own index ranks first.
NEAREST_NEIGHBOUR = """
import seed

class Harness(seed.Harness):
    def run(self, episode):
        return self.ctx.train[self.index.nearest(episode.input, 1)[0]].target
"""


def run_metaharness(*arguments: str | Path, cwd: Path | None = None) -> None:
    subprocess.run([sys.executable, "-m", "metaharness", *arguments], cwd=cwd, check=True)


def search_data_file(folder: Path, data: Path, image: str | None) -> None:
    """Make a project from a data file, and search with the default settings."""
    run_metaharness("init", folder, "--data", data)
    if image:
        settings = folder / "metaharness.toml"
        settings.write_text(settings.read_text().replace("[sandbox]", f'[sandbox]\nimage = "{image}"'))
    run_metaharness("search", cwd=folder)


def compare_nearest_neighbour(folder: Path) -> None:
    """Submit the nearest-neighbour harness, and test it on the held-out episodes."""
    harness = folder / "nearest"
    shutil.copytree(folder / "harness", harness)
    (harness / "harness.py").rename(harness / "seed.py")
    (harness / "harness.py").write_text(NEAREST_NEIGHBOUR)
    run_metaharness("submit", harness.name, "--name", "nearest-neighbour", cwd=folder)
    run_metaharness("heldout", "nearest-neighbour", cwd=folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new folder for the project")
    parser.add_argument("--data", type=Path, help="a data file to use in place of the demo's")
    parser.add_argument("--image", help="for an engine that cannot pull the standard image")
    options = parser.parse_args()

    started = time.monotonic()
    if options.data:
        search_data_file(options.folder, options.data, options.image)
    else:
        run_metaharness("demo", options.folder)
    print(f"\nThe whole job took {time.monotonic() - started:.0f} seconds.\n", flush=True)
    compare_nearest_neighbour(options.folder)


if __name__ == "__main__":
    main()
