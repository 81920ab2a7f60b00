"""The operations of a sandbox that holds a proposer's workspace."""

from __future__ import annotations

import base64
import fnmatch
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .link import RefusedError
from .reads import Reads

_EXCERPT = 240


def put(files: dict[str, dict[str, Any]], folders: list[str]) -> None:
    os.chdir(os.environ["METAHARNESS_WORKSPACE"])
    for folder in folders:
        Path(folder).mkdir(exist_ok=True)
    for name, file in files.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(file["data"]))
        path.chmod(0o755 if file["executable"] else 0o644)


def _files(root: Path) -> Iterator[Path]:
    """Everything below `root` that is not a real folder, in a stable order."""
    if root.is_dir() and not root.is_symlink():
        for entry in sorted(root.iterdir()):
            if entry.name != "__pycache__":
                yield from _files(entry)
    elif os.path.lexists(root):
        yield root


def folders(path: str) -> list[str]:
    return sorted(entry.name for entry in Path(path).iterdir() if entry.is_dir()) if Path(path).is_dir() else []


def collect(path: str, max_files: int, max_bytes: int) -> dict[str, Any]:
    """A folder's plain files, and why it is not acceptable if it is not."""
    root = Path(path)
    files: dict[str, Any] = {}
    problem, total = "", 0
    for file in _files(root):
        name = file.relative_to(root).as_posix()
        if file.is_symlink() or not file.is_file():
            problem = f"{file} is a link or a special file; use a plain copy"
            continue
        total += file.stat().st_size
        if total > max_bytes or len(files) >= max_files:
            problem = f"{path} holds more than {max_files} files or {max_bytes >> 20} MB"
            break
        data = base64.b64encode(file.read_bytes()).decode()
        files[name] = {"data": data, "executable": bool(file.stat().st_mode & 0o100)}
    return {"files": files, "problem": problem}


def run(command: list[str], timeout: float, keep: int, page: int) -> dict[str, Any]:
    """Run a program. Up to `keep` bytes of what it prints are kept, and a page of them is returned."""
    reads = Reads(["archive", "notes"])
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        return {"status": 127, "text": f"{command[0]}: {error.strerror}"}
    assert process.stdout is not None
    deadline, printed, dropped = time.monotonic() + timeout, bytearray(), 0
    while time.monotonic() < deadline:
        reads.drain()
        finished = process.poll() is not None
        if select.select([process.stdout], [], [], 0 if finished else 0.1)[0]:
            data = os.read(process.stdout.fileno(), 1 << 16)
            room = keep - len(printed)
            printed += data[:room]
            dropped += len(data[room:])
            if data:
                continue
            time.sleep(0.002)
        if finished:
            break
    status = process.poll()
    with suppress(OSError):
        process.send_signal(signal.SIGKILL)
    text = printed.decode(errors="replace") + (f"\n[{dropped:,} more bytes were dropped]" if dropped else "")
    return {"status": status, "text": fit(text, page), "paths": reads.paths()}


def fit(text: str, page: int) -> str:
    """`text` if it fits a page; else its two ends, and the name of a file that has it all."""
    if len(text) <= page:
        return text
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="output-", delete=False) as file:
        file.write(text)
    head, tail = page * 3 // 4, page // 4
    note = f"[{len(text) - head - tail:,} characters left out: read {file.name} from offset {head}]"
    return f"{text[:head]}\n{note}\n{text[-tail:]}"


def _text(path: str) -> str:
    if not Path(path).is_file():
        nearest = next(parent for parent in Path(path).parents if parent.is_dir())
        entries = sorted(entry.name for entry in nearest.iterdir())
        raise RefusedError(f"{path} is not a file. {nearest}/ holds: {', '.join(entries[:30])}")
    return Path(path).read_bytes().decode(errors="replace")


def read(path: str, offset: int, page: int) -> dict[str, Any]:
    if Path(path).is_dir():
        entries = sorted(Path(path).iterdir())
        text, paths = "\n".join(entry.name + "/" * entry.is_dir() for entry in entries), []
    else:
        text, paths = _text(path), [os.path.normpath(path)]
    end = offset + page
    if end < len(text):
        end = max(text.rfind("\n", offset + page // 2, end) + 1, 0) or end
    more = f"\n[{len(text) - end:,} more characters: read again with offset {end}]" if end < len(text) else ""
    return {"text": text[offset:end] + more or "(empty)", "paths": paths}


def grep(pattern: str, path: str, glob: str, offset: int, page: int) -> dict[str, Any]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise RefusedError(f"bad regular expression: {error}") from None
    if not Path(path).exists():
        raise RefusedError(f"{path} does not exist")
    shown: list[str] = []
    paths: dict[str, None] = {}
    found = size = 0
    for file in _files(Path(path)):
        if not file.is_file() or not (fnmatch.fnmatch(file.name, glob) or fnmatch.fnmatch(str(file), glob)):
            continue
        for number, line in enumerate(_text(str(file)).split("\n"), 1):
            match = expression.search(line)
            found += match is not None
            if match and found > offset and size < page:
                start = max(0, min(match.start() - _EXCERPT // 3, len(line) - _EXCERPT))
                excerpt = "..." * (start > 0) + line[start : start + _EXCERPT]
                shown.append(f"{file}:{number}: {excerpt}" + "..." * (start + _EXCERPT < len(line)))
                paths[str(file)] = None
                size += len(shown[-1])
    if offset + len(shown) < found:
        shown.append(f"[{found:,} matches in all: grep again with offset {offset + len(shown)}]")
    return {"text": "\n".join(shown) or "no matches", "paths": list(paths)}


def write(path: str, content: str) -> dict[str, Any]:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode())
    return {"text": f"wrote {path}"}


def edit(path: str, old: str, new: str) -> dict[str, Any]:
    text = _text(path)
    if text.count(old) != 1:
        raise RefusedError(f"`old` occurs {text.count(old)} times in {path}, and must occur exactly once")
    write(path, text.replace(old, new))
    return {"text": f"edited {path}"}


OPERATIONS = {operation.__name__: operation for operation in (put, folders, collect, run, fit, read, grep, write, edit)}
