"""Measures whether a search that is killed and resumed ends exactly as one that was left alone.

    python -m evals.crash [--searches 100] [--kills 1] [--sandbox bubblewrap | --image IMAGE]

Each search is killed with SIGKILL at seeded random moments, and the same command is then run again. Its archive is
compared with that of an undisturbed search. It must also leave nothing behind, and may repeat only the model calls that
were in flight at a kill. This prints the figures under "Crashes" in docs/reference/results.md.

The search covers many kinds of work. The agent proposer keeps notes and does a smoke run. One proposal is broken, one
is a duplicate, and one learns from train episodes. Each episode makes two model calls, and there is a held-out stage.
The model is scripted, and the dollar limit is never reached.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from evals.scripted import Message, Server, ToolCall, reply
from evals.timing import clean_environment
from metaharness import Project
from metaharness.archive.layout import FOLDER
from metaharness.archive.notes import read_notes
from metaharness.archive.store import Archive
from metaharness.core.config import BudgetConfig
from metaharness.models.budget import Budget

COLOURS = ("red", "green", "blue", "amber")
ROWS = 44
CLEANUP_SECONDS = 20  # how long a killed search's processes, containers and files may take to go

SEED = """
class Harness:
    def __init__(self, ctx):
        self.ctx, self.cue = ctx, "Guess"

    def run(self, episode):
        draft = self.ctx.model(f"{self.cue}: {episode.input}", max_tokens=8).text
        return self.ctx.model(f"Check {episode.input} against {draft}", max_tokens=8).text
"""
LEARNER = f"""{SEED}
    def learn(self, episode, answer, feedback):
        self.cue = 'Think'
"""
# The source of each proposal, by iteration and name.
PROPOSALS = {
    1: {"broken": "def", "half": SEED.replace("Guess", "Skim")},
    2: {"again": SEED, "learner": LEARNER},
}
PROJECT = """
[task]
kind = "classification"
data = "data.jsonl"
sizes = {{ search = 12, heldout = 24 }}
[model]
{model}
[proposer]
kind = "agent"
[proposer.model]
{model}
[sandbox]
{sandbox}
[search]
concurrency = 4
[budget]
candidates = 4
usd = 1000
"""
# These leave out what may differ between two runs: times, commit hashes, and whether a reply came from the cache.
COMPARED_QUERIES = (
    "SELECT * EXCLUDE (commit_sha, created) FROM all_candidates",
    "SELECT * EXCLUDE (seconds) FROM all_episodes",
    "SELECT * FROM all_promotions",
    "SELECT * FROM all_iterations",
    'SELECT * EXCLUDE (data), json_merge_patch(data, \'{"seconds": null, "reused": null}\') FROM all_events',
)


def script(messages: list[Message]) -> Message:
    """Play both models. Only the proposer's conversation starts with a system message."""
    if messages[0]["role"] == "system":
        return _reply_to_proposer(messages)
    return _reply_to_harness(messages[0]["content"])


def _reply_to_harness(prompt: str) -> Message:
    """Reply with the prompt's last word or with "red", so that the word that starts the prompt decides the score."""
    always_knows = prompt.startswith(("Think", "Check"))
    knows_this_one = prompt.startswith("Skim") and prompt.endswith("blue")
    return reply(prompt.split()[-1] if always_knows or knows_this_one else "red")


def _reply_to_proposer(messages: list[Message]) -> Message:
    """Take the agent's next turn: add a note, write the proposals, do a smoke run of the last one, and stop."""
    brief = messages[1]["content"]
    iteration = 2 if "c001" in brief else 1
    proposals = PROPOSALS[iteration]
    turns: list[list[ToolCall]] = [
        [("run", {"command": f"echo iteration {iteration} >> notes/log"})],
        [("write", {"path": f"proposals/{name}/harness.py", "content": text}) for name, text in proposals.items()],
        [("smoke", {"name": list(proposals)[-1]})],
        [],
    ]
    turns_taken = sum(message["role"] == "assistant" for message in messages)
    return reply("Next.", *turns[turns_taken])


