"""The archive as the viewer's pages see it, read again when it changes."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from metaharness.archive import lock
from metaharness.archive.query import version_of
from metaharness.archive.store import Archive
from metaharness.core.config import FILE_NAME, Config
from metaharness.core.config.file import load_config
from metaharness.core.errors import UserError
from metaharness.core.interrupts import in_thread
from metaharness.core.records import digest
from metaharness.project.state import Project
from metaharness.report.overview import full_report
from metaharness.report.pages import drawn, render
from metaharness.report.views import Row

_REST = 4  # times as long as reading took: a search needs the processor more than we do
_PATIENCE = 1.5  # seconds that a page waits for a newer snapshot


@dataclass(frozen=True)
class Snapshot:
    """`sections` is the report, as HTML."""

    version: str
    archive: Archive
    candidates: list[Row]
    sections: str


def _settings(project: Project) -> Config:
    """The last that could be read, while the file is being edited."""
    with suppress(UserError):
        project.config = load_config(project.root / FILE_NAME)
    return project.config


def _taken(project: Project, version: str, last: Snapshot | None) -> Snapshot:
    archive = last.archive.reopened() if last else project.archive()
    if not archive.studies:
        return Snapshot(version, archive, [], "")
    report = full_report(archive, _settings(project))
    return Snapshot(version, archive, report["candidates"], render("pages/sections.html", **drawn(report, links=True)))


class Watcher:
    """It reads only when it is asked, and one snapshot serves while the next is taken."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._last: Snapshot | None = None
        self._taking: asyncio.Future[None] | None = None
        self._rested = 0.0

    @property
    def state(self) -> str:
        return f"Live: {writer}" if (writer := lock.writer(self._project.layout)) else ""

    async def latest(self) -> Snapshot:
        layout = self._project.layout
        others = self._project.root / FILE_NAME, layout.root / "sealed/unsealings"
        version = digest(version_of(layout), [path.stat().st_mtime_ns for path in others if path.exists()])
        is_due = time.monotonic() >= self._rested or not self.state
        if self._taking is None and (self._last is None or (self._last.version != version and is_due)):
            self._taking = asyncio.ensure_future(self._take(version))
            await asyncio.wait([self._taking], timeout=_PATIENCE)
        if (taking := self._taking) and (taking.done() or self._last is None):
            try:
                await asyncio.shield(taking)
            finally:
                self._taking = None if taking.done() else taking
        if self._last is None:
            return await self.latest()
        return self._last

    async def _take(self, version: str) -> None:
        started = time.monotonic()
        self._last = await in_thread(partial(_taken, self._project, version, self._last))
        self._rested = time.monotonic() + _REST * (time.monotonic() - started)
