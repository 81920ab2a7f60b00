"""Replays a search whose scores are known through metaharness's own `Race`, on a real archive. No harness is run."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from metaharness.archive.store import Archive
from metaharness.core.config import FILE_NAME
from metaharness.core.records import Candidate, CandidateState, CandidateStatus, Cost, Result, Study, digest
from metaharness.evaluation.batch import wave_end
from metaharness.evaluation.data import Run
from metaharness.evaluation.training import SMOKE_EPISODES
from metaharness.project.files import ProjectFiles
from metaharness.search.racing import Race

_PROJECT_FILE = """
[task]
kind = "classification"
data = "rows.csv"
input = "text"
target = "label"
sizes = {{ search = {episodes}, heldout = 2 }}
"""


@dataclass(frozen=True)
class Harness:
    scores: list[float]  # on every episode, whether or not racing would run it
    parent: int | None = None  # its position in the search
    tokens: int = 0  # an episode

    @property
    def score(self) -> float:
        return fmean(self.scores)


@dataclass
class Raced:
    """How far a harness has got."""

    harness: Harness
    candidate: Candidate
    runs: int = 0
    finished: bool = False


class ReplayProject:
    """A project with the default settings and `episodes` search episodes, in which many searches can be replayed."""

    def __init__(self, folder: Path, episodes: int, concurrency: int = 1) -> None:
        (folder / FILE_NAME).write_text(_PROJECT_FILE.format(episodes=episodes))
        rows = [f"{digest(row)},{row % 2}\n" for row in range(episodes + 4)]
        (folder / "rows.csv").write_text("text,label\n" + "".join(rows))
        self._files = ProjectFiles(folder)
        self._root = self._files.archive().layout.root
        self._archive = self._empty_archive()
        self._data = self._files.task_data(self._files.task(), self._archive)
        self._positions = {item.id: position for position, item in enumerate(self._data.splits.items["search"])}
        self._concurrency = concurrency

    def race(self, harnesses: Sequence[Harness], proposals: int = 1) -> list[Raced]:
        """Run the seed, which is the first harness, and race the others in iterations of `proposals`."""
        self._archive = self._empty_archive()
        self._archive.record(self._study())
        raced = [self._admit(harnesses[0], 0, None)]
        self._finish(raced[0], self._data.runs("search"))
        for iteration, start in enumerate(range(1, len(harnesses), proposals), 1):
            drafts = enumerate(harnesses[start : start + proposals], start)
            batch = [self._admit(harness, position, iteration) for position, harness in drafts]
            self._race_side_by_side(batch)
            raced += batch
        return raced

    def _race_side_by_side(self, batch: list[Raced]) -> None:
        races = {
            each.candidate.id: Race(self._archive, self._data, self._files.config, each.candidate) for each in batch
        }
        first = races[batch[0].candidate.id]
        runs_done = SMOKE_EPISODES
        running = list(batch)
        for checkpoint in first.checkpoints:
            if running and checkpoint > runs_done:
                runs_done = wave_end(runs_done, checkpoint, self._concurrency, len(running))
            for each in list(running):
                self._run(each, first.runs[:runs_done])
                if races[each.candidate.id].reason_to_stop(checkpoint):
                    self._record(each.candidate, "raced_out", first.runs[:checkpoint])
                    running.remove(each)
        for each in running:
            self._finish(each, first.runs)

    def _admit(self, harness: Harness, position: int, iteration: int | None) -> Raced:
        candidate = Candidate(
            id=f"c{position:03}",
            name=f"harness-{position}",
            tree=f"tree-{position}",
            commit_sha="",
            origin="command" if position else "seed",
            parents=[] if harness.parent is None else [f"c{harness.parent:03}"],
            hypothesis="",
            iteration=iteration,
        )
        self._archive.record(CandidateStatus(study="replay", candidate=candidate.id, status="pending"), candidate)
        return Raced(harness, candidate)

    def _run(self, raced: Raced, runs: Sequence[Run]) -> None:
        """Store the harness's results of those of `runs` that it has not made yet."""
        results = [
            Result(
                study="replay",
                candidate=raced.candidate.id,
                tree=raced.candidate.tree,
                dataset="",
                split="search",
                episode=item.id,
                group_id=item.unit,
                trial=trial,
                status="ok",
                score=raced.harness.scores[self._positions[item.id]],
                cost=Cost(input_tokens=raced.harness.tokens),
            )
            for item, trial in runs[raced.runs :]
        ]
        if results:
            self._archive.all_results.add(results)
        raced.runs = len(runs)

    def _finish(self, raced: Raced, runs: Sequence[Run]) -> None:
        self._run(raced, runs)
        self._record(raced.candidate, "evaluated")
        raced.finished = True

    def _record(self, candidate: Candidate, status: CandidateState, deciding: Sequence[Run] = ()) -> None:
        runs = [(item.id, trial) for item, trial in deciding]
        self._archive.record(CandidateStatus(study="replay", candidate=candidate.id, status=status, deciding_runs=runs))

    def _empty_archive(self) -> Archive:
        shutil.rmtree(self._root, ignore_errors=True)
        for side in ("search", "sealed"):
            (self._root / side).mkdir(parents=True)
        return Archive(self._root)

    def _study(self) -> Study:
        return Study(
            id="replay",
            parts={},
            model=None,
            sandbox="process",
            enforces=[],
            scale=self._data.scale,
            trials=1,
            seed="c000",
            search_episodes=list(self._positions),
            heldout_runs=self._data.heldout_digest,
        )
