"""The archive as the viewer's pages see it, read again when it changes."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from metaharness.archive.layout import Layout
from metaharness.archive.lock import lock_holder
from metaharness.archive.sql.query import journals_version
from metaharness.archive.store import Archive
from metaharness.core.config.file import load_config
from metaharness.core.errors import UserError
from metaharness.core.interrupts import in_thread
from metaharness.core.records import digest
from metaharness.report.builders.overview import build_full_report
from metaharness.report.renderers.documents import render_report_body
from metaharness.report.types import ListedCandidate

logger = logging.getLogger(__name__)

# During a search, which needs the processor more, the pause after a read is this many times as long as the read.
_PAUSE_FACTOR = 4
# A request waits this long for a new snapshot, and is then served from the previous one.
_WAIT_SECONDS = 1.5


@dataclass(frozen=True)
class Snapshot:
    """The archive at one moment, with what is expensive to work out from it."""

    version: str  # changes whenever anything that a page shows may have changed
    archive: Archive
    candidates: list[ListedCandidate]
    report_html: str  # empty before the first search


class Watcher:
    """Provides the latest snapshot. It reads only when asked, and serves the previous snapshot while it reads."""

    def __init__(self, layout: Layout, config_path: Path) -> None:
        self._layout = layout
        self._config_path = config_path
        self._config = load_config(config_path)
        self._snapshot: Snapshot | None = None
        self._refresh_task: asyncio.Task[None] | None = None
        self._paused_until = 0.0

    @property
    def activity(self) -> str:
        """Name the command that is writing to the project. The text is empty if there is none."""
        holder = lock_holder(self._layout)
        return f"Live: {holder}" if holder else ""

    async def latest(self) -> Snapshot:
        """Return the newest snapshot that is ready in time. Raises the error of a read that failed."""
        while True:
            version = self._version()
            if self._refresh_task is None and self._needs_refresh(version):
                self._refresh_task = asyncio.create_task(self._refresh(version))
                await asyncio.wait([self._refresh_task], timeout=_WAIT_SECONDS)

            task = self._refresh_task
            if task and (task.done() or self._snapshot is None):
                try:
                    await asyncio.shield(task)  # other requests share the task, so this one must not cancel it
                finally:
                    if task.done() and self._refresh_task is task:
                        self._refresh_task = None

            # There is still no snapshot if the first read failed and another request has taken its error.
            if self._snapshot:
                return self._snapshot

    def _version(self) -> str:
        other_inputs = (self._config_path, self._layout.unsealings)
        modified = [path.stat().st_mtime_ns for path in other_inputs if path.exists()]
        return digest(journals_version(self._layout), modified)

    def _needs_refresh(self, version: str) -> bool:
        if self._snapshot is None:
            return True
        is_paused = time.monotonic() < self._paused_until and lock_holder(self._layout) is not None
        return self._snapshot.version != version and not is_paused

    async def _refresh(self, version: str) -> None:
        started = time.monotonic()
        self._snapshot = await in_thread(partial(self._read, version))
        seconds = time.monotonic() - started
        self._paused_until = time.monotonic() + _PAUSE_FACTOR * seconds
        logger.debug("Read the archive in %.2fs", seconds)

    def _read(self, version: str) -> Snapshot:
        archive = self._snapshot.archive.reopened() if self._snapshot else Archive(self._layout.root)
        if not archive.studies:
            return Snapshot(version, archive, candidates=[], report_html="")
        with suppress(UserError):  # while the project file is being edited, the last valid settings serve
            self._config = load_config(self._config_path)
        report = build_full_report(archive, self._config)
        return Snapshot(version, archive, report.candidates, render_report_body(report, links=True))
