"""The viewer's own copy of the query database, for when the project's archive.duckdb is out of date.

The viewer may not write to the project, so the copy is in a scratch folder. It is kept between queries, so that an
update has to add only what is new.
"""

import logging
import shutil
import time
from pathlib import Path

import duckdb

from metaharness.archive.layout import Layout
from metaharness.archive.lock import lock_holder
from metaharness.archive.sql.builder import build_database
from metaharness.archive.sql.database import build_from_published, needs_events
from metaharness.archive.sql.query import is_current, journals_version
from metaharness.archive.store import Archive
from metaharness.core.errors import InfrastructureError

logger = logging.getLogger(__name__)

# During a search, which needs the processor more, the pause after an update is this many times as long as the update.
_PAUSE_FACTOR = 4


class Mirror:
    """Provides a database for one query at a time. The traces' events are loaded only once a query needs them."""

    def __init__(self, layout: Layout, scratch: Path) -> None:
        self._layout = layout
        self._path = scratch / "mirror" / layout.database.name
        self._version: str | None = None  # of the journals that the copy holds; None if there is no usable copy
        self._has_events = False
        self._paused_until = 0.0

    def database_for(self, query: str) -> Path:
        """Return a database that can answer the query. During a search it may be some seconds behind."""
        if is_current(self._layout):
            return self._layout.database
        wants_events = needs_events(query)
        try:
            if self._version is None or (wants_events and not self._has_events):
                self._create(with_events=wants_events)
            elif self._version != journals_version(self._layout) and not self._is_paused():
                self._update()
        except duckdb.Error as error:
            raise InfrastructureError(f"the query database cannot be built: {error}") from None
        return self._path

    def _is_paused(self) -> bool:
        return time.monotonic() < self._paused_until and lock_holder(self._layout) is not None

    def _create(self, *, with_events: bool) -> None:
        """Make a new copy, starting from the project's database if that is possible."""
        version = journals_version(self._layout)
        archive = Archive(self._layout.root)
        self._version = None  # in case this fails part of the way through
        shutil.rmtree(self._path.parent, ignore_errors=True)
        self._path.parent.mkdir()
        if build_from_published(archive, self._path, version):
            self._has_events = True
        else:
            build_database(archive, self._path, "user", events=with_events, version=version)
            self._has_events = with_events
        self._version = version
        self._paused_until = 0.0
        logger.debug("Created the viewer's database, with events: %s", self._has_events)

    def _update(self) -> None:
        """Add what is new to the copy."""
        started = time.monotonic()
        version = journals_version(self._layout)
        archive = Archive(self._layout.root)
        self._version = None  # in case this fails part of the way through
        build_database(archive, self._path, "user", events=self._has_events, version=version)
        self._version = version
        seconds = time.monotonic() - started
        self._paused_until = time.monotonic() + _PAUSE_FACTOR * seconds
        logger.debug("Updated the viewer's database in %.2fs", seconds)
