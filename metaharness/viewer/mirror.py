"""The viewer's own database, for when archive.duckdb is behind. It is kept, so that a query adds only what is new."""

import shutil
import time
from pathlib import Path

import duckdb

from metaharness.archive import database, lock
from metaharness.archive.building import build
from metaharness.archive.layout import Layout
from metaharness.archive.query import is_current, version_of
from metaharness.archive.store import Archive
from metaharness.core.errors import InfrastructureError

_REST = 4  # times as long as the last update took, during a search


class Mirror:
    """For one query at a time. Traces are loaded only once a query needs them."""

    def __init__(self, layout: Layout, scratch: Path) -> None:
        self._layout = layout
        self._path = scratch / "mirror" / layout.database.name
        self._has_events = False
        self._version, self._rested = "", 0.0

    def for_query(self, query: str) -> Path:
        if is_current(self._layout):
            return self._layout.database
        wants_events = database.needs_events(query)
        if wants_events and not self._has_events:
            self._version = ""
        is_resting = time.monotonic() < self._rested and lock.writer(self._layout)
        if not self._version or (self._version != version_of(self._layout) and not is_resting):
            self._update(wants_events)
        return self._path

    def _update(self, wants_events: bool) -> None:
        started, version, is_new = time.monotonic(), version_of(self._layout), not self._version
        archive, self._version = Archive(self._layout.root), ""
        try:
            if is_new:
                shutil.rmtree(self._path.parent, ignore_errors=True)
                self._path.parent.mkdir()
                is_copied = database.updated(archive, self._path, version)
                self._has_events = is_copied or wants_events
            if not (is_new and is_copied):
                build(archive, self._path, "user", events=self._has_events, version=version)
        except duckdb.Error as error:
            raise InfrastructureError(f"the query database cannot be built: {error}") from None
        self._version, self._rested = version, time.monotonic() + _REST * (time.monotonic() - started) * (not is_new)
