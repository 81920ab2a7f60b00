"""An append-only file of JSON records, one a line."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel, TypeAdapter, ValidationError

from metaharness.errors import InfrastructureError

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

    def append(self, *records: R) -> int:
        """Returns the offset of the first. If the disk fills up on the way, none of them is added."""
        rest = memoryview(b"".join(record.model_dump_json().encode() + b"\n" for record in records))
        file = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            end = _mend(file)
            try:
                while rest:
                    rest = rest[os.write(file, rest) :]
                os.fsync(file)
            except OSError as error:
                with suppress(OSError):
                    os.ftruncate(file, end)
                raise OSError(error.errno, error.strerror, str(self.path)) from None
        finally:
            os.close(file)
        self._size = None
        return end


def _mend(file: int) -> int:
    """Cut a torn last line off. Returns the size."""
    size = end = os.fstat(file).st_size
    while end and os.pread(file, 1, end - 1) != b"\n":
        start = max(0, end - _BLOCK)
        end = start + os.pread(file, end - start, start).rfind(b"\n") + 1
    if end != size:
        os.ftruncate(file, end)
    return end
