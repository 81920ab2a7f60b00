"""An archive of 1,000 candidates against one of 100, and a query over its million events.

    python -m evals.scale [--keep DIR]

Each archive starts as a real search of one candidate on 100 episodes, with ten events each. Copies of it, with other
scores and costs, are added through the archive's own code. Ten real iterations then run on top, without racing or the
cache, so that each does the same work.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, build_opener

import duckdb

from evals.bed import HARNESS, METAHARNESS, PROPOSE, Timed, last_word, timed, verdict, write_project
from evals.scripted import Server
from metaharness.archive.candidates import add_candidate
from metaharness.archive.lock import locked
from metaharness.archive.result_writer import store_traces
from metaharness.core.files.trees import File
from metaharness.core.records import Charge, Draft, Iteration
from metaharness.project.files import ProjectFiles

ITERATIONS = 10
LOGGING = HARNESS.replace("        return", "        [self.ctx.log(step=step) for step in range(6)]\n        return")
SETTINGS = f"""
[sandbox]
kind = "bubblewrap"
[search]
racing = false
cache = false
[proposer]
kind = "command"
command = {json.dumps(["sh", "-c", PROPOSE])}
"""
QUERY = "SELECT candidate, kind, count(*) AS n FROM events GROUP BY ALL ORDER BY n DESC, candidate, kind LIMIT 20"
PAGES = ("", "candidates", "candidates/best", "compare", "iterations", "sql?q=FROM+candidates+LIMIT+50")
BARE = "import duckdb, sys; print(duckdb.connect(sys.argv[1], read_only=True).execute(sys.argv[2]).fetchall())"


def _search(root: Path, candidates: int) -> Timed:
    return timed([METAHARNESS, "search", "--candidates", str(candidates), "--no-heldout"], root, True)


def _fill(project: ProjectFiles, candidates: int) -> None:
    chance = random.Random(0)
    with locked(project.layout, "scale"):
        archive = project.archive()
        seed, charges = project.find("seed"), list(archive.charges())
        runs = [(result, archive.trace(result)) for result in archive.results(seed, "search").values()]
        ids, standing = count(len(charges) + 1), archive.status_record(seed)
        assert standing is not None
        for number in range(1, candidates + 1):
            tree = archive.repository.store({"harness.py": File(f"{LOGGING}# copy {number}".encode())})
            draft = Draft(name=f"copy-{number}", tree=tree, origin="command", parents=[seed.id], hypothesis="A copy.")
            made = Iteration(number=number, study=standing.study, proposer="command", drafts=[draft], files_read=[])
            archive.record(made)
            candidate = add_candidate(archive, draft, "evaluated", "", number)
            skill, tokens = chance.gauss(0.55, 0.1), chance.randrange(5, 500)
            copies = []
            for result, trace in runs:
                score, cost = float(chance.random() < skill), result.cost.model_copy(update={"input_tokens": tokens})
                changes = {"candidate": candidate.id, "tree": tree, "score": score, "cost": cost}
                copies.append((result.model_copy(update=changes), [*trace[:-1], trace[-1] | {"score": score}]))
            archive.all_results.add(store_traces(archive.layout, copies))
            paid: list[Charge] = [charge.model_copy(update={"id": next(ids)}) for charge in charges]
            archive.spend.append(*(charge.model_copy(update={"settled": False}) for charge in paid), *paid)


@dataclass(frozen=True)
class Measures:
    iteration: float
    rest: float  # of the command: opening the archive, checking its seal, and publishing it
    megabytes: float
    rebuilding: float  # megabytes
    disk: float
    first_page: float
    page: float


def measure(root: Path, server: Server, candidates: int) -> Measures:
    _search(write_project(root, server, 100, SETTINGS, LOGGING), 0)
    _fill(ProjectFiles(root), candidates - ITERATIONS)
    rebuilt = _search(root, 0)  # which audits the copies, and builds all of the database
    run = _search(root, candidates)
    judged = [second for second, line in run.lines if re.match(r"c\d+ \S+: score", line)]
    iteration = median(later - earlier for earlier, later in pairwise(judged))
    disk = sum(path.stat().st_blocks for path in root.rglob("*")) / 2048
    rest = run.seconds - iteration * ITERATIONS
    return Measures(iteration, rest, run.megabytes, rebuilt.megabytes, disk, *viewing(root))


def viewing(root: Path) -> tuple[float, float]:
    """The seconds from starting the viewer to its first page, and then those of its slowest page."""

    def fetched(address: str) -> float:
        started = time.monotonic()
        with build_opener(ProxyHandler({})).open(address) as page:
            page.read()
        return time.monotonic() - started

    started, command = time.monotonic(), [METAHARNESS, "view", "--port", "0"]
    with subprocess.Popen(command, cwd=root, env={"HOME": str(root.parent)}, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            fetched(home := process.stdout.readline().split()[1].decode())
            first = time.monotonic() - started
            return first, max(median(fetched(home + page) for _ in range(5)) for page in PAGES)
        finally:
            process.terminate()


def query(root: Path) -> None:
    native = root / "native.duckdb"
    with duckdb.connect(native) as database:
        database.execute(f"ATTACH '{ProjectFiles(root).layout.database}' AS ours (READ_ONLY)")
        ((events,),) = database.execute("CREATE OR REPLACE TABLE events AS FROM ours.stored.events").fetchall()
    commands = [[METAHARNESS, "sql", QUERY], [sys.executable, "-c", BARE, str(native), QUERY]]
    rounds = [[timed(command, root).seconds for command in commands] for _ in range(15)]
    ours, bare = map(median, zip(*rounds, strict=True))
    verdict(f"A query over {events:,} events", ours / bare, f"{ours:.2f} s and {bare:.2f} s", most=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the archives")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Server(last_word) as server:
        folder = (options.keep or Path(scratch)).absolute()
        few, many = (measure(folder / str(candidates), server, candidates) for candidates in (100, 1000))
        for work, name, unit, most in (
            ("An iteration", "iteration", "s", 1.5),
            ("Peak memory", "megabytes", "MB", 1.5),
            ("Peak memory, building the whole database", "rebuilding", "MB", 1.5),
            ("Disk", "disk", "MB", 10),
            ("Opening, checking the seal and publishing, once a search", "rest", "s", None),
            ("The viewer's start", "first_page", "s", None),
            ("The viewer's slowest page", "page", "s", 3),
        ):
            large, small = getattr(many, name), getattr(few, name)
            verdict(f"{work}, 1,000 against 100", large / small, f"{large:.4g} and {small:.4g} {unit}", most=most)
        query(folder / "1000")


if __name__ == "__main__":
    main()
