"""An append-only file of JSON records, one a line."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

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

    def read(self) -> list[R]:
        data = self.path.read_bytes()[: self._size] if self.path.exists() else b""
        records: list[R] = []
        for number, line in enumerate(data.split(b"\n")[:-1], 1):
            try:
                records.append(_adapter(self._type).validate_json(line))
            except ValidationError:
                fix = "Restore the file from a backup, or delete that line."
                raise InfrastructureError("is damaged", fix, where=f"{self.path}:{number}") from None
        return records

    def append(self, *records: R) -> None:
        """If the disk fills up on the way, none of them is added."""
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


def _mend(file: int) -> int:
    """Cut a torn last line off. Returns the size."""
    size = end = os.fstat(file).st_size
    while end and os.pread(file, 1, end - 1) != b"\n":
        start = max(0, end - _BLOCK)
        end = start + os.pread(file, end - start, start).rfind(b"\n") + 1
    if end != size:
        os.ftruncate(file, end)
    return end
