"""The figures in docs/reference/results.md: a whole search with the local model, and nearest neighbour beside it.

python evals/classification.py DIR                        the demo
python evals/classification.py DIR --data banking77/train.csv [--image IMAGE]

It needs Docker or bubblewrap.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

# No model: the label of the train example that the seed's own index ranks first.
NEAREST_NEIGHBOUR = """
import seed

class Harness(seed.Harness):
    def run(self, episode):
        return self.ctx.train[self.index.nearest(episode.input, 1)[0]].target
"""


def metaharness(folder: Path, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "metaharness", *arguments], cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--image", help="for an engine that cannot pull the standard image")
    options = parser.parse_args()
    folder, started = options.folder, time.monotonic()
    if options.data:
        metaharness(Path(), "init", folder, "--data", options.data)
        if options.image:
            settings = folder / "metaharness.toml"
            settings.write_text(settings.read_text().replace("[sandbox]", f'[sandbox]\nimage = "{options.image}"'))
        metaharness(folder, "search")
    else:
        metaharness(Path(), "demo", folder)
    print(f"\nThe whole job took {time.monotonic() - started:.0f} seconds.\n", flush=True)

    (folder / "nearest").mkdir()
    shutil.copy(folder / "harness/harness.py", folder / "nearest/seed.py")
    (folder / "nearest/harness.py").write_text(NEAREST_NEIGHBOUR)
    metaharness(folder, "submit", "nearest", "--name", "nearest-neighbour")
    metaharness(folder, "heldout", "nearest-neighbour")


if __name__ == "__main__":
    main()
