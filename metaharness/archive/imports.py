"""The files of imported transcripts. They belong to no study, so each study's evidence gets them."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from metaharness.archive.layout import Layout
from metaharness.archive.traces import read_trace, trace_bytes
from metaharness.core.records import Import, Trace
from metaharness.core.trees import make_folder, write_atomically


def store(layout: Layout, record: Import, traces: dict[str, Trace]) -> None:
    """Comes before the record: a folder that has none is left from an interrupted import."""
    folder = layout.imported(record.name)
    shutil.rmtree(folder, ignore_errors=True)
    for name, trace in traces.items():
        write_atomically(layout.imported_trace(record.name, name), trace_bytes(trace))
    scores = {"format": record.format, "by_trace": {f"traces/{n}.jsonl": score for n, score in record.traces.items()}}
    write_atomically(folder / "scores.json", json.dumps(scores, indent=1, ensure_ascii=False).encode())


def traces_of(layout: Layout, records: Iterable[Import]) -> Iterator[Trace]:
    return (read_trace(layout.imported_trace(record.name, name)) for record in records for name in record.traces)


def publish(layout: Layout, records: Iterable[Import], study: str) -> None:
    for record in records:
        folder = layout.evidence(study) / "imported" / record.name
        if not folder.exists():
            make_folder(folder.parent)
            partial = folder.with_name(".writing-import")
            shutil.rmtree(partial, ignore_errors=True)
            shutil.copytree(layout.imported(record.name), partial, copy_function=_link)
            partial.rename(folder)


def _link(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
