"""Puts transcripts from elsewhere into the archive, unless they would break the held-out seal."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from metaharness.archive import imports
from metaharness.archive.store import Archive
from metaharness.core.errors import UserError
from metaharness.core.records import Import, Trace, digest
from metaharness.core.seed import some
from metaharness.exchange.reading import Transcript
from metaharness.tasks.base import Task
from metaharness.tasks.quotations import Quotations, input_key
from metaharness.tasks.splits import Splits


def without_heldout(transcripts: Sequence[Transcript], task: Task, splits: Splits, *, skip: bool) -> list[Transcript]:
    """The message names files and counts only: it is read by people and agents who write harnesses."""
    keys = {split: {input_key(item.episode) for item in items} for split, items in splits.items.items()}
    held_back = {input_key(episode) for name in splits.transfer for episode in task.datasets[name].episodes}
    sealed = (keys["heldout"] | keys["selection"] | held_back) - keys["search"] - keys["train"]
    quotations = Quotations(task.episodes)
    tainted = [bool(quotations.quoted(transcript.trace) & sealed) for transcript in transcripts]
    clean = [transcript for transcript, bad in zip(transcripts, tainted, strict=True) if not bad]
    if len(clean) == len(transcripts) or (skip and clean):
        return clean
    files = Counter(str(transcript.path) for transcript, bad in zip(transcripts, tainted, strict=True) if bad)
    problem = f"{sum(tainted)} of {len(transcripts)} transcripts contain held-out inputs, in {some(list(files))}"
    fix = "Nothing was imported." + " To import only the others, add --skip-heldout." * bool(clean)
    raise UserError(problem, fix)


def add_import(archive: Archive, name: str, transcripts: Sequence[Transcript]) -> tuple[Import, bool]:
    """The record, and whether it is new. A folder of logs that has grown adds only its new transcripts."""
    stored = {
        digest(_unnumbered(trace)): r for r in archive.imports for trace in imports.traces_of(archive.layout, [r])
    }
    hashes = [digest(transcript.trace) for transcript in transcripts]
    transcripts = [transcript for transcript, key in zip(transcripts, hashes, strict=True) if key not in stored]
    if not transcripts:
        return stored[hashes[0]], False
    named: dict[str, Transcript] = {}
    taken: set[str] = set()
    for transcript in transcripts:
        named[free := _free_name(transcript.name, taken)] = transcript
        taken.add(free.lower())
    record = Import(
        name=_free_name(name, {record.name.lower() for record in archive.imports}),
        format=", ".join(sorted({transcript.format for transcript in transcripts})),
        traces={name: transcript.score for name, transcript in named.items()},
    )
    imports.store(archive.layout, record, {name: transcript.trace for name, transcript in named.items()})
    archive.record(record)
    if archive.studies:
        imports.publish(archive.layout, [record], archive.study.id)
    return record, True


def _unnumbered(trace: Trace) -> Trace:
    return [{key: value for key, value in event.items() if key != "seq"} for event in trace]


def _free_name(wanted: str, taken: Collection[str]) -> str:
    """Safe as a file's name, also where case does not count."""
    base = re.sub(r"[^A-Za-z0-9_.+-]+", "-", wanted).strip("-.")[:80] or "unnamed"
    name, number = base, 1
    while name.lower() in taken:
        number += 1
        name = f"{base}-{number}"
    return name
