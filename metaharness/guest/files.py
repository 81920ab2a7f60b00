"""Writes the files that the host sends, and reads files into the same form."""

from __future__ import annotations

import base64
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TypedDict

# A file with this name is not written. It stands for its folder, which has nothing in it.
EMPTY_FOLDER_MARKER = ".metaharness-empty"


class SentFile(TypedDict):
    """A file inside a message. `data` is in base64."""

    data: str
    executable: bool


SentFiles = dict[str, SentFile]  # The keys are relative paths.


def write_files(files: SentFiles, root: Path) -> None:
    for name, file in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.name != EMPTY_FOLDER_MARKER:
            path.write_bytes(base64.b64decode(file["data"]))
            path.chmod(0o755 if file["executable"] else 0o644)


def read_file(path: Path) -> SentFile:
    if path.name == EMPTY_FOLDER_MARKER:
        return {"data": "", "executable": False}
    return {"data": base64.b64encode(path.read_bytes()).decode(), "executable": is_executable(path)}


def is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IXUSR)


def walk(root: Path, excluded_names: Collection[str] = ("__pycache__",)) -> Iterator[Path]:
    """Yield each file, link and special file at or below `root`, in a stable order. Links are not followed."""
    if root.is_dir() and not root.is_symlink():
        for entry in sorted(root.iterdir()):
            if entry.name not in excluded_names:
                yield from walk(entry, excluded_names)
    elif os.path.lexists(root):
        yield root
