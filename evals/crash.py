"""Kills a search with SIGKILL at seeded random moments, resumes it, and compares it with an undisturbed one.

    python -m evals.crash [--searches 100] [--kills 1] [--sandbox bubblewrap | --image IMAGE]

The search has the agent proposer with notes and a smoke run; a broken, a repeated and a learning proposal; two model
calls an episode; and a held-out look. The model is scripted, and the dollar cap does not bind.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from evals.scripted import Body, Server, say
from metaharness import Project
from metaharness.archive.notes import read_notes
from metaharness.core.config import BudgetConfig
from metaharness.models.budget import Budget
from metaharness.project.files import ProjectFiles

COLOURS = ("red", "green", "blue", "amber")
SEED = """
class Harness:
    def __init__(self, ctx):
        self.ctx, self.cue = ctx, "Guess"

    def run(self, episode):
        draft = self.ctx.model(f"{self.cue}: {episode.input}", max_tokens=8).text
        return self.ctx.model(f"Check {episode.input} against {draft}", max_tokens=8).text
"""
LEARNER = f"{SEED}\n    def learn(self, episode, answer, feedback):\n        self.cue = 'Think'\n"
PROPOSALS = {1: {"broken": "def", "half": SEED.replace("Guess", "Skim")}, 2: {"again": SEED, "learner": LEARNER}}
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


def script(messages: list[Body]) -> Body:
    if messages[0]["role"] != "system":
        prompt = messages[0]["content"]
        knows = prompt.startswith(("Think", "Check")) or (prompt.startswith("Skim") and prompt.endswith("blue"))
        return say(prompt.split()[-1] if knows else "red")
    iteration = 2 if "c001" in messages[1]["content"] else 1
    proposals = PROPOSALS[iteration]
    steps = [
        [("run", {"command": f"echo iteration {iteration} >> notes/log"})],
        [("write", {"path": f"proposals/{name}/harness.py", "content": text}) for name, text in proposals.items()],
        [("smoke", {"name": list(proposals)[-1]})],
        [],
    ]
    return say("Next.", *steps[sum(message["role"] == "assistant" for message in messages)])


@dataclass(frozen=True)
class Ending:
    """`results` must be the same in every search. `in_flight` calls were never settled."""

    results: dict[str, Any]
    seconds: float
    calls: int
    in_flight: int
    stages: list[str]
    faults: list[str]


def _results(project: ProjectFiles) -> dict[str, Any]:
    archive = project.archive()
    queries = (
        "SELECT * EXCLUDE (commit_sha, created) FROM all_candidates",
        "SELECT * EXCLUDE (seconds) FROM all_episodes",
        "SELECT * FROM all_promotions",
        "SELECT * FROM all_iterations",
        'SELECT * EXCLUDE (data), json_merge_patch(data, \'{"seconds": null, "reused": null}\') FROM all_events',
    )
    settled = [charge for charge in archive.charges() if charge.settled]
    return {query: Project(project.root).query(f"{query} ORDER BY ALL", unseal=True).rows for query in queries} | {
        "sources": {name: candidate.tree for name, candidate in archive.candidates.items()},
        "notes": read_notes(archive),
        "paid": Counter((charge.role, charge.cost) for charge in settled),
        "iterations' tokens": [iteration.cost and iteration.cost.tokens for iteration in archive.iterations],
        "episodes counted": Budget(BudgetConfig(), archive).spent.episodes,
    }


def _stage(project: ProjectFiles) -> str:
    archive = project.archive()
    if not archive.candidates:
        return "starting"
    if archive.looks:
        return "publishing" if archive.looks[-1].verdicts else "held-out"
    return "evaluating" if archive.in_study("pending") else "proposing"


def _leftovers(family: list[psutil.Process], scratch: Path, pids: list[int], image: str | None) -> list[str]:
    def now() -> list[str]:
        alive = psutil.wait_procs(family, timeout=0)[1]
        found = [f"process {process.pid}" for process in alive if process.status() != psutil.STATUS_ZOMBIE]
        if image:
            import docker

            labels = ({"label": f"metaharness.pid={pid}"} for pid in pids)
            found += [c["Id"] for label in labels for c in docker.from_env().api.containers(all=True, filters=label)]
        return found + [path.name for path in scratch.iterdir()]

    deadline = time.monotonic() + 20
    while now() and time.monotonic() < deadline:
        time.sleep(0.1)
    return now()


def search(server: Server, moments: list[float], sandbox: str, image: str | None = None) -> Ending:
    """A search that is killed at each of `moments`, in seconds since it took the project's lock, and then ends."""
    with tempfile.TemporaryDirectory() as folder:
        root, scratch = Path(folder, "project"), Path(folder, "tmp")
        (root / "harness").mkdir(parents=True)
        scratch.mkdir()
        rows = [{"input": f"ticket {n} is {COLOURS[n % 4]}", "target": COLOURS[n % 4]} for n in range(44)]
        model = f'provider = "openai"\nname = "m"\nbase_url = "{server.url}"\nprice = {{ input = 1, output = 1 }}'
        place = f'image = "{image}"' if image else f'kind = "{sandbox}"'
        (root / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (root / "harness/harness.py").write_text(SEED)
        (root / "metaharness.toml").write_text(PROJECT.format(model=model, sandbox=place))
        kept = {name: value for name, value in os.environ.items() if re.match("PATH$|DOCKER_", name)}
        variables, lock = kept | {"HOME": folder, "TMPDIR": str(scratch)}, root / ".metaharness/lock"
        calls, tokens, stages, family, pids = server.calls, server.tokens, [], [], []
        for moment in [*moments, None]:
            command = [sys.executable, "-m", "metaharness", "search"]
            pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, cwd=root, env=variables, **pipes) as process:
                while process.poll() is None and not (lock.exists() and f" {process.pid})" in lock.read_text()):
                    time.sleep(0.002)
                started = time.monotonic()
                try:
                    said = process.communicate(timeout=moment)[1]
                except subprocess.TimeoutExpired:
                    family += psutil.Process(process.pid).children(recursive=True)
                    process.kill()
                    if process.wait() < 0:
                        stages.append(_stage(ProjectFiles(root)))
                pids.append(process.pid)
        seconds, project = time.monotonic() - started, ProjectFiles(root)
        charges = list(project.archive().charges())
        faults = (
            [f"exit status {process.returncode}: {said}"]
            if process.returncode
            else Project(root, progress=False).verify().faults
        )
        faults += [f"left behind: {name}" for name in _leftovers(family, scratch, pids, image)]
        faults += [f"half-written: {path.name}" for path in root.rglob(".writing-*")]
        faults += ["spend is below the server's count"] * (sum(c.cost.tokens for c in charges) < server.tokens - tokens)
        in_flight = sum(not charge.settled for charge in charges)
        return Ending(_results(project), seconds, server.calls - calls, in_flight, stages, faults)


