"""Builds a DuckDB file from the archive."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from metaharness.archive.layout import FORMAT, Layout
from metaharness.archive.query import read_only
from metaharness.archive.rows import Audience, shown_results, tables
from metaharness.archive.store import Archive
from metaharness.records import Json
from metaharness.resources import bundled

_BUILDING: dict[str, Json] = {
    "storage_compatibility_version": "v1.0.0",  # so that older clients open the file too
    "pandas_analyze_sample": 10**9,  # a column's type is not guessed from its first, perhaps empty, values
}


def _version(layout: Layout) -> str:
    """The journals only grow, so their sizes tell whether a database is up to date."""
    return json.dumps([FORMAT, *(path.stat().st_size for path in sorted(layout.journals))])


def build(archive: Archive, path: Path, audience: Audience, *, events: bool = True) -> None:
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
            database.execute("CREATE TABLE stored.version AS SELECT ? AS journals", [_version(archive.layout)])


def needs_events(query: str) -> bool:
    """Loading the traces is the slow part, and few queries need them. query_table() can name them in code."""
    return "events" in query.lower() or "query" in query.lower()


def _insert(table: str) -> str:
    return f"INSERT INTO stored.{table} BY NAME FROM incoming"


def publish(archive: Archive) -> None:
    """Replace archive.duckdb by a rename, so that an open notebook neither blocks it nor sees half of it."""
    if is_current(archive.layout):
        return
    with tempfile.TemporaryDirectory(prefix="metaharness-") as scratch:
        path = Path(scratch, archive.layout.database.name)
        build(archive, path, "user")
        partial = archive.layout.root / ".writing-database"
        shutil.move(path, partial)
        partial.replace(archive.layout.database)


def is_current(layout: Layout) -> bool:
    try:
        with read_only(layout.database) as database:
            return database.execute("FROM stored.version").fetchone() == (_version(layout),)
    except (duckdb.Error, RuntimeError):  # missing, damaged, open for writing elsewhere, or at an odd path
        return False


@contextmanager
def for_query(layout: Layout, query: str, audience: Audience) -> Iterator[Path]:
    """A database that is up to date, even during a search."""
    if audience == "user" and is_current(layout):
        yield layout.database
        return
    with tempfile.TemporaryDirectory(prefix="metaharness-") as scratch:
        path = Path(scratch, layout.database.name)
        build(Archive(layout.root), path, audience, events=needs_events(query))
        yield path
