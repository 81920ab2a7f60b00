"""Inspect AI's logs, as .eval and as .json."""

import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.core.records import Json
from metaharness.exchange.conversation import Conversation, as_score
from metaharness.models.base import Message
from metaharness.models.dialects.base import role_of, text_of, tool_call

_ZSTANDARD = 93  # as a zip file's method, which zipfile reads only from Python 3.14
_LOCAL_HEADER = struct.Struct("<26xHH")  # the lengths of the name and of the extra field that follow it
_LARGEST_MEMBER = 1024**3
_ATTACHMENT = "attachment://"


def is_inspect(value: Json) -> bool:
    return isinstance(value, dict) and isinstance(value.get("eval"), dict) and "task" in value["eval"]


def read_json_log(log: dict[str, Json]) -> Iterator[Conversation]:
    return map(_sample, log.get("samples") or [])


def read_eval_log(path: Path) -> Iterator[Conversation]:
    import zstandard

    try:
        with zipfile.ZipFile(path) as archive:
            # A sample that was tried again is there twice, and the later one counts.
            for name, member in {member.filename: member for member in archive.infolist()}.items():
                if not (name.startswith("samples/") and name.endswith(".json")):
                    continue
                if name.count("/") > 1 and "_epoch_" not in name.rpartition("/")[2]:
                    fix = "Write it out with: inspect log convert --to json"
                    raise UserError("has its samples in parts, which metaharness does not read", fix, where=path)
                if member.file_size > _LARGEST_MEMBER:
                    raise UserError(f"has a sample of more than {_LARGEST_MEMBER >> 20} MB", where=path)
                yield _sample(json.loads(_read(path, archive, member)))
    except (zipfile.BadZipFile, zlib.error, zstandard.ZstdError, EOFError, NotImplementedError, struct.error) as error:
        raise UserError(f"is not a whole Inspect AI log ({error})", "Copy it again.", where=path) from None


def _read(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.compress_type != _ZSTANDARD:
        return archive.read(member)
    import zstandard

    with path.open("rb") as file:
        file.seek(member.header_offset)
        file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        packed = file.read(member.compress_size)
    data = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read(member.file_size)
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile(f"{member.filename} is damaged")
    return data


def _attached(value: Json, attachments: dict[str, str]) -> Json:
    if isinstance(value, str):
        return attachments.get(value.removeprefix(_ATTACHMENT), value) if value.startswith(_ATTACHMENT) else value
    if isinstance(value, list):
        return [_attached(item, attachments) for item in value]
    return {key: _attached(item, attachments) for key, item in value.items()} if isinstance(value, dict) else value


def _sample(whole: dict[str, Json]) -> Conversation:
    wanted = ("input", "target", "messages", "output", "scores", "error")
    sample = _attached({key: whole.get(key) for key in wanted}, whole.get("attachments") or {})
    given, output, scores = sample["input"], sample["output"] or {}, sample["scores"] or {}
    found = Conversation(
        f"{whole['id']}-epoch-{whole.get('epoch', 1)}",
        [],
        input=given if isinstance(given, str) else text_of([message["content"] for message in given]),
        answer=output.get("completion") or None,
        error=(sample["error"] or {}).get("message", ""),
        model=output.get("model") or "",
    )
    if scores:
        first = next(iter(scores.values())).get("value")
        first = next(iter(first.values())) if isinstance(first, dict) and len(first) == 1 else first
        told = {
            name: {k: v for k, v in score.items() if k in ("value", "answer", "explanation")}
            for name, score in scores.items()
        }
        found.grade = {"score": as_score(first), "scores": _finite(told)}
    found.grade |= {"target": sample["target"]} if sample["target"] else {}
    for message in sample["messages"] or []:
        parts = message["content"] if isinstance(message["content"], list) else [message["content"]]
        thoughts = [part for part in parts if isinstance(part, dict) and part.get("type") == "reasoning"]
        found.thoughts[len(found.messages)] = text_of(
            [part.get("summary") or part.get("reasoning") for part in thoughts]
        )
        content = text_of([part for part in parts if part not in thoughts])
        if message["role"] == "tool":
            content = content or (message.get("error") or {}).get("message", "")
            found.messages.append(Message(role="tool", tool_call_id=message.get("tool_call_id") or "", content=content))
        else:
            calls = [tool_call(c["id"], c["function"], c.get("arguments")) for c in message.get("tool_calls") or []]
            found.messages.append(Message(role=role_of(message), content=content, tool_calls=calls))
    return found


def _finite(value: Json) -> Json:
    """Inspect AI writes NaN for a sample that it did not score."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
