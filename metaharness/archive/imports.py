"""The files of transcripts that were imported from other tools.

An import belongs to no study. It is stored once, and linked into the evidence of each study.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from metaharness.archive.layout import Layout
from metaharness.archive.traces import read_trace, trace_bytes
from metaharness.core.files.writing import make_folder, write_atomically
from metaharness.core.records import Import, Trace


def store(layout: Layout, record: Import, traces: dict[str, Trace]) -> None:
    """Write the files of an import. Call this before adding its record to the journal."""
    folder = layout.imported(record.name)
    shutil.rmtree(folder, ignore_errors=True)  # A folder with no record was left by an interrupted import.
    for name, trace in traces.items():
        write_atomically(layout.imported_trace(record.name, name), trace_bytes(trace))
    by_trace = {f"traces/{name}.jsonl": score for name, score in record.traces.items()}
    scores = {"format": record.format, "by_trace": by_trace}
    write_atomically(folder / "scores.json", json.dumps(scores, indent=1, ensure_ascii=False).encode())


def traces_of(layout: Layout, records: Iterable[Import]) -> Iterator[Trace]:
    """Yield every trace of these imports."""
    for record in records:
        for name in record.traces:
            yield read_trace(layout.imported_trace(record.name, name))


def publish(layout: Layout, records: Iterable[Import], study: str) -> None:
    """Add the imports to the evidence that the study's proposers read. Each folder appears whole or not at all."""
    for record in records:
        folder = layout.evidence(study) / "imported" / record.name
        if folder.exists():
            continue
        make_folder(folder.parent)
        staging = folder.with_name(".writing-import")
        shutil.rmtree(staging, ignore_errors=True)
        shutil.copytree(layout.imported(record.name), staging, copy_function=_link_or_copy)
        staging.rename(folder)


def _link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
