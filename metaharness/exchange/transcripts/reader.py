"""Finds the transcripts in a user's files. A file's format is recognised by its contents, not by its name."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from metaharness.core.errors import UserError
from metaharness.core.files.decoding import read_text
from metaharness.core.files.trees import walk
from metaharness.core.records import Json, Trace
from metaharness.exchange.transcripts import atif, chats, inspect_logs
from metaharness.exchange.transcripts.conversation import Conversation
from metaharness.models.dialects.base import MALFORMED

logger = logging.getLogger(__name__)

TranscriptFormat = Literal["atif", "chat", "inspect"]

_MAX_FILE_BYTES = 1024**3
_MAX_GRADER_OUTPUT = 20_000
_LOG_SUFFIXES = (".json", ".jsonl", ".ndjson", ".eval")
_FORMATS_HINT = "metaharness imports ATIF trajectories, Inspect AI logs (.eval or .json) and JSONL chat transcripts."
_VALUE_START = re.compile(r"[^\s\ufeff]")  # Files that were joined with `cat` can have byte order marks between them.


@dataclass(frozen=True)
class Transcript:
    """One conversation from the file at `path`, as a trace."""

    path: Path
    format: TranscriptFormat
    name: str
    score: float | None
    trace: Trace


class FoundTranscripts(NamedTuple):
    """`skipped_files` are the files in the given folders that are named like logs, but hold no transcript."""

    transcripts: list[Transcript]
    skipped_files: list[Path]


class _Entry(NamedTuple):
    """One JSON value in a file. `location` is the file's path, followed by the value's line if that is known."""

    location: str
    value: Json


def read_transcripts(paths: Sequence[Path]) -> FoundTranscripts:
    """Read these files, and the logs in these folders.

    Raises UserError if one of the paths has no transcript, or if any transcript is malformed.
    """
    transcripts: list[Transcript] = []
    skipped_files: list[Path] = []
    for path in dict.fromkeys(paths):
        if not path.exists():
            raise UserError("no such file or folder", where=path)
        count_before = len(transcripts)
        for file in _log_files(path) if path.is_dir() else [path]:
            if in_file := _read_file(file):
                transcripts.extend(in_file)
            else:
                skipped_files.append(file)
        if len(transcripts) == count_before:
            raise UserError("holds no transcripts", _FORMATS_HINT, where=path)
    logger.info("Read %d transcripts, and skipped %d files", len(transcripts), len(skipped_files))
    return FoundTranscripts(transcripts, skipped_files)


def _log_files(folder: Path) -> list[Path]:
    return [path for path in walk(folder, _holds_no_logs) if path.is_file() and path.suffix.lower() in _LOG_SUFFIXES]


def _holds_no_logs(path: Path) -> bool:
    """Return whether a path is hidden, or is one of the task's own folders beside the agent's in a Harbor trial."""
    if path.name.startswith("."):
        return True
    return path.name in ("artifacts", "verifier") and path.with_name("agent").is_dir()


def _read_file(path: Path) -> list[Transcript]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"is larger than {_MAX_FILE_BYTES // 1024**2} MB", "Split it into smaller files.", where=path)
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    with _errors_located_at(str(path)):
        if is_zip:
            return _as_transcripts(path, "inspect", inspect_logs.read_eval_log(path))
        return _read_json_file(path)


def _read_json_file(path: Path) -> list[Transcript]:
    """Read a file whose values are each a whole log, or are together the messages of one session."""
    entries = _json_entries(path)
    file_name = _name_of(path)
    transcripts: list[Transcript] = []
    session_messages = []
    unrecognised = []
    for number, entry in enumerate(entries, 1):
        name = file_name if len(entries) == 1 else f"{file_name}-{number}"
        with _errors_located_at(entry.location):
            in_entry = _read_log(path, name, entry.value)
        if in_entry is not None:
            transcripts.extend(in_entry)
        elif message := chats.single_message(entry.value):
            session_messages.append(message)
        else:
            unrecognised.append(entry)

    if session_messages:
        # A session file also has lines that are not messages. Each of those has a `type` that says what it is.
        unrecognised = [entry for entry in unrecognised if not _has_type(entry.value)]
    if unrecognised and len(unrecognised) < len(entries):
        problem = "is not a transcript, although the rest of the file is"
        raise UserError(problem, "Correct it, or delete it.", where=unrecognised[0].location)
    if session_messages:
        session = Conversation(file_name)
        session.add_provider_messages(session_messages)
        transcripts.extend(_as_transcripts(path, "chat", [session]))
    return transcripts


def _read_log(path: Path, name: str, value: Json) -> list[Transcript] | None:
    """Return the transcripts in a JSON value, or None if it is not a whole log in any known format."""
    if atif.is_atif(value):
        return _as_transcripts(path, "atif", atif.read_atif(name, value, _harbor_grade(path.resolve())))
    if inspect_logs.is_json_log(value):
        return _as_transcripts(path, "inspect", inspect_logs.read_json_log(value))
    if chats.is_conversation(value):
        return _as_transcripts(path, "chat", [chats.read_conversation(name, value)])
    return None


def _has_type(value: Json) -> bool:
    return isinstance(value, dict) and "type" in value


def _as_transcripts(path: Path, format: TranscriptFormat, conversations: Iterable[Conversation]) -> list[Transcript]:
    return [
        Transcript(path, format, conversation.name, conversation.score, conversation.trace())
        for conversation in conversations
    ]


@contextmanager
def _errors_located_at(location: str) -> Iterator[None]:
    """Turn the errors that malformed JSON causes in a parser into a UserError that says where to look."""
    try:
        yield
    except MALFORMED as error:
        first_line = str(error).partition("\n")[0][:200]
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line
        raise UserError(f"is not a transcript that can be read: {cause}", _FORMATS_HINT, where=location) from None


def _json_entries(path: Path) -> list[_Entry]:
    """Return the JSON values in a file, which may be one value, one list of logs, or several values in a row."""
    text = read_text(path)
    decoder = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
    entries = []
    line = 1
    end = 0
    while match := _VALUE_START.search(text, end):
        start = match.start()
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"is not valid JSON: {error.msg}", _FORMATS_HINT, where=f"{path}:{error.lineno}") from None
        entries.append(_Entry(f"{path}:{line}", value))
        line += text.count("\n", start, end)

    if len(entries) == 1:
        only_value = entries[0].value
        if isinstance(only_value, list) and not chats.is_conversation(only_value):
            return [_Entry(str(path), item) for item in only_value]
    return entries


def _name_of(path: Path) -> str:
    """Return the name for a file's transcripts. Harbor's are all at <trial>/agent/trajectory.json, so use the trial."""
    folder = path.resolve().parent
    return folder.parent.name if folder.name == "agent" else path.stem


def _harbor_grade(trajectory: Path) -> dict[str, Json]:
    """Return the reward of a Harbor trial and the output of its tests, which are in a folder beside the agent's."""
    grade: dict[str, Json] = {}
    if trajectory.parent.name != "agent":
        return grade
    verifier = trajectory.parent.with_name("verifier")
    with suppress(OSError):
        output = (verifier / "test-stdout.txt").read_text(encoding="utf-8", errors="replace")
        grade["output"] = output[-_MAX_GRADER_OUTPUT:]
    with suppress(OSError, UserError):
        grade["score"] = read_text(verifier / "reward.txt").strip()
    with suppress(OSError, UserError, *MALFORMED):
        rewards = json.loads(read_text(verifier / "reward.json"))
        grade["score"] = next(iter(rewards.values())) if len(rewards) == 1 else rewards["reward"]
    return grade
