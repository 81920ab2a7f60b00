"""Measures throughput, latency and start-up time, and prints rows of the benchmarks in docs/reference/results.md.

    python -m evals.speed --image IMAGE [--inspect .venv/peers/bin/inspect] [--only throughput latency racing help]

Each figure is a ratio to a reference from the same run, such as Inspect AI on the same episodes. Episodes run in Docker
against a scripted model on loopback. Times are of whole commands unless a row says otherwise. Use an idle machine.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from evals.scripted import Server
from evals.timing import (
    METAHARNESS,
    ONE_CALL_HARNESS,
    Command,
    print_ratio,
    repeat_last_word,
    search_command,
    time_command,
    write_project,
)

THROUGHPUT_EPISODES = 2000
THROUGHPUT_REPEATS = 3
FRESH_CONTAINER_EPISODES = 64
LATENCY_EPISODES = 4000
LATENCY_SECONDS = 0.5
CONCURRENCY = 64
PROPOSAL_EPISODES = 100
RACING_CONCURRENCY = 16
RACING_REPEATS = 3
LATENCY_SPREAD = 0.5  # 9 calls in 10 then take from 0.2 to 1 s
# Whether each of an iteration's proposals is as good as the seed. The others get every episode wrong.
RACING_MIXES = {"none stopped": (True, True, True), "two stopped": (False, True, False), "all stopped": (False,) * 3}
HELP_REPEATS = 5

WRITE_PROPOSALS = """
import pathlib, sys
for number, source in enumerate(sys.argv[1:]):
    folder = pathlib.Path("proposals", f"p{number}")
    folder.mkdir()
    (folder / "harness.py").write_text(source)
"""

INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import generate

@task
def tickets():
    return Task(dataset=json_dataset("search.jsonl"), solver=generate(), scorer=match())
"""


def measure_throughput(sandbox: str, inspect: Path) -> None:
    """Compare episodes a second with Inspect AI's, and with those of a fresh container for each episode."""
    our_times = []
    inspect_times = []
    with Server(repeat_last_word) as server:
        run_inspect = partial(_evaluate_with_inspect, inspect, server)
        for _ in range(THROUGHPUT_REPEATS):
            our_times.append(_time_new_project(server, THROUGHPUT_EPISODES, sandbox, _evaluate_seed))
            inspect_times.append(_time_new_project(server, THROUGHPUT_EPISODES, sandbox, run_inspect))

        # This sample is small, so its rate leaves out the start of the command.
        _time_new_project(server, FRESH_CONTAINER_EPISODES, f'{sandbox}\nisolation = "fresh"', _evaluate_seed)
        fresh_rate = FRESH_CONTAINER_EPISODES / server.active_seconds

    our_rate = THROUGHPUT_EPISODES / median(our_times)
    inspect_rate = THROUGHPUT_EPISODES / median(inspect_times)
    detail = f"{our_rate:.0f} and {inspect_rate:.0f} episodes a second"
    print_ratio("Throughput, against Inspect AI", our_rate / inspect_rate, detail, at_least=3)
    detail = f"{our_rate:.0f} and {fresh_rate:.1f} a second"
    print_ratio("Throughput, against fresh containers", our_rate / fresh_rate, detail, at_least=30)


def measure_latency(sandbox: str) -> None:
    """With a slow model, compare episodes a second with the ideal rate."""
    settings = f"{sandbox}\n[search]\nconcurrency = {CONCURRENCY}"
    with Server(repeat_last_word, LATENCY_SECONDS) as server:
        command_seconds = _time_new_project(server, LATENCY_EPISODES, settings, _evaluate_seed)
    rate = LATENCY_EPISODES / server.active_seconds
    command_rate = LATENCY_EPISODES / command_seconds
    ideal_rate = CONCURRENCY / LATENCY_SECONDS
    detail = f"{rate:.0f} episodes a second from first call to last; {command_rate:.0f} over the whole command"
    print_ratio("Share of the ideal rate at 500 ms", rate / ideal_rate, detail, at_least=0.9)


