"""Finds the transcripts in a user's files, by what the files hold and not by their names."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.core.records import Json, Trace
from metaharness.core.trees import walk
from metaharness.exchange import atif, chats, inspect_logs
from metaharness.exchange.conversation import Conversation, read_messages
from metaharness.models.dialects.base import MALFORMED
from metaharness.tasks.folders import read_text

_LARGEST_FILE = 1024**3
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".eval")
_FORMATS = "It reads ATIF trajectories, Inspect AI logs (.eval or .json) and JSONL chat transcripts."
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


@dataclass(frozen=True)
class Transcript:
    path: Path
    format: str
    name: str
    score: float | None
    trace: Trace


class _NoTranscriptError(UserError):
    """In a folder, such a file is passed over."""


def read_transcripts(paths: Sequence[Path]) -> tuple[list[Transcript], list[Path]]:
    """The transcripts, and the files in folders that hold none."""
    found: list[Transcript] = []
    passed_over = []
    for path in dict.fromkeys(paths):
        if not path.exists():
            raise UserError("no such file or folder", where=path)
        if not path.is_dir():
            found += _read(path)
            continue
        before = len(found)
        for file in walk(path, _is_no_log):
            if file.is_file() and file.suffix.lower() in _SUFFIXES:
                try:
                    found += _read(file)
                except _NoTranscriptError:
                    passed_over.append(file)
        if len(found) == before:
            raise UserError("holds no transcripts", _FORMATS, where=path)
    return found, passed_over


def _is_no_log(path: Path) -> bool:
    """A Harbor trial keeps the task's own files beside the agent's."""
    return path.name.startswith(".") or (path.name in ("artifacts", "verifier") and path.with_name("agent").is_dir())


def _read(path: Path) -> list[Transcript]:
    where: object = path
    found = []
    try:
        for line, kind, conversations in _sources(path):
            where = f"{path}:{line}" if line else path
            found += [Transcript(path, kind, c.name, c.score, c.trace()) for c in conversations]
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0][:200]
        raise UserError(f"is not a transcript that can be read: {cause}", _FORMATS, where=where) from None
    if not found:
        raise _NoTranscriptError("holds no transcripts", _FORMATS, where=path)
    return found


def _sources(path: Path) -> Iterator[tuple[int, str, Iterator[Conversation]]]:
    """Each is read only as it is consumed, so that a fault is put down to its line."""
    if path.stat().st_size > _LARGEST_FILE:
        raise UserError(f"is larger than {_LARGEST_FILE >> 20} MB", "Split it.", where=path)
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            yield 0, "inspect", inspect_logs.read_eval_log(path)
            return
    values = list(_values(path))
    if len(values) == 1 and isinstance(values[0][1], list) and not chats.is_conversation(values[0][1]):
        values = [(0, value) for value in values[0][1]]
    folder = path.resolve().parent
    stem = folder.parent.name if folder.name == "agent" else path.stem  # Harbor: <trial>/agent/trajectory.json
    loose, strays = [], []
    for number, (line, value) in enumerate(values, 1):
        name = stem if len(values) == 1 else f"{stem}-{number}"
        if atif.is_atif(value):
            yield line, "atif", atif.read_atif(name, value, _harbor_grade(path.resolve()))
        elif inspect_logs.is_inspect(value):
            yield line, "inspect", inspect_logs.read_json_log(value)
        elif chats.is_conversation(value):
            yield line, "chat", map(chats.read_conversation, [name], [value])
        elif messages := list(chats.loose_messages(value)):
            loose += messages
        else:
            strays.append(line)
    if loose:
        odd = set(strays)
        # A session file has lines of other kinds, and each says which.
        strays = [line for line, value in values if line in odd and not (isinstance(value, dict) and "type" in value)]
    if loose and not strays:
        yield 0, "chat", (read_messages(Conversation(stem, []), items) for items in [loose])
    elif strays and len(strays) < len(values):
        raise UserError(
            "is not a transcript, unlike the others", "Correct it, or delete it.", where=f"{path}:{strays[0]}"
        )


def _values(path: Path) -> Iterator[tuple[int, Json]]:
    """Each JSON value with its line: one in all, or one after another."""
    text, decoder = read_text(path), json.JSONDecoder(parse_constant=lambda _: None, strict=False)
    line, end = 1, 0
    while found := _NOT_SPACE.search(text, end):
        start = found.start()
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"is not valid JSON: {error.msg}", _FORMATS, where=f"{path}:{error.lineno}") from None
        yield line, value
        line += text.count("\n", start, end)


def _harbor_grade(trajectory: Path) -> dict[str, Json]:
    """Harbor keeps a trial's reward, and what its tests printed, beside the agent's folder."""
    folder, grade = trajectory.parent.parent / "verifier", {}
    if trajectory.parent.name == "agent":
        with suppress(OSError):
            grade["output"] = (folder / "test-stdout.txt").read_text(errors="replace")[-20_000:]
        with suppress(OSError, ValueError):
            grade["score"] = (folder / "reward.txt").read_text().strip()
        with suppress(OSError, *MALFORMED):
            rewards = json.loads((folder / "reward.json").read_bytes())
            grade["score"] = next(iter(rewards.values())) if len(rewards) == 1 else rewards["reward"]
    return grade
