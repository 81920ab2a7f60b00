"""The "workspace" role: the operations on a proposer's workspace.

The host uses the first four to set the workspace up and to fetch the proposals. The rest are the proposer's tools. A
tool returns "text" for the proposer to read and, if it reads files, their "paths". `page` is the most characters of
text that the proposer is shown at once.
"""

from __future__ import annotations

import fnmatch
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import loopback
from .files import SentFiles, read_file, walk, write_files
from .link import RefusedError
from .program import CapturedOutput, execute
from .read_tracker import ReadTracker

_TRACKED_FOLDERS = ["archive", "notes"]
_REPOSITORY = Path("repository")
_EXCERPT_CHARACTERS = 240
_MAX_SUGGESTED_NAMES = 30
_MEDIA_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
_MAX_MEDIA_BYTES = 10_000_000


def put_files(files: SentFiles, folders: list[str]) -> None:
    """Change to the workspace, and fill it with these folders and files.

    A workspace is started with a source only for a large repository, which the proposer then finds under repository/.
    """
    os.chdir(os.environ["METAHARNESS_WORKSPACE"])
    for folder in folders:
        Path(folder).mkdir(exist_ok=True)
    write_files(files, Path())
    source = Path(os.environ["METAHARNESS_SOURCE"])
    if source.is_dir() and any(source.iterdir()):
        _REPOSITORY.symlink_to(source)


def locate_package(package: str) -> str:
    """Return the folder of an agent program's package: the sandbox's own, or else the one mounted from the host.

    The result is empty if there is neither.
    """
    spec = find_spec(package)
    if spec and spec.origin:
        return str(Path(spec.origin).parent)
    return os.environ.get("METAHARNESS_PROGRAM", "")


def list_folders(path: str) -> list[str]:
    """Return the names of the folders in a folder, which need not exist."""
    if not Path(path).is_dir():
        return []
    return sorted(entry.name for entry in Path(path).iterdir() if entry.is_dir())


def collect_files(path: str, max_files: int, max_bytes: int) -> dict[str, Any]:
    """Return a folder's plain "files", and the "problem" that makes the folder unacceptable, which is empty if none."""
    root = Path(path)
    files: SentFiles = {}
    problem = ""
    total_bytes = 0
    for file in walk(root):
        name = file.relative_to(root).as_posix()
        if file.is_symlink() or not file.is_file():
            problem = f"{file} is a link or a special file; use a plain copy"
            continue
        if name != name.encode(errors="replace").decode():
            problem = f"the name of {os.fsencode(file)!r} is not UTF-8"
            continue
        total_bytes += file.stat().st_size
        if total_bytes > max_bytes or len(files) >= max_files:
            problem = f"{path} holds more than {max_files} files or {max_bytes >> 20} MB"
            break
        files[name] = read_file(file)
    return {"files": files, "problem": problem}


def run(
    command: list[str], timeout: float, keep: int, page: int, variables: dict[str, str] | None = None
) -> dict[str, Any]:
    """Run a program, and return its "status" too. Up to `keep` bytes of its output are kept, and a page is returned.

    The program can reach the model and `proposer-tool` only if it is given `variables`, even empty ones.
    """
    reads = ReadTracker(_TRACKED_FOLDERS)
    output = CapturedOutput(keep)
    with ExitStack() as stack:
        if variables is not None:
            gateway_variables = stack.enter_context(loopback.serving())
            tool_folder = _install_proposer_tool(gateway_variables["METAHARNESS_WORLD_URL"], reads)
            path = os.pathsep.join([os.environ.get("PATH", os.defpath), tool_folder])
            variables = {**gateway_variables, "PATH": path, **variables}
        status = execute(command, output, variables=variables, timeout=timeout, on_poll=reads.collect_events)
    return {"status": status, "text": fit_to_page(output.text, page), "paths": reads.paths()}


def _install_proposer_tool(address: str, reads: ReadTracker) -> str:
    """Write the `proposer-tool` command to a new folder, and return the folder.

    The command needs no variables, because a coding agent's shell may not pass them on. To answer a query, the host
    reads the traces that the proposer sees. Those are not the proposer's reads, so a query pauses `reads`.
    """
    script = Path(__file__).with_name("proposer_tool.py")
    start = shlex.join([sys.executable, "-I", "-S", str(script), address])
    command = Path(tempfile.mkdtemp(prefix="tools-"), "proposer-tool")
    querying = command.with_name("querying")
    querying.touch()
    reads.pause_while_open(str(querying))
    hold_open = f'[ "$1" = sql ] && exec 3<{shlex.quote(str(querying))}'
    command.write_text(f'#!/bin/sh\n{hold_open}\nexec {start} "$@"\n')
    command.chmod(0o755)
    return str(command.parent)


def fit_to_page(text: str, page: int) -> str:
    """Return the text if it fits a page. Otherwise return its two ends, and the name of a file that has all of it."""
    if len(text) <= page:
        return text
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="output-", delete=False) as file:
        file.write(text)
    head = page * 3 // 4
    tail = page // 4
    note = f"[{len(text) - head - tail:,} characters left out: read {file.name} from offset {head}]"
    return f"{text[:head]}\n{note}\n{text[-tail:]}"


