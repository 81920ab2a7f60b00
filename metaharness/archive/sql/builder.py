"""Builds a DuckDB file from the archive, or brings an existing one up to date.

The tables that grow with every run get only what is new, in batches, so that neither time nor memory grows with the
size of the archive. All other tables are small, and are replaced.
"""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import duckdb

from metaharness.archive.layout import Layout
from metaharness.archive.sql.long_runs import CompactTrace
from metaharness.archive.sql.query import schema_version
from metaharness.archive.sql.rows import Audience, Row, Rows, run_tables, summary_tables, task_name_in, visible_results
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
    "max_vacuum_tasks": 0,  # DuckDB would otherwise rewrite old rows to merge them with the new ones.
}
_RESULTS_PER_BATCH = 4000
_TRACE_BYTES_PER_BATCH = 8 * 1024**2
_TRACE_BYTES_IN_PLACE = 48 * 1024**2  # One transaction is held in memory, at a few times its size.
_RUN_TABLES = ("episodes", "events", "long_runs", "findings")
_KEPT_TABLES = (*_RUN_TABLES, "covered", "imported_events")

# A trace's file, and the columns that say whose it is.
_TraceFile = tuple[Path, Row]


def build_database(archive: Archive, path: Path, audience: Audience, *, events: bool = True, version: str = "") -> None:
    """Write what an audience may see into the database at `path`, and mark it with this `journals_version`.

    Without `events`, the traces are not loaded. If the file exists already, this release must have built it, for the
    same audience and `events`. It is written in several steps, so nobody else may open it until this returns.
    """
    is_new = not path.exists()
    with closing(_Builder(archive, path, path.parent, audience, events and audience != "scores")) as builder:
        if is_new:
            builder.create_schema()
        builder.update(version, in_steps=True)


def update_in_place(archive: Archive, scratch: Path, version: str) -> bool:
    """Bring archive.duckdb up to date in one transaction, so that it changes completely or not at all.

    Returns False if the file is from another release, or too much is new for that. Raises duckdb.Error if anyone has
    the file open. `scratch` is an empty folder.
    """
    with closing(_Builder(archive, archive.layout.database, scratch, "user", events=True)) as builder:
        if not builder.can_update_at_once():
            return False
        builder.update(version, in_steps=False)
    return True


