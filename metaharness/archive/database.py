"""Builds a DuckDB file from the archive."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import duckdb

from metaharness import janitor
from metaharness.archive import lock
from metaharness.archive.layout import FORMAT, Layout
from metaharness.archive.query import read_only
from metaharness.archive.rows import Audience, shown_results, tables
from metaharness.archive.store import Archive
from metaharness.errors import InfrastructureError
from metaharness.records import Json
from metaharness.resources import bundled

_BUILDING: dict[str, Json] = {
    "storage_compatibility_version": "v1.0.0",  # so that older clients open the file too
    "pandas_analyze_sample": 10**9,  # a column's type is not guessed from its first, perhaps empty, values
}


def _version(layout: Layout) -> str:
    """The journals only grow, so their sizes tell whether a database is up to date."""
    return json.dumps([FORMAT, *layout.sizes().values()])


def build(archive: Archive, path: Path, audience: Audience, *, events: bool = True, version: str = "") -> None:
    import pandas as pd

    events = events and audience != "scores"
    scripts = {script.stem: script.read_text() for script in bundled("archive").glob("*.sql")}
    # DuckDB gives ?, *, [ and \\ in a path a meaning, so it reaches the project's files through a link.
    plain = Layout(path.with_suffix(".link"))
    plain.root.symlink_to(archive.layout.root)
    with duckdb.connect(path, config=_BUILDING) as database:
        database.execute(scripts["tables"])
        for name, rows in tables(archive, audience).items():
            if rows:
                database.register("incoming", pd.DataFrame(rows))
                database.execute(scripts["charges"] if name == "charges" else _insert(name))
        traces = [
            (str(plain.trace(r.study, r.candidate, r.split, r.episode, r.trial)))
            for r in (shown_results(archive, audience) if events else [])
        ]
        if traces:
            database.execute(scripts["events"], [traces])
        if events and archive.imports:
            imported = [str(plain.imported_trace(r.name, trace)) for r in archive.imports for trace in r.traces]
            database.execute(scripts["imported"], [imported])
        database.execute(scripts["views"])
        if audience in ("user", "unsealed"):
            database.execute(scripts["user_views"])
            database.execute("CREATE TABLE stored.version AS SELECT ? AS journals", [version])


def needs_events(query: str) -> bool:
    """Loading the traces is the slow part, and few queries need them. query_table() can name them in code."""
    return "events" in query.lower() or "query" in query.lower()


def _insert(table: str) -> str:
    return f"INSERT INTO stored.{table} BY NAME FROM incoming"


@contextmanager
def _built(archive: Archive, audience: Audience, *, events: bool = True, version: str = "") -> Iterator[Path]:
    """In a scratch folder or, so that a full disk leaves the archive readable, in shared memory."""
    for scratch in (janitor.scratch, partial(tempfile.TemporaryDirectory, prefix="metaharness-", dir="/dev/shm")):
        with ExitStack() as stack:
            try:
                path = Path(stack.enter_context(scratch()), archive.layout.database.name)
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
    with _built(archive, "user", version=version or _version(archive.layout)) as path:
        try:
            shutil.move(path, unfinished)
            unfinished.replace(archive.layout.database)
        finally:
            unfinished.unlink(missing_ok=True)


def restore(layout: Layout) -> bool:
    """A reader's repair of an archive.duckdb that is gone, damaged, or was left behind by a killed command."""
    if layout.check_format() and os.access(layout.root, os.W_OK) and not lock.writer(layout):
        with suppress(OSError, InfrastructureError):
            version = _version(layout)  # first: if a search starts meanwhile, the file must not pass for current
            publish(Archive(layout.root), version)
            return True
    return False


def is_current(layout: Layout) -> bool:
    try:
        with read_only(layout.database) as database:
            return database.execute("FROM stored.version").fetchone() == (_version(layout),)
    except (duckdb.Error, RuntimeError):  # missing, damaged, open for writing elsewhere, or at an odd path
        return False


@contextmanager
def for_query(layout: Layout, query: str, audience: Audience) -> Iterator[Path]:
    """A database that is up to date, even during a search."""
    if audience == "user" and (is_current(layout) or restore(layout)):
        yield layout.database
        return
    with _built(Archive(layout.root), audience, events=needs_events(query)) as path:
        yield path
