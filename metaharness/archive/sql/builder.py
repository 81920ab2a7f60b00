"""Builds a DuckDB file from the archive, or brings an existing one up to date.

The tables that grow with every run are updated in place, in batches, so that neither time nor memory grows with the
size of the archive. All other tables are small, and are replaced.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import duckdb

from metaharness.archive.layout import Layout
from metaharness.archive.sql.query import schema_version
from metaharness.archive.sql.rows import Audience, Rows, run_tables, summary_tables, visible_results
from metaharness.archive.storage.results import ResultKey
from metaharness.archive.store import Archive
from metaharness.archive.traces import trace_path
from metaharness.core.records import Json, Result
from metaharness.core.resources import bundled

logger = logging.getLogger(__name__)

_SETTINGS: dict[str, Json] = {
    "storage_compatibility_version": "v1.0.0",  # Older DuckDB clients can then open the file too.
    "pandas_analyze_sample": 10**9,  # A column's type must not be guessed from its first values, which may be empty.
    "threads": 2,  # Each thread takes 32 MB to read traces.
}
_RESULTS_PER_BATCH = 4000
_TRACE_BYTES_PER_BATCH = 8 * 1024**2
_RUN_TABLES = ("episodes", "events", "findings")


def build_database(archive: Archive, path: Path, audience: Audience, *, events: bool = True, version: str = "") -> None:
    """Write what an audience may see into the database at `path`, and mark it with this `journals_version`.

    Without `events`, the traces are not loaded. If the file exists already, this release must have built it, for the
    same audience and with events.
    """
    is_new = not path.exists()
    with closing(_Builder(archive, path, audience, events and audience != "scores")) as builder:
        if is_new:
            builder.create_schema()
        builder.update_run_tables()
        builder.replace_summary_tables(version)


class _Builder:
    def __init__(self, archive: Archive, path: Path, audience: Audience, events: bool) -> None:
        self._archive = archive
        self._path = path
        self._audience: Audience = audience
        self._loads_events = events
        self._scripts = {script.stem: script.read_text() for script in bundled("archive").glob("*.sql")}
        # DuckDB treats ?, *, [ and \ in a path as a pattern, so it reads the project's files through a link.
        link = path.with_suffix(".link")
        link.unlink(missing_ok=True)
        link.symlink_to(archive.layout.root)
        self._linked_layout = Layout(link)
        self._database = duckdb.connect(path, config=_SETTINGS)
        self._bytes_since_connecting = 0

    def close(self) -> None:
        self._database.close()

    def create_schema(self) -> None:
        scripts = [self._scripts["tables"], self._scripts["views"]]
        if self._audience in ("user", "unsealed"):
            scripts.append(self._scripts["user_views"])
        self._database.execute(" ".join(["BEGIN;", *scripts, "COMMIT"]))

    def update_run_tables(self) -> None:
        """Reload each group of results that has changed. The table `covered` has the revisions that are loaded."""
        covered = self._database.execute("FROM stored.covered").fetchall()
        loaded = {(study, tree, split): revision for study, tree, split, revision in covered}
        keys = visible_results(self._archive, self._audience)
        wanted = {key: self._archive.all_results.revision(key) for key in keys}

        for key, revision in loaded.items():
            if wanted.get(key) != revision:
                self._delete_runs(key)
        changed = [key for key, revision in wanted.items() if loaded.get(key) != revision]
        logger.debug("Loading %d of %d groups of results for %s", len(changed), len(wanted), self._audience)
        for results in self._result_batches(changed):
            for table, rows in run_tables(results, self._audience).items():
                self._insert(table, rows)
            if self._loads_events:
                self._load_traces("events", [trace_path(self._linked_layout, result) for result in results])

        self._database.execute("DELETE FROM stored.covered")
        revisions: Rows = []
        for (study, tree, split), revision in wanted.items():
            revisions.append({"study": study, "tree": tree, "split": split, "revision": revision})
        self._insert("covered", revisions)

    def _delete_runs(self, key: ResultKey) -> None:
        study, tree, split = key
        candidate_ids = [candidate.id for candidate in self._archive.candidates.values() if candidate.tree == tree]
        condition = "study = ? AND split = ? AND candidate IN (SELECT unnest(?::TEXT[]))"
        for table in _RUN_TABLES:
            self._database.execute(f"DELETE FROM stored.{table} WHERE {condition}", [study, split, candidate_ids])

    def _result_batches(self, keys: Sequence[ResultKey]) -> Iterator[list[Result]]:
        batch: list[Result] = []
        for key in keys:
            batch.extend(self._archive.all_results[key].values())
            if len(batch) >= _RESULTS_PER_BATCH:
                yield batch
                batch = []
        if batch:
            yield batch

    def replace_summary_tables(self, version: str) -> None:
        archive = self._archive
        tables = self._database.execute(
            "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'stored'"
        ).fetchall()
        deletions = [f"DELETE FROM stored.{name};" for (name,) in tables if name not in (*_RUN_TABLES, "covered")]
        deletions.append("DELETE FROM stored.findings WHERE episode IS NULL")  # These findings are not of one run.
        self._database.execute(" ".join(["BEGIN;", *deletions]))

        for table, rows in summary_tables(archive, self._audience).items():
            self._insert(table, rows)
        self._insert("version", [{"journals": version, "recipe": schema_version()}])
        if archive.studies:
            study = archive.study
            self._insert("shown", [{"study": study.id, "trials": study.trials, "episodes": study.search_episodes}])
        self._database.execute(f"{self._scripts['stale']} COMMIT")

        if self._loads_events:
            paths: list[Path] = []
            for record in archive.imports:
                paths.extend(self._linked_layout.imported_trace(record.name, name) for name in record.traces)
            self._load_traces("imported", paths)

    def _insert(self, table: str, rows: Rows) -> None:
        import pandas as pd  # It is slow to load.

        if rows:
            self._database.register("incoming", pd.DataFrame(rows))
            self._database.execute(f"INSERT INTO stored.{table} BY NAME FROM incoming")

    def _load_traces(self, script: str, paths: Sequence[Path]) -> None:
        """Run a script that reads trace files, on a batch of them at a time."""
        for batch, size in _file_batches(paths):
            if self._bytes_since_connecting >= _TRACE_BYTES_PER_BATCH:
                # DuckDB keeps everything that it has written in memory until the connection is closed.
                self._database.close()
                self._database = duckdb.connect(self._path, config=_SETTINGS)
                self._bytes_since_connecting = 0
            max_event_bytes = size + 1024
            self._database.execute(self._scripts[script], [batch, max_event_bytes])
            self._bytes_since_connecting += size


def _file_batches(paths: Sequence[Path]) -> Iterator[tuple[list[str], int]]:
    """Yield the files in batches, each with its size in bytes."""
    batch: list[str] = []
    size = 0
    for path in paths:
        batch.append(str(path))
        size += path.stat().st_size
        if size >= _TRACE_BYTES_PER_BATCH:
            yield batch, size
            batch = []
            size = 0
    if batch:
        yield batch, size
