"""Model replies that have been paid for, so that none is paid for again. They are no record, and may be deleted."""

import asyncio
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from metaharness.core.errors import InfrastructureError

# Only the holder of the project's lock opens these, so the log needs no shared memory, which network disks lack.
_OPENING = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, value BLOB NOT NULL);
"""
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Replies:
    """One side's. A value survives a kill once `put` has returned."""

    def __init__(self, path: Path) -> None:
        self.under_way: dict[str, tuple[asyncio.Event, Callable[[], bool]]] = {}  # its end, and if it met a fault
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def get(self, key: str) -> str | None:
        with self._guarded():
            row = self._opened().execute("SELECT value FROM replies WHERE key = ?", [key]).fetchone()
            return zlib.decompress(row[0]).decode() if row else None
        return None

    def put(self, key: str, value: str) -> None:
        with self._guarded():
            self._opened().execute("REPLACE INTO replies VALUES (?, ?)", [key, zlib.compress(value.encode(), 1)])

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _opened(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = sqlite3.connect(self._path, isolation_level=None)
            self._connection.executescript(_OPENING)
        return self._connection

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A damaged file costs its replies, and nothing more."""
        try:
            yield
        except (sqlite3.DatabaseError, zlib.error) as error:
            self.close()
            if isinstance(error, sqlite3.Error) and error.sqlite_errorcode & 0xFF not in _DAMAGED:
                fix = "Check the disk's free space, then run the same command again. Finished work is saved."
                raise InfrastructureError(str(error), fix, where=self._path) from None
            for ending in ("", "-wal"):
                Path(f"{self._path}{ending}").unlink(missing_ok=True)