def differences(ending: Ending, calm: Ending) -> list[str]:
    found = [f"differs in {name}" for name in calm.results if ending.results[name] != calm.results[name]]
    if ending.calls - calm.calls > ending.in_flight:
        found.append(f"{ending.calls - calm.calls} calls were paid again, and {ending.in_flight} were in flight")
    return ending.faults + found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--searches", type=int, default=100)
    parser.add_argument("--kills", type=int, default=1, help="in each search")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sandbox", default="bubblewrap")
    parser.add_argument("--image", help="run in Docker")
    options = parser.parse_args()
    chance, endings = random.Random(options.seed), list[Ending]()
    with Server(script, delay=0.01) as server:
        calm = search(server, [], options.sandbox, options.image)
        while len(endings) < options.searches:
            moments = [chance.uniform(0, calm.seconds / options.kills) for _ in range(options.kills)]
            ending = search(server, moments, options.sandbox, options.image)
            if ending.stages:  # else it had ended before its moment came
                endings.append(ending)
                print(len(endings), *ending.stages, *differences(ending, calm), file=sys.stderr, flush=True)
    same = sum(not differences(ending, calm) for ending in endings)
    print(f"{same} of {len(endings)} killed searches ended as the undisturbed one, which makes {calm.calls} calls.")
    print(f"Kills by stage: {dict(Counter(stage for ending in endings for stage in ending.stages))}.")
    repaid, in_flight = sum(e.calls - calm.calls for e in endings), sum(e.in_flight for e in endings)
    print(f"Calls sent again: {repaid}, of {in_flight} in flight.")
    sys.exit(same < len(endings) or bool(calm.faults))


if __name__ == "__main__":
    main()
