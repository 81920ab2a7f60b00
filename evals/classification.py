"""Runs a whole search with the local model, and prints its report.

    python evals/classification.py DIR                                               the demo
    python evals/classification.py DIR --data banking77/train.csv [--image IMAGE]    a data file

It runs the commands that a user would, and their output has the figures under "Classification" in
docs/reference/results.md. The report sets the classifiers that call no model beside the winner.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path


def run_metaharness(*arguments: str | Path, cwd: Path | None = None) -> None:
    subprocess.run([sys.executable, "-m", "metaharness", *arguments], cwd=cwd, check=True)


def search_data_file(folder: Path, data: Path, image: str | None) -> None:
    """Make a project from a data file, and search with the default settings."""
    run_metaharness("init", folder, "--data", data)
    if image:
        settings = folder / "metaharness.toml"
        settings.write_text(settings.read_text().replace("[sandbox]", f'[sandbox]\nimage = "{image}"'))
    run_metaharness("search", cwd=folder)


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
    run_metaharness("report", cwd=options.folder)


if __name__ == "__main__":
    main()
