"""Builds a DuckDB file from the archive, or brings one up to date. Results pass through in batches."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import duckdb

from metaharness.archive.layout import Layout
from metaharness.archive.query import recipe
from metaharness.archive.results import Key
from metaharness.archive.rows import Audience, Rows, run_tables, shown_keys, tables
from metaharness.archive.store import Archive
from metaharness.core.records import Json, Result
from metaharness.core.resources import bundled

_SETTINGS: dict[str, Json] = {
    "storage_compatibility_version": "v1.0.0",  # so that older clients open the file too
    "pandas_analyze_sample": 10**9,  # a column's type is not guessed from its first, perhaps empty, values
    "threads": 2,  # each takes 32 MB to read traces
}
_RESULTS, _TRACE_BYTES = 4000, 8 * 1024**2  # in a batch
_GROWING = ("episodes", "events", "findings", "covered")


def build(archive: Archive, path: Path, audience: Audience, *, events: bool = True, version: str = "") -> None:
    """A file at `path` must have been built for the same audience, with events, by this release."""
    is_new = not path.exists()
    with closing(_Builder(archive, path, audience, events and audience != "scores")) as builder:
        if is_new:
            builder.start()
        builder.add_runs()
        builder.replace_the_rest(version)


class _Builder:
    def __init__(self, archive: Archive, path: Path, audience: Audience, events: bool) -> None:
        self._archive, self._path, self._events = archive, path, events
        self._audience: Audience = audience
        self._scripts = {script.stem: script.read_text() for script in bundled("archive").glob("*.sql")}
        # DuckDB gives ?, *, [ and \ in a path a meaning, so it reaches the project's files through a link.
        self._plain = Layout(link := path.with_suffix(".link"))
        link.unlink(missing_ok=True)
        link.symlink_to(archive.layout.root)
        self._database = duckdb.connect(path, config=_SETTINGS)
        self._loaded = 0

    def close(self) -> None:
        self._database.close()

    def start(self) -> None:
        users = self._scripts["user_views"] if self._audience in ("user", "unsealed") else ""
        self._database.execute(f"BEGIN; {self._scripts['tables']} {self._scripts['views']} {users} COMMIT")

    def add_runs(self) -> None:
        archive = self._archive
        covered = {tuple(row[:3]): row[3] for row in self._database.execute("FROM stored.covered").fetchall()}
        wanted = {key: archive.all_results.revision(key) for key in shown_keys(archive, self._audience)}
        for study, tree, split in (key for key in covered if wanted.get(key) != covered[key]):
            names = [candidate.id for candidate in archive.candidates.values() if candidate.tree == tree]
            for table in ("episodes", "events", "findings"):
                where = "study = ? AND split = ? AND candidate IN (SELECT unnest(?::TEXT[]))"
                self._database.execute(f"DELETE FROM stored.{table} WHERE {where}", [study, split, names])
        for results in self._batches([key for key in wanted if wanted[key] != covered.get(key)]):
            for name, rows in run_tables(results, self._audience).items():
                self._insert(name, rows)
            traces = (self._plain.trace(r.study, r.candidate, r.split, r.episode, r.trial) for r in results)
            self._load("events", list(traces) if self._events else [])
        self._database.execute("DELETE FROM stored.covered")
        columns = ("study", "tree", "split", "revision")
        self._insert("covered", [dict(zip(columns, (*key, value), strict=True)) for key, value in wanted.items()])

    def replace_the_rest(self, version: str) -> None:
        archive, database = self._archive, self._database
        listed = database.execute("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'stored'").fetchall()
        emptying = "".join(f"DELETE FROM stored.{name};" for (name,) in listed if name not in _GROWING)
        database.execute(f"BEGIN; {emptying} DELETE FROM stored.findings WHERE episode IS NULL")
        for name, rows in tables(archive, self._audience).items():
            self._insert(name, rows)
        self._insert("version", [{"journals": version, "recipe": recipe()}])
        if archive.studies:
            study = archive.study
            self._insert("shown", [{"study": study.id, "trials": study.trials, "episodes": study.search_episodes}])
        database.execute(f"{self._scripts['stale']} COMMIT")
        imported = (self._plain.imported_trace(r.name, trace) for r in archive.imports for trace in r.traces)
        self._load("imported", list(imported) if self._events else [])

    def _batches(self, keys: Sequence[Key]) -> Iterator[list[Result]]:
        batch: list[Result] = []
        for key in keys:
            batch += self._archive.all_results[key].values()
            if len(batch) >= _RESULTS or key == keys[-1]:
                yield batch
                batch = []

    def _insert(self, table: str, rows: Rows) -> None:
        import pandas as pd

        if rows:
            self._database.register("incoming", pd.DataFrame(rows))
            self._database.execute(f"INSERT INTO stored.{table} BY NAME FROM incoming")

    def _load(self, script: str, traces: Sequence[Path]) -> None:
        batch, size = list[str](), 0
        for number, path in enumerate(traces, 1):
            batch.append(str(path))
            size += path.stat().st_size
            if size >= _TRACE_BYTES or number == len(traces):
                if self._loaded >= _TRACE_BYTES:  # DuckDB keeps all that it has written in memory until it is closed
                    self.close()
                    self._database, self._loaded = duckdb.connect(self._path, config=_SETTINGS), 0
                self._database.execute(self._scripts[script], [batch, size + 1024])
                batch, size, self._loaded = [], 0, self._loaded + size
