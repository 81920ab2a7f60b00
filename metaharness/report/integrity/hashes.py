# DEPRECATED: use verify.verify_archive and replay.replay_candidate
"""Checks the archive's files against their hashes, and its copies against what they were made from."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from metaharness.archive.playbacks import read_playback
from metaharness.archive.query import is_current, run_query
from metaharness.archive.sql.rows import visible_results as shown_keys
from metaharness.archive.storage.results import chain_hash as seal_of
from metaharness.archive.store import Archive
from metaharness.archive.traces import content_hash as trace_hash
from metaharness.core.errors import UserError
from metaharness.core.files.trees import read_file, walk
from metaharness.core.records import Candidate, Result, as_text
from metaharness.core.text import show_names


def named(result: Result) -> str:
    return f"{result.candidate}, {result.split} episode {result.episode}, trial {result.trial}"


def check_results(archive: Archive, counts: Counter[str]) -> Iterator[str]:
    """A line from before format 3 has no hashes, and can only be held against its trace."""
    for journal in archive.result_journals.values():
        previous = ""
        for result in journal:
            if (result.seal or previous) and result.seal != seal_of(result, previous):
                yield f"{named(result)}: its result was changed, or the one before it was removed"
            previous = result.seal
    for result in (result for found in archive.all_results.values() for result in found.values()):
        counts["results"] += 1
        counts["results without hashes"] += not result.seal
        if fault := _trace_fault(archive, result):
            yield f"{named(result)}: {fault}"
        if result.playback:
            try:
                read_playback(archive.layout, result)
            except UserError:
                yield f"{named(result)}: its playback is missing or was changed"


def _trace_fault(archive: Archive, result: Result) -> str:
    path = archive.layout.trace(result.study, result.candidate, result.split, result.episode, result.trial)
    if not path.is_file():
        return "its trace is missing"
    if result.trace and result.trace != trace_hash(path.read_bytes()):
        return "its trace was changed"
    try:
        last = {event["kind"]: event for event in archive.trace(result)}
        told = last.get("grade", {}).get("score"), last.get("answer", {}).get("answer")
    except (ValueError, LookupError, TypeError):
        return "its trace is damaged"
    return "" if told == (result.score, result.answer) else "its score or its answer is not the one in its trace"


def check_candidates(archive: Archive, counts: Counter[str]) -> Iterator[str]:
    sound = set()
    for candidate in archive.candidates.values():
        counts["commits"] += 1
        if fault := archive.repository.check_branch(f"candidate/{candidate.id}", candidate.commit_sha, candidate.tree):
            yield f"{candidate.id}: {fault}"
        else:
            sound.add(candidate.id)
    for view in map(archive.within, archive.studies.values()):
        for candidate in (candidate for candidate in view.in_study() if candidate.id in sound):
            yield from _check_evidence(view, candidate)
    if archive.studies and (promoted := archive.promoted) and promoted.id in sound:
        fault = archive.repository.check_branch("promoted", promoted.commit_sha, promoted.tree)
        yield from [f"{promoted.id}: {fault}"] if fault else []


def _check_evidence(archive: Archive, candidate: Candidate) -> Iterator[str]:
    folder, results = archive.layout.candidate(archive.study.id, candidate.id), archive.results(candidate, "search")
    if archive.status(candidate) != "evaluated":
        return
    runs = ((episode, trial) for episode in archive.study.search_episodes for trial in range(archive.study.trials))
    for episode, trial in (run for run in runs if run not in results):
        yield f"{candidate.id}, search episode {episode}, trial {trial}: its result is missing"
    try:
        paths = walk(folder / "source", lambda path: False)
        copy = {path.relative_to(folder / "source").as_posix(): read_file(path).data for path in paths}
        source = {name: file.data for name, file in archive.source(candidate).items()}
        if changed := [name for name in sorted(copy.keys() | source.keys()) if copy.get(name) != source.get(name)]:
            yield f"{candidate.id}: the copy of its source that proposers read differs in {show_names(changed)}"
        shown = json.loads((folder / "scores.json").read_bytes())
        for (episode, trial), result in results.items():
            if shown["by_trace"].get(f"traces/{episode}-{trial}.jsonl") != result.score:
                yield f"{named(result)}: scores.json has another score"
        if shown["score"] != archive.totals(candidate).score:
            yield f"{candidate.id}: the score in scores.json is not that of its results"
    except (OSError, ValueError, LookupError, TypeError):
        yield f"{candidate.id}: its folder for proposers is damaged"


def check_database(archive: Archive) -> Iterator[str]:
    """One that is out of date or missing is built again when it is next needed."""
    with suppress(UserError):
        if is_current(archive.layout):
            query = "SELECT study, candidate, split, episode, trial, score, answer FROM all_episodes"
            rows = set(map(tuple, run_query(archive.layout.database, query).rows))
            for r in (r for key in shown_keys(archive, "user") for r in archive.all_results[key].values()):
                answer = None if r.answer is None else as_text(r.answer)
                if (r.study, r.candidate, r.split, r.episode, r.trial, r.score, answer) not in rows:
                    yield f"{named(r)}: archive.duckdb disagrees with its result. Delete that file to rebuild it"
