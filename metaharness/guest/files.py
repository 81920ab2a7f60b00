"""Folders to and from the host, as messages."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from . import link

Sent = dict[str, dict[str, Any]]
EMPTY_FOLDER_MARKER = ".metaharness-empty"  # as a file's name, it stands for its folder having nothing in it
_NOT_ARTIFACTS = ("__pycache__", ".git", ".venv", "node_modules", ".pytest_cache")


def unpack(files: Sent, root: Path) -> None:
    for name, file in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.name != EMPTY_FOLDER_MARKER:
            path.write_bytes(base64.b64decode(file["data"]))
            path.chmod(0o755 if file["executable"] else 0o644)


def pack(path: Path) -> dict[str, Any]:
    if path.name == EMPTY_FOLDER_MARKER:
        return {"data": "", "executable": False}
    return {"data": base64.b64encode(path.read_bytes()).decode(), "executable": bool(path.stat().st_mode & 0o100)}


def walk(root: Path, left_out: Collection[str] = ("__pycache__",)) -> Iterator[Path]:
    """Everything below `root` that is not a real folder, in a stable order."""
    if root.is_dir() and not root.is_symlink():
        for entry in sorted(root.iterdir()):
            if entry.name not in left_out:
                yield from walk(entry, left_out)
    elif os.path.lexists(root):
        yield root


def receive_grants(secrets: dict[str, str], state: str | None) -> None:
    """Secrets come over the channel: a command line or a container's settings can be read by others."""
    os.environ.update(secrets)
    if state:
        folder = Path(os.environ["HOME"], state)
        folder.mkdir(exist_ok=True)
        os.environ["METAHARNESS_STATE"] = str(folder)


def enter(folder: dict[str, Any], scratch: Path) -> Path:
    """Go to where an episode starts: a folder of the user's own, or a new one with the episode's files."""
    work = Path(folder["path"] or scratch / "work") if any(folder.values()) else scratch
    work.mkdir(exist_ok=True)
    unpack(folder["files"] or {}, work)
    os.chdir(work)
    return work


class Artifacts:
    """What changes in a folder from now on. Links and special files are no artifacts."""

    def __init__(self, root: Path, max_files: int, max_bytes: int) -> None:
        self._root, self._max_files, self._max_bytes = root, max_files, max_bytes
        self._before = self._state()

    def _state(self) -> dict[str, tuple[int, bytes]]:
        state = {}
        for path in walk(self._root, _NOT_ARTIFACTS):
            if path.is_file() and not path.is_symlink():
                content = hashlib.sha256(path.read_bytes()).digest() if path.stat().st_size <= self._max_bytes else b""
                state[path.relative_to(self._root).as_posix()] = (path.stat().st_mode & 0o100, content)
        for folder, inner, names in os.walk(self._root):
            if not (inner or names or folder == str(self._root)):
                state[Path(folder, EMPTY_FOLDER_MARKER).relative_to(self._root).as_posix()] = (0, b"")
            inner[:] = [name for name in inner if name not in _NOT_ARTIFACTS]
        return state

    def send(self) -> None:
        now = self._state()
        changed = [name for name in now if now[name] != self._before.get(name)]
        size = sum((self._root / name).stat().st_size for name in changed if not name.endswith(EMPTY_FOLDER_MARKER))
        if len(changed) > self._max_files or size > self._max_bytes:
            raise link.RefusedError(f"it changed more than {self._max_files} files or {self._max_bytes >> 20} MB")
        files = {name: pack(self._root / name) for name in changed}
        link.current().send({"type": "artifacts", "files": files, "deleted": sorted(self._before.keys() - now.keys())})


EMPTY = EMPTY_FOLDER_MARKER  # DEPRECATED: use EMPTY_FOLDER_MARKER
