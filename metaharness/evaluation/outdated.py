"""Recognises scores from a release that gave a model no room to think.

The same harness scores higher today, so comparing a new score with such a one would prove a gain that is not there.
"""

from itertools import islice

from metaharness.archive.store import Archive
from metaharness.archive.traces import read_trace, trace_path
from metaharness.core.records import Json, Result

_RUNS_INSPECTED = 20  # of each seed. These are the first that were stored, so the answer never changes.


def was_scored_without_room(archive: Archive, model_part: str) -> bool:
    """Say whether thinking cut off a seed's replies under an earlier release, in any study of this model."""
    for study in archive.studies.values():
        if study.parts.get("model") != model_part:
            continue
        for seed in archive.within(study).seeds:
            stored = archive.all_results.get((study.id, seed.tree, "search"), {})
            old_results = [result for result in islice(stored.values(), _RUNS_INSPECTED) if result.troubles is None]
            if any(_lacked_room(event) for result in old_results for event in _trace(archive, result)):
                return True
    return False


def _trace(archive: Archive, result: Result) -> list[dict[str, Json]]:
    try:
        return read_trace(trace_path(archive.layout, result))
    except (FileNotFoundError, ValueError):  # Reporting a damaged trace is the job of `verify`.
        return []


def _lacked_room(event: dict[str, Json]) -> bool:
    """A program's own request, which has a `dialect`, gets no room today either."""
    reply = event.get("reply", {})
    if event["kind"] != "model" or reply.get("stop_reason") != "length" or "dialect" in event["request"]:
        return False
    text = reply.get("text", "")
    return bool(reply.get("reasoning")) or "<think>" in text or not (text or reply.get("tool_calls"))
