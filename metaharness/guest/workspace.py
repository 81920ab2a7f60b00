"""The operations of a sandbox that holds a proposer's workspace."""

from __future__ import annotations

import fnmatch
import os
import re
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import loopback
from .files import Sent, pack, unpack, walk
from .link import RefusedError
from .program import CapturedOutput, execute
from .reads import Reads

_EXCERPT = 240


def put(files: Sent, folders: list[str]) -> None:
    os.chdir(os.environ["METAHARNESS_WORKSPACE"])
    for folder in folders:
        Path(folder).mkdir(exist_ok=True)
    unpack(files, Path())


def locate(package: str) -> str:
    """The folder of an agent program's package: the sandbox's own, or else the one that the host has lent."""
    spec = find_spec(package)
    return str(Path(spec.origin).parent) if spec and spec.origin else os.environ.get("METAHARNESS_PROGRAM", "")


def folders(path: str) -> list[str]:
    return sorted(entry.name for entry in Path(path).iterdir() if entry.is_dir()) if Path(path).is_dir() else []


def collect(path: str, max_files: int, max_bytes: int) -> dict[str, Any]:
    """A folder's plain files, and why it is not acceptable if it is not."""
    root = Path(path)
    files: dict[str, Any] = {}
    problem, total = "", 0
    for file in walk(root):
        name = file.relative_to(root).as_posix()
        if file.is_symlink() or not file.is_file():
            problem = f"{file} is a link or a special file; use a plain copy"
            continue
        if name != name.encode(errors="replace").decode():
            problem = f"the name of {os.fsencode(file)!r} is not UTF-8"
            continue
        total += file.stat().st_size
        if total > max_bytes or len(files) >= max_files:
            problem = f"{path} holds more than {max_files} files or {max_bytes >> 20} MB"
            break
        files[name] = pack(file)
    return {"files": files, "problem": problem}


def run(
    command: list[str], timeout: float, keep: int, page: int, variables: dict[str, str] | None = None
) -> dict[str, Any]:
    """Run a program. Up to `keep` bytes of what it prints are kept, and a page of them is returned.

    With `variables`, which it gets too, the program can reach the gateway.
    """
    reads, out = Reads(["archive", "notes"]), CapturedOutput(keep)
    with ExitStack() as stack:
        gateway = {} if variables is None else stack.enter_context(loopback.serving())
        status = execute(command, out, variables={**gateway, **(variables or {})}, timeout=timeout, tick=reads.drain)
    return {"status": status, "text": fit(out.text, page), "paths": reads.paths()}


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
    for file in walk(Path(path)):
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


OPERATIONS = {
    operation.__name__: operation for operation in (put, locate, folders, collect, run, fit, read, grep, write, edit)
}
