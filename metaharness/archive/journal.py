"""An append-only file of JSON records, one a line."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel, TypeAdapter, ValidationError

from metaharness.core.errors import InfrastructureError

R = TypeVar("R", bound=BaseModel)
_BLOCK = 1 << 16
_adapter = cache(TypeAdapter)


class Journal(Generic[R]):
    """A record counts once its newline is on disk. A torn last line is ignored, then written over.

    With a `size`, what another process adds beyond it is not read.
    """

    def __init__(self, path: Path, record_type: Any, size: int | None = None) -> None:
        self.path = path
        self._type = record_type
        self._size = size
        self._writes = self._synced = 0
        self._syncing: asyncio.Task[None] | None = None

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Each whole line, with its offset."""
        offset = 0
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                if not line.endswith(b"\n") or (self._size is not None and offset + len(line) > self._size):
                    return
                yield offset, line
                offset += len(line)

    def parse(self, offset: int, line: bytes) -> R:
        try:
            return cast(R, _adapter(self._type).validate_json(line))
        except ValidationError:
            number = sum(start <= offset for start, _ in self.lines())
            fix = "Restore the file from a backup, or delete that line."
            raise InfrastructureError("is damaged", fix, where=f"{self.path}:{number}") from None

    def __iter__(self) -> Iterator[R]:
        return (self.parse(*place) for place in self.lines())

    def read(self) -> list[R]:
        return list(self)

    def at(self, offsets: Sequence[int]) -> list[R]:
        if not offsets:
            return []
        with self.path.open("rb") as file:
            return [self.parse(file.seek(offset), file.readline()) for offset in offsets]

    def append(self, *records: R) -> None:
        self.write(*records)
        self.sync()

    def write(self, *records: R) -> list[int]:
        """Returns their offsets. They survive a kill at once, and a power cut once they are synced.

        If the disk fills up on the way, none of them is added.
        """
        lines = [record.model_dump_json().encode() + b"\n" for record in records]
        rest, file = memoryview(b"".join(lines)), os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            end = _mend(file)
            try:
                while rest:
                    rest = rest[os.write(file, rest) :]
            except OSError as error:
                with suppress(OSError):
                    os.ftruncate(file, end)
                raise OSError(error.errno, error.strerror, str(self.path)) from None
        finally:
            os.close(file)
        self._size, self._writes = None, self._writes + 1
        return list(accumulate(map(len, lines), initial=end))[:-1]

    def sync(self) -> None:
        with self.path.open("ab", buffering=0) as file:
            os.fsync(file.fileno())

    async def synced(self) -> None:
        """One sync serves all who have written by the time that it starts."""
        needed = self._writes
        while self._synced < needed:
            if self._syncing is None or self._syncing.done():
                self._syncing = asyncio.create_task(self._sync_aside())
            await asyncio.shield(self._syncing)

    async def _sync_aside(self) -> None:
        writes = self._writes
        await asyncio.to_thread(self.sync)
        self._synced = writes


def _mend(file: int) -> int:
    """Cut a torn last line off. Returns the size."""
    size = end = os.fstat(file).st_size
    while end and os.pread(file, 1, end - 1) != b"\n":
        start = max(0, end - _BLOCK)
        end = start + os.pread(file, end - start, start).rfind(b"\n") + 1
    if end != size:
        os.ftruncate(file, end)
    return end