def measure_racing(sandbox: str) -> None:
    """With a slow model, compare the time for each episode of three proposals, with racing and without."""
    for latency, spread, target in (("500 ms", 0, 1.3), ("varying latency", LATENCY_SPREAD, None)):
        unraced = _time_for_each_episode(sandbox, RACING_MIXES["none stopped"], spread, racing=False)
        for mix, are_good in RACING_MIXES.items():
            raced = _time_for_each_episode(sandbox, are_good, spread, racing=True)
            detail = f"{raced * 1000:.0f} and {unraced * 1000:.0f} ms an episode"
            print_ratio(
                f"Three proposals at {latency}, raced against not: {mix}", raced / unraced, detail, at_most=target
            )


def measure_start_up(inspect: Path) -> None:
    """Compare the time that `--help` takes with Inspect AI's."""
    ours = _time_help(METAHARNESS)
    theirs = _time_help(inspect)
    print_ratio("`--help`, against Inspect AI's", ours / theirs, f"{ours:.2f} s and {theirs:.2f} s", at_most=0.2)


def _time_new_project(server: Server, episodes: int, settings: str, evaluate: Callable[[Path], float]) -> float:
    """Return the seconds that `evaluate` takes on a new project, and check that it made one call for each episode."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_project(root, server, episodes, settings)
        server.reset()
        seconds = evaluate(root)
    if server.calls != episodes:
        raise RuntimeError(f"{episodes} episodes made {server.calls} calls")
    return seconds


def _evaluate_seed(root: Path) -> float:
    return time_command(search_command(candidates=0), root).seconds


def _evaluate_with_inspect(inspect: Path, server: Server, root: Path) -> float:
    (root / "tickets.py").write_text(INSPECT_TASK)
    options = ["--model", "openai-api/loopback/m", "--max-connections", "16", "--max-tokens", "8", "--display", "none"]
    command: Command = [inspect, "eval", "tickets.py", *options]
    variables = {"LOOPBACK_BASE_URL": server.url, "LOOPBACK_API_KEY": "dummy"}
    return time_command(command, root, variables=variables).seconds


def _time_for_each_episode(sandbox: str, are_good: Sequence[bool], spread: float, *, racing: bool) -> float:
    """Return the median time for each episode, over several searches of one iteration."""
    with Server(repeat_last_word, LATENCY_SECONDS, spread) as server:
        return median(_time_proposals(server, sandbox, are_good, racing=racing) for _ in range(RACING_REPEATS))


def _time_proposals(server: Server, sandbox: str, are_good: Sequence[bool], *, racing: bool) -> float:
    """Return the seconds from the first model call of an iteration's proposals to the last, for each episode run."""
    sources = []
    for number, is_good in enumerate(are_good):
        source = ONE_CALL_HARNESS if is_good else ONE_CALL_HARNESS.replace(".text", ".text[::-1]")
        sources.append(f"{source}# Proposal {number}.")
    proposer = f'[proposer]\nkind = "command"\ncommand = {json.dumps(["python3", "-c", WRITE_PROPOSALS, *sources])}'
    search = f"[search]\nconcurrency = {RACING_CONCURRENCY}\nracing = {str(racing).lower()}\ncache = false"
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_project(root, server, PROPOSAL_EPISODES, f"{sandbox}\n{search}\n{proposer}")
        _evaluate_seed(root)
        server.reset()
        timing = time_command(search_command(candidates=len(sources)), root)
    stopped = sum("raced_out" in line for _, line in timing.lines)
    if stopped != are_good.count(False):
        raise RuntimeError(f"{stopped} proposals were stopped, and {are_good.count(False)} should have been")
    return server.active_seconds / server.calls


def _time_help(program: str | Path) -> float:
    return median(time_command([program, "--help"], Path()).seconds for _ in range(HELP_REPEATS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image", default="python:3.12-slim", help="the Docker image in which episodes run")
    parser.add_argument(
        "--inspect", type=Path, default=Path(sys.prefix, "peers/bin/inspect"), help="the path of Inspect AI's command"
    )
    parser.add_argument(
        "--only", nargs="+", default=["throughput", "latency", "racing", "help"], help="the parts to run"
    )
    options = parser.parse_args()

    sandbox = f'[sandbox]\nimage = "{options.image}"'
    inspect = options.inspect.absolute()
    if "throughput" in options.only:
        measure_throughput(sandbox, inspect)
    if "latency" in options.only:
        measure_latency(sandbox)
    if "racing" in options.only:
        measure_racing(sandbox)
    if "help" in options.only:
        measure_start_up(inspect)


if __name__ == "__main__":
    main()