@dataclass(frozen=True)
class SearchOutcome:
    """How a search ended, after any kills."""

    results: dict[str, Any]  # what must be the same in every search, by name
    seconds: float  # of the last command, from when it took the project's lock
    calls: int  # that the server answered
    in_flight: int  # the calls that were sent and never settled
    stages: list[str]  # what the search was doing at each kill
    faults: list[str]


@dataclass(frozen=True)
class _CommandRun:
    """One run of `metaharness search`, which may have been killed."""

    pid: int
    exit_status: int
    errors: str
    seconds: float
    was_killed: bool
    descendants: list[psutil.Process]  # at the moment of the kill


def search(server: Server, moments: list[float], sandbox: str, image: str | None = None) -> SearchOutcome:
    """Run a search in a new project, kill it once for each of `moments`, and then let it finish.

    A moment is in seconds since the command took the project's lock. With `image`, the sandbox is Docker.
    """
    calls_before = server.calls
    tokens_before = server.tokens
    with tempfile.TemporaryDirectory() as home:
        root = Path(home, "project")
        _write_project(root, server, sandbox, image)
        scratch = Path(home, "tmp")
        scratch.mkdir()
        environment = clean_environment(home) | {"TMPDIR": str(scratch)}

        runs = []
        stages = []
        for moment in [*moments, None]:
            run = _run_search_command(root, environment, kill_after=moment)
            runs.append(run)
            if run.was_killed:
                stages.append(_stage(Archive(root / FOLDER)))

        last_run = runs[-1]
        charges = list(Archive(root / FOLDER).charges())
        if last_run.exit_status:
            faults = [f"exit status {last_run.exit_status}: {last_run.errors}"]
        else:
            faults = Project(root, progress=False).verify().faults
        faults += [f"left behind: {name}" for name in _wait_for_cleanup(runs, scratch, in_docker=bool(image))]
        faults += [f"half-written: {path.name}" for path in root.rglob(".writing-*")]
        if sum(charge.cost.tokens for charge in charges) < server.tokens - tokens_before:
            faults.append("spend is below the server's count")

        return SearchOutcome(
            results=_compared_results(root),
            seconds=last_run.seconds,
            calls=server.calls - calls_before,
            in_flight=sum(not charge.settled for charge in charges),
            stages=stages,
            faults=faults,
        )


def differences(killed: SearchOutcome, undisturbed: SearchOutcome) -> list[str]:
    """Return the faults of a killed search, and the ways in which it differs from the undisturbed one."""
    found = list(killed.faults)
    for name, expected in undisturbed.results.items():
        if killed.results[name] != expected:
            found.append(f"differs in {name}")
    repeated_calls = killed.calls - undisturbed.calls
    if repeated_calls > killed.in_flight:
        found.append(f"{repeated_calls} calls were paid again, and {killed.in_flight} were in flight")
    return found


def _write_project(root: Path, server: Server, sandbox: str, image: str | None) -> None:
    (root / "harness").mkdir(parents=True)
    (root / "harness/harness.py").write_text(SEED)
    rows = [{"input": f"ticket {n} is {COLOURS[n % 4]}", "target": COLOURS[n % 4]} for n in range(ROWS)]
    (root / "data.jsonl").write_text("\n".join(json.dumps(row) for row in rows))
    sandbox_settings = f'image = "{image}"' if image else f'kind = "{sandbox}"'
    (root / "metaharness.toml").write_text(PROJECT.format(model=server.model_settings, sandbox=sandbox_settings))


