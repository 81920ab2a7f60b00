"""The observer's record of a run, outside the world: a line for each tick, and each content that a file has had."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Tick = dict[str, Any]


def ticks(folder: Path) -> Iterator[tuple[Tick, dict[str, str], int]]:
    """Each tick, with the files' hashes after it and the end of its line. A torn last line is no tick."""
    hashes: dict[str, str] = {}
    end = 0
    with suppress(FileNotFoundError), (folder / "history.jsonl").open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                tick, end = json.loads(line), end + len(line)
                hashes = {path: name for path, name in (hashes | tick["changes"]).items() if name}
                yield tick, hashes, end


def content(folder: Path, name: str) -> bytes:
    return (folder / "contents" / name).read_bytes()


def replace(path: Path, data: bytes) -> None:
    unfinished = path.with_name(".unfinished")
    unfinished.write_bytes(data)
    unfinished.replace(path)


class History:
    """Without a folder, it only tells what has changed."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._hashes: dict[str, str] = {}
        self.last: Tick = {}
        if folder:
            end = 0
            for entry in ticks(folder):
                self.last, self._hashes, end = entry
            (folder / "contents").mkdir(exist_ok=True)
            (folder / "history.jsonl").touch()
            os.truncate(folder / "history.jsonl", end)

    def add(self, tick: Tick, files: dict[str, bytes]) -> None:
        hashes = {path: hashlib.sha256(data).hexdigest()[:32] for path, data in files.items()}
        paths = sorted({*hashes, *self._hashes})
        changes = {path: hashes.get(path) for path in paths if hashes.get(path) != self._hashes.get(path)}
        self.last, self._hashes = tick | {"changes": changes}, hashes
        if self._folder:
            for path, name in changes.items():
                if name:
                    replace(self._folder / "contents" / name, files[path])
            with (self._folder / "history.jsonl").open("a") as file:
                file.write(json.dumps(self.last) + "\n")
