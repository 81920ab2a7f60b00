"""An append-only file of JSON records, one a line."""

import os
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from metaharness.errors import InfrastructureError

R = TypeVar("R", bound=BaseModel)


class Journal(Generic[R]):
    """A record counts once its newline is on disk. A torn last line is ignored, then written over."""

    def __init__(self, path: Path, record_type: Any) -> None:
        self.path = path
        self._adapter: TypeAdapter[R] = TypeAdapter(record_type)
        self._end: int | None = None

    def read(self) -> list[R]:
        data = self.path.read_bytes() if self.path.exists() else b""
        self._end = data.rfind(b"\n") + 1
        records = []
        for number, line in enumerate(data.split(b"\n")[:-1], 1):
            try:
                records.append(self._adapter.validate_json(line))
            except ValidationError:
                fix = "Restore the file from a backup, or delete that line."
                raise InfrastructureError("is damaged", fix, where=f"{self.path}:{number}") from None
        return records

    def append(self, *records: R) -> None:
        if self._end is None:
            self.read()
        assert self._end is not None
        data = b"".join(record.model_dump_json().encode() + b"\n" for record in records)
        with self.path.open("ab") as file:
            if file.tell() != self._end:
                file.truncate(self._end)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        self._end += len(data)
