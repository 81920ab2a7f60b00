"""Finds the answers that a candidate has given already, so that a new grader or a mended label calls no model."""

from collections import defaultdict
from functools import cached_property

from metaharness.archive.store import Archive
from metaharness.core.records import Candidate, Result, Split, Study, Trace
from metaharness.core.trees import write_atomically
from metaharness.evaluation.bench import Bench
from metaharness.evaluation.outcome import Outcome
from metaharness.evaluation.study import GRADING_PARTS
from metaharness.tasks.splits import Item


def _answering_parts(study: Study) -> dict[str, str]:
    return {name: part for name, part in study.parts.items() if name not in GRADING_PARTS}


def _as_reused(trace: Trace) -> Trace:
    return [event | {"reused": True} if "reply" in event else event for event in trace]


def _before_grading(trace: Trace) -> Trace:
    """The events between the input and the grade. What follows an answer is the grader's doing."""
    events = [event for event in trace[1:] if event["kind"] != "grade"]
    answers = [place for place, event in enumerate(events) if event["kind"] == "answer"]
    return _as_reused(events[: answers[-1] + 1] if answers else events)


class StoredAnswers:
    """A stored run serves if the harness had the same input, in a study that differs in its grading at most.

    A world is gone once its episode ends, and artifacts are not stored whole, so such runs are run again. So is a
    harness that learns, under a new grader: it was taught with the old one's scores.
    """

    def __init__(self, bench: Bench, candidate: Candidate, split: Split) -> None:
        self._bench, self._candidate, self._split = bench, candidate, split

    @cached_property
    def _sources(self) -> list[Archive]:
        """The archive as of each study whose answers serve, the latest first."""
        archive = self._bench.archive
        if self._bench.task.has_world or archive.study.is_aside:
            return []
        alike = [
            s for s in reversed(archive.studies.values()) if _answering_parts(s) == _answering_parts(archive.study)
        ]
        views = [archive.within(study) for study in alike]
        return [view for view in views if view.study.id == archive.study.id or not self._has_learned(view)]

    def _stored(self, view: Archive, split: Split) -> list[Result]:
        """By its files, as a seed has a new id in each study."""
        return list(view.all_results.get((view.study.id, self._candidate.tree, split), {}).values())

    def _has_learned(self, view: Archive) -> bool:
        return any(result.group_id != "setup" for result in self._stored(view, "train"))

    @cached_property
    def _runs(self) -> dict[tuple[str, int], list[Result]]:
        """By trial, and by the episode's id or, where the data no longer has that id, its group's."""
        present = {item.id for item in self._bench.splits.items[self._split]}
        runs = defaultdict(list)
        for view in self._sources:
            for result in self._stored(view, self._split):
                if result.score is not None:
                    name = result.episode if result.episode in present else result.group_id
                    runs[name, result.trial].append(result)
        return runs

    def copy_setup(self) -> None:
        """A harness that calls the model as it is built starts from what it had when it gave those answers."""
        archive, candidate = self._bench.archive, self._candidate
        for view in self._sources:
            for dataset in self._bench.parts:
                stored, wanted = view.snapshot(candidate, dataset), archive.snapshot(candidate, dataset)
                if stored.exists() and not wanted.exists():
                    for result in self._stored(view, "train"):
                        copy = result.model_copy(update={"study": archive.study.id, "candidate": candidate.id})
                        archive.add_result(copy, _as_reused(view.trace(result)))
                    write_atomically(wanted, stored.read_bytes())

    def find(self, item: Item, trial: int) -> Outcome | None:
        """The run as it was before it was graded."""
        # Folders with the same instruction differ in their files, so a folder's run must have its very id.
        names = [item.id] if self._bench.task.has_folders else [item.id, item.unit]
        for result in (result for name in names for result in self._runs.get((name, trial), ())):
            trace = self._bench.archive.trace(result)
            is_same = trace[0]["input"] == item.episode.input and trace[0].get("dataset", "") == item.dataset
            if is_same and not any("artifacts" in event for event in trace if event["kind"] == "answer"):
                events, costs = _before_grading(trace), {"stored": result.cost}
                outcome = Outcome(item, trial, answer=result.answer, costs=costs, seconds=result.seconds, trace=events)
                if not outcome.has_answer:
                    outcome.status, outcome.error = result.status, result.error
                return outcome
        return None