def _run_search_command(root: Path, environment: dict[str, str], kill_after: float | None) -> _CommandRun:
    command = [sys.executable, "-m", "metaharness", "search"]
    errors = ""
    descendants = []
    was_killed = False
    with subprocess.Popen(
        command, cwd=root, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not _holds_lock(process.pid, root):
            time.sleep(0.002)
        started = time.monotonic()
        try:
            _, errors = process.communicate(timeout=kill_after)
        except subprocess.TimeoutExpired:
            descendants = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            was_killed = process.wait() < 0  # It may have ended by itself just before the signal.
    seconds = time.monotonic() - started
    return _CommandRun(process.pid, process.returncode, errors, seconds, was_killed, descendants)


def _holds_lock(pid: int, root: Path) -> bool:
    """Say whether the lock file names this process. Testing the lock itself would contend with the search."""
    lock = root / FOLDER / "lock"
    return lock.exists() and f"(process {pid})" in lock.read_text()


def _stage(archive: Archive) -> str:
    """Name what the search was doing when it last wrote to the archive."""
    if not archive.candidates:
        return "starting"
    if archive.looks:
        return "publishing" if archive.looks[-1].verdicts else "held-out"
    return "evaluating" if archive.in_study("pending") else "proposing"


def _compared_results(root: Path) -> dict[str, Any]:
    project = Project(root, progress=False)
    archive = Archive(root / FOLDER)
    results: dict[str, Any] = {}
    for query in COMPARED_QUERIES:
        results[query] = project.query(f"{query} ORDER BY ALL", unseal=True).rows
    results["sources"] = {name: candidate.tree for name, candidate in archive.candidates.items()}
    results["notes"] = read_notes(archive)
    results["paid"] = Counter((charge.role, charge.cost) for charge in archive.charges() if charge.settled)
    results["iterations' tokens"] = [each.cost.tokens if each.cost else None for each in archive.iterations]
    results["episodes counted"] = Budget(BudgetConfig(), archive).spent.episodes
    return results


def _wait_for_cleanup(runs: list[_CommandRun], scratch: Path, *, in_docker: bool) -> list[str]:
    """Wait for the commands' processes, containers and temporary files to go, and name those that stay."""
    deadline = time.monotonic() + CLEANUP_SECONDS
    while True:
        leftovers = [path.name for path in scratch.iterdir()]
        for run in runs:
            leftovers += _live_processes(run.descendants)
            if in_docker:
                leftovers += _containers_of(run.pid)
        if not leftovers or time.monotonic() >= deadline:
            return leftovers
        time.sleep(0.1)


def _live_processes(processes: list[psutil.Process]) -> list[str]:
    _, alive = psutil.wait_procs(processes, timeout=0)
    return [f"process {process.pid}" for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def _containers_of(pid: int) -> list[str]:
    import docker

    containers = docker.from_env().api.containers(all=True, filters={"label": f"metaharness.pid={pid}"})
    return [container["Id"] for container in containers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--searches", type=int, default=100, help="how many searches to kill")
    parser.add_argument("--kills", type=int, default=1, help="how often to kill each search")
    parser.add_argument("--seed", type=int, default=0, help="the random seed for the moments of the kills")
    parser.add_argument("--sandbox", default="bubblewrap")
    parser.add_argument("--image", help="run in Docker, with this image")
    options = parser.parse_args()

    rng = random.Random(options.seed)
    outcomes: list[SearchOutcome] = []
    with Server(script, delay=0.01) as server:
        undisturbed = search(server, [], options.sandbox, options.image)
        while len(outcomes) < options.searches:
            moments = [rng.uniform(0, undisturbed.seconds / options.kills) for _ in range(options.kills)]
            outcome = search(server, moments, options.sandbox, options.image)
            if outcome.stages:  # A search that ended before it could be killed does not count.
                outcomes.append(outcome)
                print(len(outcomes), *outcome.stages, *differences(outcome, undisturbed), file=sys.stderr, flush=True)

    same = sum(not differences(outcome, undisturbed) for outcome in outcomes)
    kills_by_stage = Counter(stage for outcome in outcomes for stage in outcome.stages)
    repeated_calls = sum(outcome.calls - undisturbed.calls for outcome in outcomes)
    in_flight = sum(outcome.in_flight for outcome in outcomes)
    print(
        f"{same} of {len(outcomes)} killed searches ended as the undisturbed one, "
        f"which makes {undisturbed.calls} calls."
    )
    print(f"Kills by stage: {dict(kills_by_stage)}.")
    print(f"Calls sent again: {repeated_calls}, of {in_flight} in flight.")
    if same < len(outcomes) or undisturbed.faults:
        sys.exit(1)


if __name__ == "__main__":
    main()
