"""archive.duckdb: published when a command ends, repaired by readers, and stood in for during a search."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import duckdb

from metaharness.archive import lock
from metaharness.archive.building import build
from metaharness.archive.layout import Layout
from metaharness.archive.query import is_current, read_only, recipe, version_of
from metaharness.archive.rows import Audience
from metaharness.archive.store import Archive
from metaharness.core import janitor
from metaharness.core.errors import InfrastructureError


def needs_events(query: str) -> bool:
    """Loading the traces is the slow part, and few queries need them. query_table() can name them in code."""
    return "events" in query.lower() or "query" in query.lower()


def updated(archive: Archive, path: Path, version: str) -> bool:
    """From a copy of the published file, if that is sound and this release's."""
    with suppress(duckdb.Error, RuntimeError):
        with read_only(archive.layout.database) as published:  # which keeps a writer out meanwhile
            if published.execute("SELECT recipe FROM stored.version").fetchone() != (recipe(),):
                return False
            shutil.copyfile(archive.layout.database, path)
        build(archive, path, "user", version=version)
        return True
    for leftover in path.parent.iterdir():
        shutil.rmtree(leftover, ignore_errors=True)
        leftover.unlink(missing_ok=True)
    return False


@contextmanager
def _built(archive: Archive, audience: Audience, *, events: bool = True, version: str = "") -> Iterator[Path]:
    """In a scratch folder or, so that a full disk leaves the archive readable, in shared memory."""
    for scratch in (janitor.scratch, partial(tempfile.TemporaryDirectory, prefix="metaharness-", dir="/dev/shm")):
        with ExitStack() as stack:
            try:
                path = Path(stack.enter_context(scratch()), archive.layout.database.name)
                if not (audience == "user" and events and updated(archive, path, version)):
                    build(archive, path, audience, events=events, version=version)
            except (OSError, duckdb.OperationalError, duckdb.FatalException) as error:
                problem = str(error).partition("\n")[0]
            else:
                yield path
                return
    fix = "Check the disk's free space; `metaharness verify` names a missing trace. Finished work is saved."
    raise InfrastructureError(f"the query database cannot be built: {problem}", fix)


def publish(archive: Archive, version: str = "") -> None:
    """Replace archive.duckdb by a rename, so that an open notebook neither blocks it nor sees half of it."""
    if is_current(archive.layout):
        return
    unfinished = archive.layout.root / f".writing-database-{os.getpid()}"
    with _built(archive, "user", version=version or version_of(archive.layout)) as path:
        try:
            shutil.move(path, unfinished)
            unfinished.replace(archive.layout.database)
        finally:
            unfinished.unlink(missing_ok=True)


def restore(layout: Layout) -> bool:
    """A reader's repair of an archive.duckdb that is gone, damaged, or was left behind by a killed command."""
    if layout.check_format() and os.access(layout.root, os.W_OK) and not lock.writer(layout):
        with suppress(OSError, InfrastructureError):
            version = version_of(layout)  # first: if a search starts meanwhile, the file must not pass for current
            publish(Archive(layout.root), version)
            return is_current(layout)
    return False


@contextmanager
def for_query(layout: Layout, query: str, audience: Audience) -> Iterator[Path]:
    """A database that is up to date, even during a search."""
    if audience == "user" and (is_current(layout) or restore(layout)):
        yield layout.database
        return
    with _built(Archive(layout.root), audience, events=needs_events(query)) as path:
        yield path
