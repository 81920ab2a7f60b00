"""A trace as a file: one JSON object a line."""

import hashlib
import json
import re
from pathlib import Path

from metaharness.core.records import Result, Trace, digest


def read_trace(path: Path) -> Trace:
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def trace_bytes(trace: Trace) -> bytes:
    lines = "".join(
        json.dumps({"kind": event["kind"], **event, "seq": seq}, ensure_ascii=False) + "\n"
        for seq, event in enumerate(trace)
    )
    # JSON allows these raw, but str.splitlines() in a reader's script would break a line at them.
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", lines).encode(errors="replace")


def trace_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def seal_of(result: Result, previous: str) -> str:
    """Fields at their defaults are left out, so that a later format can add some."""
    return digest(previous, result.model_dump(mode="json", exclude={"seal"}, exclude_defaults=True))