class _Builder:
    def __init__(self, archive: Archive, path: Path, scratch: Path, audience: Audience, events: bool) -> None:
        self._archive = archive
        self._path = path
        self._audience: Audience = audience
        self._loads_events = events
        self._scripts = {script.stem: script.read_text() for script in bundled("archive").glob("*.sql")}
        # DuckDB treats ?, *, [ and \ in a path as a pattern, so it reads the project's files through a link.
        link = scratch / f"{path.stem}.link"
        link.unlink(missing_ok=True)
        link.symlink_to(archive.layout.root)
        self._linked_layout = Layout(link)
        self._task_names: dict[tuple[str, str], str | None] = {}  # by study and episode
        self._in_steps = False
        self._begin()

    def _begin(self) -> None:
        self._database = duckdb.connect(self._path, config=_SETTINGS).begin()
        self._uncommitted_bytes = 0

    def close(self) -> None:
        self._database.close()

    def create_schema(self) -> None:
        scripts = [self._scripts["tables"], self._scripts["views"]]
        if self._audience in ("user", "unsealed"):
            scripts.append(self._scripts["user_views"])
        self._database.execute(" ".join(scripts))

    def can_update_at_once(self) -> bool:
        if self._database.execute("SELECT recipe FROM stored.version").fetchone() != (schema_version(),):
            return False
        size = sum(path.stat().st_size for path, _ in self._new_imported_traces())
        for results in self._result_batches(_differing(self._wanted_revisions(), self._loaded_revisions())):
            size += sum(path.stat().st_size for path, _ in self._traces_of(results))
            if size > _TRACE_BYTES_IN_PLACE:
                break
        return size <= _TRACE_BYTES_IN_PLACE

    def update(self, version: str, *, in_steps: bool) -> None:
        """Add what is new. With `in_steps`, each batch of traces is a transaction of its own, which saves memory."""
        self._in_steps = in_steps
        self._update_run_tables()
        if self._loads_events:
            self._load_traces("imported_events", self._new_imported_traces())
        self._replace_summary_tables(version)
        self._database.commit()

    # The tables that grow with every run.

    def _loaded_revisions(self) -> dict[ResultKey, int]:
        covered = self._database.execute("FROM stored.covered").fetchall()
        return {(study, tree, split): revision for study, tree, split, revision in covered}

    def _wanted_revisions(self) -> dict[ResultKey, int]:
        return {key: self._archive.all_results.revision(key) for key in visible_results(self._archive, self._audience)}

    def _update_run_tables(self) -> None:
        """Reload each group of results that has changed. The table `covered` has the revisions that are loaded."""
        loaded = self._loaded_revisions()
        wanted = self._wanted_revisions()
        for key in _differing(loaded, wanted):
            self._delete_runs(key)
        changed = _differing(wanted, loaded)
        logger.debug("Loading %d of %d groups of results for %s", len(changed), len(wanted), self._audience)
        for results in self._result_batches(changed):
            for table, rows in run_tables(results, self._audience, self._task_name).items():
                self._insert(table, rows)
            if self._loads_events:
                self._load_traces("events", self._traces_of(results))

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

    def _task_name(self, result: Result) -> str | None:
        """Return the name of a result's episode. Only one trace of each episode is read."""
        key = (result.study, result.episode)
        if key not in self._task_names:
            try:
                with trace_path(self._archive.layout, result).open("rb") as trace:
                    self._task_names[key] = task_name_in(json.loads(trace.readline()))
            except (FileNotFoundError, ValueError):  # `verify` names such a trace.
                return None
        return self._task_names[key]

    # Traces.

    def _traces_of(self, results: Iterable[Result]) -> Iterator[_TraceFile]:
        for result in results:
            owner = result.model_dump(include={"study", "candidate", "split", "episode", "trial"})
            yield trace_path(self._linked_layout, result), owner

    def _new_imported_traces(self) -> Iterator[_TraceFile]:
        """Yield the traces of the imports that are not loaded. An import never changes."""
        loaded = {
            name for (name,) in self._database.execute("SELECT DISTINCT name FROM stored.imported_events").fetchall()
        }
        for record in self._archive.imports:
            if record.name not in loaded:
                for trace in record.traces:
                    yield self._linked_layout.imported_trace(record.name, trace), {"name": record.name, "trace": trace}

    def _load_traces(self, table: str, files: Iterable[_TraceFile]) -> None:
        """Load traces into `events` or `imported_events`, a batch at a time."""
        for batch, size in _file_batches(files):
            if self._in_steps and self._uncommitted_bytes >= _TRACE_BYTES_PER_BATCH:
                # DuckDB keeps everything that it has written in memory until the connection is closed.
                self._database.commit().close()
                self._begin()
            self._load_batch(table, batch, size)
            self._uncommitted_bytes += size

    def _load_batch(self, table: str, batch: list[_TraceFile], size: int) -> None:
        """DuckDB reads the files itself, which is fastest, except for those that have compact lines."""
        plain_paths = []
        whole_rows: Rows = []
        long_rows: Rows = []
        for path, owner in batch:
            trace = CompactTrace.read(path)
            if trace is None:
                plain_paths.append(str(path))
            elif table == "events" and trace.is_long:  # An import's requests have only the messages that are new.
                long_rows += [owner | row for row in trace.long_rows()]
            else:
                whole_rows += [owner | row for row in trace.whole_rows()]

        if plain_paths:
            max_event_bytes = size + 1024
            self._database.execute(self._scripts[table], [plain_paths, max_event_bytes])
        self._insert(table, whole_rows)
        if long_rows:  # DuckDB would judge from a sample, and often leave their text uncompressed.
            self._database.execute("SET force_compression = 'fsst'")
        self._insert("long_runs", long_rows, columns="* REPLACE (spans::JSON AS spans, cuts::JSON AS cuts)")

    # The other tables.

    def _replace_summary_tables(self, version: str) -> None:
        archive = self._archive
        tables = self._database.execute(
            "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'stored'"
        ).fetchall()
        deletions = [f"DELETE FROM stored.{name};" for (name,) in tables if name not in _KEPT_TABLES]
        deletions.append("DELETE FROM stored.findings WHERE episode IS NULL")  # These findings are not of one run.
        self._database.execute(" ".join(deletions))

        for table, rows in summary_tables(archive, self._audience).items():
            self._insert(table, rows)
        self._insert("version", [{"journals": version, "recipe": schema_version()}])
        if archive.studies:
            study = archive.study
            self._insert("shown", [{"study": study.id, "trials": study.trials, "episodes": study.search_episodes}])
        self._database.execute(self._scripts["stale"])
        self._database.execute("DELETE FROM stored.imported_events WHERE name NOT IN (SELECT name FROM stored.imports)")

    def _insert(self, table: str, rows: Rows, columns: str = "*") -> None:
        import pandas as pd  # It is slow to load.

        if rows:
            self._database.register("incoming", pd.DataFrame(rows))
            self._database.execute(f"INSERT INTO stored.{table} BY NAME SELECT {columns} FROM incoming")
            self._database.unregister("incoming")


def _differing(revisions: dict[ResultKey, int], others: dict[ResultKey, int]) -> list[ResultKey]:
    """Return the groups in `revisions` that `others` lacks, or has at another revision."""
    return [key for key, revision in revisions.items() if others.get(key) != revision]


def _file_batches(files: Iterable[_TraceFile]) -> Iterator[tuple[list[_TraceFile], int]]:
    """Yield the files in batches, each with its size in bytes."""
    batch: list[_TraceFile] = []
    size = 0
    for path, owner in files:
        batch.append((path, owner))
        size += path.stat().st_size
        if size >= _TRACE_BYTES_PER_BATCH:
            yield batch, size
            batch = []
            size = 0
    if batch:
        yield batch, size
