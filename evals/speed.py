"""Throughput, latency and start-up, each beside its peer in one run. It prints rows of docs/reference/results.md.

    python -m evals.speed --image IMAGE [--inspect .venv/peers/bin/inspect] [--only throughput latency help]

Times are of whole commands, and the median of three, unless a row says otherwise. Run it on an idle machine.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from evals.bed import METAHARNESS, PROPOSE, last_word, timed, verdict, write_project
from evals.scripted import Server

EPISODES, FRESH_SAMPLE = 2000, 64
SLOW_EPISODES, LATENCY, AT_ONCE = 4000, 0.5, 64
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import generate

@task
def tickets():
    return Task(dataset=json_dataset("search.jsonl"), solver=generate(), scorer=match())
"""


def _run(server: Server, episodes: int, settings: str, command: Callable[[Path], float]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        server.reset()
        seconds = command(write_project(Path(folder), server, episodes, settings))
    if server.calls != episodes:
        raise RuntimeError(f"{episodes} episodes made {server.calls} calls")
    return seconds


def _search(root: Path) -> float:
    return timed([METAHARNESS, "search", "--candidates", "0", "--no-heldout"], root).seconds


def throughput(docker: str, inspect: Path) -> None:
    def peer(root: Path) -> float:
        (root / "tickets.py").write_text(INSPECT_TASK)
        options = ["--model", "openai-api/loopback/m", "--max-connections", "16", "--max-tokens", "8"]
        command: list[str | Path] = [inspect, "eval", "tickets.py", *options, "--display", "none"]
        return timed(command, root, LOOPBACK_BASE_URL=server.url, LOOPBACK_API_KEY="dummy").seconds

    with Server(last_word) as server:
        pairs = [[_run(server, EPISODES, docker, command) for command in (_search, peer)] for _ in range(3)]
        _run(server, FRESH_SAMPLE, f'{docker}\nisolation = "fresh"', _search)
        fresh = FRESH_SAMPLE / server.span
    ours, theirs = (EPISODES / median(side) for side in zip(*pairs, strict=True))
    verdict("Throughput, against Inspect AI", ours / theirs, f"{ours:.0f} and {theirs:.0f} episodes a second", least=3)
    verdict("Throughput, against fresh containers", ours / fresh, f"{ours:.0f} and {fresh:.1f} a second", least=30)


def latency(docker: str) -> None:
    with Server(last_word, LATENCY) as server:
        whole = _run(server, SLOW_EPISODES, f"{docker}\n[search]\nconcurrency = {AT_ONCE}", _search)
    rate = SLOW_EPISODES / server.span
    detail = f"{rate:.0f} episodes a second from first call to last; {SLOW_EPISODES / whole:.0f} over the whole command"
    verdict("Share of the ideal rate at 500 ms", rate * LATENCY / AT_ONCE, detail, least=0.9)
    raced, unraced = (_proposal(docker, racing) for racing in ("true", "false"))
    verdict("A proposal's 100 such episodes, raced against not", raced / unraced, f"{raced:.1f} s and {unraced:.1f} s")


def _proposal(docker: str, racing: str) -> float:
    """From its first call to its last. It is as good as the seed, so it passes every check."""
    search = f"[search]\nconcurrency = {AT_ONCE}\nracing = {racing}\ncache = false"
    settings = f'{docker}\n{search}\n[proposer]\nkind = "command"\ncommand = {json.dumps(["sh", "-c", PROPOSE])}'
    with Server(last_word, LATENCY) as server, tempfile.TemporaryDirectory() as folder:
        _search(root := write_project(Path(folder), server, 100, settings))
        server.reset()
        timed([METAHARNESS, "search", "--candidates", "1", "--no-heldout"], root)
    return server.span


def start_up(inspect: Path) -> None:
    ours, theirs = (
        median(timed([tool, "--help"], Path()).seconds for _ in range(5)) for tool in (METAHARNESS, inspect)
    )
    verdict("`--help`, against Inspect AI's", ours / theirs, f"{ours:.2f} s and {theirs:.2f} s", most=0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--image", default="python:3.12-slim")
    parser.add_argument("--inspect", type=Path, default=Path(sys.prefix, "peers/bin/inspect"))
    parser.add_argument("--only", nargs="+", default=["throughput", "latency", "help"])
    options = parser.parse_args()
    docker, inspect = f'[sandbox]\nimage = "{options.image}"', options.inspect.absolute()
    if "throughput" in options.only:
        throughput(docker, inspect)
    if "latency" in options.only:
        latency(docker)
    if "help" in options.only:
        start_up(inspect)


if __name__ == "__main__":
    main()
