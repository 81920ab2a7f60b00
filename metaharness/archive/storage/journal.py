"""An append-only file with one JSON record on each line."""

import asyncio
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel, TypeAdapter, ValidationError

from metaharness.core.errors import InfrastructureError

logger = logging.getLogger(__name__)

R = TypeVar("R", bound=BaseModel)
_BLOCK_BYTES = 64 * 1024
_adapter_for = cache(TypeAdapter)


class Journal(Generic[R]):
    """A file of records of one type, which survives a crash at any point.

    A record exists once its newline is on disk. A last line with no newline is torn: readers ignore it, and the next
    write removes it.

    If `size` is given, reading stops there, so that what another process appends later is not seen. The limit is
    lifted once this object writes.
    """

    def __init__(self, path: Path, record_type: Any, size: int | None = None) -> None:
        self.path = path
        self._record_type = record_type
        self._size = size
        self._writes = 0
        self._synced_writes = 0
        self._sync_task: asyncio.Task[None] | None = None

    def __iter__(self) -> Iterator[R]:
        return (self.parse(offset, line) for offset, line in self.lines())

    def read(self) -> list[R]:
        return list(self)

    def read_at(self, offsets: Sequence[int]) -> list[R]:
        """Return the records whose lines start at these offsets."""
        if not offsets:
            return []
        records = []
        with self.path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                records.append(self.parse(offset, file.readline()))
        return records

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Yield the offset and the bytes of each whole line. A file that does not exist has none."""
        offset = 0
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                end = offset + len(line)
                if not line.endswith(b"\n") or (self._size is not None and end > self._size):
                    return
                yield offset, line
                offset = end

    def parse(self, offset: int, line: bytes) -> R:
        """Return the record on a line. Raises InfrastructureError if the line is not a valid record."""
        try:
            return cast(R, _adapter_for(self._record_type).validate_json(line))
        except ValidationError:
            raise self.damage_at(offset) from None

    def damage_at(self, offset: int) -> InfrastructureError:
        """Return the error that tells the user which line is not a valid record."""
        line_number = sum(start <= offset for start, _ in self.lines())
        fix = "Restore the file from a backup, or delete that line."
        return InfrastructureError("is damaged", fix, where=f"{self.path}:{line_number}")

    def append(self, *records: R) -> None:
        """Add records, and block until they are on disk."""
        self.write(*records)
        self.sync()

    def write(self, *records: R) -> list[int]:
        """Add records without flushing them, and return their offsets.

        They survive a kill at once, and a power cut after the next sync. If the disk fills up, none of them is added.
        """
        lines = [record.model_dump_json().encode() + b"\n" for record in records]
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            offset = self._remove_torn_line(descriptor)
            self._write_all_or_nothing(descriptor, b"".join(lines), size_before=offset)
        finally:
            os.close(descriptor)
        self._size = None
        self._writes += 1

        offsets = []
        for line in lines:
            offsets.append(offset)
            offset += len(line)
        return offsets

    def _remove_torn_line(self, descriptor: int) -> int:
        """Cut the file after its last newline, and return its new size."""
        size = os.fstat(descriptor).st_size
        end = size
        while end and os.pread(descriptor, 1, end - 1) != b"\n":
            start = max(0, end - _BLOCK_BYTES)
            block = os.pread(descriptor, end - start, start)
            end = start + block.rfind(b"\n") + 1  # If the block has no newline, this is the block's start.
        if end != size:
            logger.info("Removing a torn line of %d bytes from %s", size - end, self.path)
            os.ftruncate(descriptor, end)
        return end

    def _write_all_or_nothing(self, descriptor: int, data: bytes, size_before: int) -> None:
        unwritten = memoryview(data)
        try:
            while unwritten:
                written = os.write(descriptor, unwritten)
                unwritten = unwritten[written:]
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(descriptor, size_before)
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def sync(self) -> None:
        """Flush the file to disk."""
        with self.path.open("ab", buffering=0) as file:
            os.fsync(file.fileno())

    async def sync_in_background(self) -> None:
        """Wait until everything written so far is on disk. Callers that wait at the same time share one flush."""
        needed = self._writes
        while self._synced_writes < needed:
            if self._sync_task is None or self._sync_task.done():
                self._sync_task = asyncio.create_task(self._sync_in_thread())
            await asyncio.shield(self._sync_task)

    async def _sync_in_thread(self) -> None:
        writes = self._writes
        await asyncio.to_thread(self.sync)
        self._synced_writes = writes
