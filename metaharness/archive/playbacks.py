"""Playbacks as files. Even a search episode's is on the sealed side, as it shows what the world hides."""

from pathlib import Path

import zstandard

from metaharness.archive.layout import Layout
from metaharness.archive.traces import trace_hash
from metaharness.core.errors import UserError
from metaharness.core.records import Result
from metaharness.core.trees import write_atomically


def _path(layout: Layout, result: Result) -> Path:
    # Named by content, so that a run which is cut short cannot replace the playback of the result on record.
    return layout.root / "sealed" / result.study / "playbacks" / result.candidate / f"{result.playback}.jsonl.zst"


def with_playback(layout: Layout, result: Result, lines: bytes) -> Result:
    result = result.model_copy(update={"playback": trace_hash(lines)})
    write_atomically(_path(layout, result), zstandard.compress(lines))
    return result


def read_playback(layout: Layout, result: Result) -> bytes:
    if not result.playback:
        fix = "The task's grade() returns one, and is called only if the harness answers."
        raise UserError("this episode has no playback", fix)
    path = _path(layout, result)
    try:
        lines = zstandard.ZstdDecompressor().decompressobj().decompress(path.read_bytes())
    except (FileNotFoundError, zstandard.ZstdError):
        lines = b""
    if trace_hash(lines) != result.playback:
        raise UserError("this playback is missing or was changed", "Restore it from a backup.", where=path)
    return lines
