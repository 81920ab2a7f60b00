"""What the benchmarks share: a one-call project, and commands that are timed in a cleaned environment."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evals.scripted import Body, Server, say

METAHARNESS = str(Path(sys.executable).with_name("metaharness"))
HARNESS = """
class Harness:
    def __init__(self, ctx):
        self.ctx = ctx

    def run(self, episode):
        return self.ctx.model(episode.input, max_tokens=8).text
"""
PROPOSE = (
    "mkdir proposals/p; (cat archive/candidates/c000/source/harness.py; head -1 BRIEF.md) > proposals/p/harness.py"
)
# A process starts with its parent's peak memory on record, so one that is weighed gets a small parent.
_WEIGH = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[2:])
open(sys.argv[1], "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(status)
"""


def last_word(messages: list[Body]) -> Body:
    return say(messages[-1]["content"].split()[-1])


def write_project(root: Path, server: Server, episodes: int, settings: str, harness: str = HARNESS) -> Path:
    (root / "harness").mkdir(parents=True)
    (root / "harness/harness.py").write_text(harness)
    for name, numbers in (("search", range(episodes)), ("heldout", range(-20, 0))):
        rows = ({"input": f"{name} ticket {n} is colour{n % 4}", "target": f"colour{n % 4}"} for n in numbers)
        (root / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    task = '[task]\nkind = "classification"\nsearch = "search.jsonl"\nheldout = "heldout.jsonl"'
    model = f'[model]\nprovider = "openai"\nname = "m"\nbase_url = "{server.url}"\nprice = {{ input = 1, output = 1 }}'
    (root / "metaharness.toml").write_text(f"{task}\n{model}\n{settings}\n")
    return root


@dataclass(frozen=True)
class Timed:
    """`lines` are its output and errors, each with the second at which it came."""

    seconds: float
    megabytes: float
    lines: list[tuple[float, str]]


def timed(command: Sequence[str | Path], folder: Path, weigh: bool = False, /, **variables: str) -> Timed:
    kept = {name: value for name, value in os.environ.items() if re.match("PATH$|DOCKER_", name)}
    with tempfile.TemporaryDirectory() as home:
        environment, started = kept | variables | {"HOME": home, "LANG": "C.UTF-8"}, time.monotonic()
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        peak = Path(home, "peak")
        command = [sys.executable, "-c", _WEIGH, peak, *command] if weigh else command
        with subprocess.Popen(command, cwd=folder, env=environment, text=True, **output) as process:  # type: ignore[call-overload]
            lines = [(time.monotonic() - started, line) for line in process.stdout]
            status, seconds = process.wait(), time.monotonic() - started
        megabytes = int(peak.read_text()) / 1024 if peak.exists() else 0
    if status:
        raise RuntimeError("".join(line for _, line in lines))
    return Timed(seconds, megabytes, lines)


def verdict(work: str, ratio: float, detail: str, *, least: float | None = None, most: float | None = None) -> None:
    holds = (least is None or ratio >= least) and (most is None or ratio <= most)
    target = f"at least {least:g}" if least is not None else f"at most {most:g}" if most is not None else "none"
    print(f"| {work} | {ratio:.3g} | {target}{'' if holds else ': MISSED'} | {detail} |", flush=True)