def read(path: str, offset: int, page: int) -> dict[str, Any]:
    """Return a page of a file, or of a folder's listing, from the character at `offset`.

    A picture or a PDF is returned whole, as "file".
    """
    if _is_media(Path(path)):
        if Path(path).stat().st_size > _MAX_MEDIA_BYTES:
            raise RefusedError(f"{path} has more than {_MAX_MEDIA_BYTES:,} bytes, which is too many to show")
        return {"text": "", "paths": [os.path.normpath(path)], "file": read_file(Path(path))}
    if Path(path).is_dir():
        names = [f"{entry.name}/" if entry.is_dir() else entry.name for entry in sorted(Path(path).iterdir())]
        text = "\n".join(names)
        paths = []
    else:
        text = _read_text(path)
        paths = [os.path.normpath(path)]

    end = offset + page
    if end >= len(text):
        return {"text": text[offset:end] or "(empty)", "paths": paths}
    # The page ends with a whole line if a line ends in its second half.
    last_newline = text.rfind("\n", offset + page // 2, end)
    if last_newline != -1:
        end = last_newline + 1
    note = f"[{len(text) - end:,} more characters: read again with offset {end}]"
    return {"text": f"{text[offset:end]}\n{note}", "paths": paths}


def grep(pattern: str, path: str, glob: str, offset: int, page: int) -> dict[str, Any]:
    """Return a page of the matching lines in the files under `path`, after skipping `offset` of those lines."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise RefusedError(f"bad regular expression: {error}") from None
    if not Path(path).exists():
        raise RefusedError(f"{path} does not exist")

    lines: list[str] = []
    paths: dict[str, None] = {}  # This is a set that keeps its order.
    match_count = 0
    characters = 0
    for file, line_number, match in _find_matches(expression, Path(path), glob):
        match_count += 1
        if match_count > offset and characters < page:
            line = f"{file}:{line_number}: {_excerpt(match)}"
            lines.append(line)
            paths[str(file)] = None
            characters += len(line)
    next_offset = offset + len(lines)
    if next_offset < match_count:
        lines.append(f"[{match_count:,} matches in all: grep again with offset {next_offset}]")
    return {"text": "\n".join(lines) or "no matches", "paths": list(paths)}


def write(path: str, content: str) -> dict[str, Any]:
    """Create or replace a file, and the folders above it."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode())
    return {"text": f"wrote {path}"}


def edit(path: str, old: str, new: str) -> dict[str, Any]:
    """Replace the only occurrence of `old` in a file."""
    text = _read_text(path)
    count = text.count(old)
    if count != 1:
        raise RefusedError(f"`old` occurs {count} times in {path}, and must occur exactly once")
    write(path, text.replace(old, new))
    return {"text": f"edited {path}"}


def _is_media(path: Path) -> bool:
    return path.suffix.lower() in _MEDIA_SUFFIXES and path.is_file()


def _read_text(path: str) -> str:
    """Return a file's text. If there is no such file, the error lists the nearest folder that does exist."""
    if not Path(path).is_file():
        nearest = next(parent for parent in Path(path).parents if parent.is_dir())
        names = sorted(entry.name for entry in nearest.iterdir())
        raise RefusedError(f"{path} is not a file. {nearest}/ holds: {', '.join(names[:_MAX_SUGGESTED_NAMES])}")
    return Path(path).read_bytes().decode(errors="replace")


def _find_matches(expression: re.Pattern[str], root: Path, glob: str) -> Iterator[tuple[Path, int, re.Match[str]]]:
    """Yield the file, the line number and the first match of each matching line. `glob` may fit a name or a path."""
    # `walk` follows no link, and the repository is behind one.
    starts = sorted(root.iterdir()) if root.name == _REPOSITORY.name and root.is_dir() else [root]
    for file in (file for start in starts for file in walk(start)):
        fits_glob = fnmatch.fnmatch(file.name, glob) or fnmatch.fnmatch(str(file), glob)
        if not file.is_file() or not fits_glob or _is_media(file):
            continue
        for line_number, line in enumerate(_read_text(str(file)).split("\n"), 1):
            if match := expression.search(line):
                yield file, line_number, match


def _excerpt(match: re.Match[str]) -> str:
    """Return the part of a long line that is around the match, with "..." where the line is cut."""
    line = match.string
    latest_start = len(line) - _EXCERPT_CHARACTERS
    start = max(0, min(match.start() - _EXCERPT_CHARACTERS // 3, latest_start))
    end = start + _EXCERPT_CHARACTERS
    before = "..." if start > 0 else ""
    after = "..." if end < len(line) else ""
    return before + line[start:end] + after


OPERATIONS = {
    "put": put_files,
    "locate": locate_package,
    "folders": list_folders,
    "collect": collect_files,
    "run": run,
    "fit": fit_to_page,
    "read": read,
    "grep": grep,
    "write": write,
    "edit": edit,
}
