"""Builds a DuckDB file from the archive."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import duckdb

from metaharness.archive.layout import FORMAT, Layout
from metaharness.archive.query import read_only
from metaharness.archive.store import Archive
from metaharness.records import Json, Split, as_text
from metaharness.resources import bundled

# A proposer gets the search side; a user also held-out totals; `unsealed` the held-out episodes too.
Audience = Literal["proposer", "user", "unsealed"]
Rows = list[dict[str, Json]]
_BUILDING: dict[str, Json] = {
    "storage_compatibility_version": "v1.0.0",  # so that older clients open the file too
    "pandas_analyze_sample": 10**9,  # a column's type is not guessed from its first, perhaps empty, values
}


def _version(layout: Layout) -> str:
    """The journals only grow, so their sizes tell whether a database is up to date."""
    return json.dumps([FORMAT, *(path.stat().st_size for path in sorted(layout.journals))])


def _search_tables(archive: Archive, splits: tuple[Split, ...]) -> dict[str, Rows]:
    current = archive.study.id if archive.studies else None
    shown = set(archive.study.search_episodes) if current else set()
    results = [r for key, found in archive.all_results.items() if key[2] in splits for r in found.values()]
    return {
        "studies": [
            study.model_dump(include={"id", "model", "sandbox", "enforces"}) | {"current": study.id == current}
            for study in archive.studies.values()
        ],
        "candidates": [
            archive.candidates[identifier].model_dump(exclude={"type", "tree", "at"})
            | standing.model_dump(include={"study", "status", "reason"})
            | {"created": archive.candidates[identifier].at.replace(tzinfo=None)}
            for (_, identifier), standing in archive.standings.items()
        ],
        "episodes": [
            result.model_dump(exclude={"tree", "metrics", "cost", "findings"})
            | result.cost.model_dump()
            | {
                "answer": None if result.answer is None else as_text(result.answer),
                "metrics": json.dumps(result.metrics),
                "current": result.study == current
                and result.trial < archive.study.trials
                and (result.split != "search" or result.episode in shown),
            }
            for result in results
        ],
        "findings": [
            result.model_dump(include={"study", "candidate", "split", "episode", "trial"}) | finding.model_dump()
            for result in results
            for finding in result.findings
        ],
        "imports": [
            {"name": record.name, "trace": trace, "format": record.format, "score": score}
            for record in archive.imports
            for trace, score in record.traces.items()
        ],
        "iterations": [
            iteration.model_dump(include={"number", "study", "proposer", "files_read", "failure"})
            | {"proposals": len(iteration.drafts)}
            for iteration in archive.iterations
        ],
    }


def _user_tables(archive: Archive) -> dict[str, Rows]:
    looks = archive.all_looks.values()
    return {
        "charges": [
            charge.model_dump(include={"role", "model"}) | charge.cost.model_dump() for charge in archive.charges()
        ],
        "promotions": [
            verdict.model_dump()
            | {"study": look.study, "look": look.number, "incumbent": look.incumbent}
            | {"winner": verdict.candidate == look.winner}
            for look in looks
            for verdict in look.verdicts
        ],
        "heldout_totals": [
            totals.model_dump(exclude={"floor", "metrics"})
            | {"study": look.study, "look": look.number, "candidate": candidate}
            for look in looks
            for candidate, totals in look.totals.items()
        ],
    }


def _sealed_findings(archive: Archive) -> Rows:
    """Counts only: a finding's detail says something about its episode."""
    counts = Counter(
        (result.study, result.candidate, kind)
        for key, found in archive.all_results.items()
        if key[2] == "heldout"
        for result in found.values()
        for kind in sorted({finding.kind for finding in result.findings})
    )
    return [
        {"study": study, "candidate": candidate, "kind": kind, "detail": f"in {count} held-out runs"}
        | {"split": "heldout", "episode": None, "trial": None}
        for (study, candidate, kind), count in counts.items()
    ]


def build(archive: Archive, path: Path, audience: Audience, *, events: bool = True) -> None:
    import pandas as pd

    splits: tuple[Split, ...] = ("train", "search", "heldout") if audience == "unsealed" else ("train", "search")
    tables = _search_tables(archive, splits) | ({} if audience == "proposer" else _user_tables(archive))
    tables["findings"] += _sealed_findings(archive) if audience == "user" else []
    scripts = {script.stem: script.read_text() for script in bundled("archive").glob("*.sql")}
    # DuckDB gives ?, *, [ and \\ in a path a meaning, so it reaches the project's files through a link.
    plain = Layout(path.with_suffix(".link"))
    plain.root.symlink_to(archive.layout.root)
    with duckdb.connect(path, config=_BUILDING) as database:
        database.execute(scripts["tables"])
        for name, rows in tables.items():
            if rows:
                database.register("incoming", pd.DataFrame(rows))
                database.execute(scripts["charges"] if name == "charges" else _insert(name))
        traces = [
            (str(plain.trace(r.study, r.candidate, r.split, r.episode, r.trial)))
            for key, found in archive.all_results.items()
            if events and key[2] in splits
            for r in found.values()
        ]
        if traces:
            database.execute(scripts["events"], [traces])
        if events and archive.imports:
            imported = [str(plain.imported_trace(r.name, trace)) for r in archive.imports for trace in r.traces]
            database.execute(scripts["imported"], [imported])
        database.execute(scripts["views"])
        if audience != "proposer":
            database.execute(scripts["user_views"])
            database.execute("CREATE TABLE stored.version AS SELECT ? AS journals", [_version(archive.layout)])


def needs_events(query: str) -> bool:
    """Loading the traces is the slow part, and few queries need them. query_table() can name them in code."""
    return "events" in query.lower() or "query" in query.lower()


def _insert(table: str) -> str:
    return f"INSERT INTO stored.{table} BY NAME FROM incoming"


def publish(archive: Archive) -> None:
    """Replace archive.duckdb by a rename, so that an open notebook neither blocks it nor sees half of it."""
    if _is_current(archive.layout):
        return
    with tempfile.TemporaryDirectory(prefix="metaharness-") as scratch:
        path = Path(scratch, archive.layout.database.name)
        build(archive, path, "user")
        partial = archive.layout.root / ".writing-database"
        shutil.move(path, partial)
        partial.replace(archive.layout.database)


def _is_current(layout: Layout) -> bool:
    try:
        with read_only(layout.database) as database:
            return database.execute("FROM stored.version").fetchone() == (_version(layout),)
    except (duckdb.Error, RuntimeError):  # missing, damaged, open for writing elsewhere, or at an odd path
        return False


@contextmanager
def for_query(layout: Layout, query: str, audience: Audience) -> Iterator[Path]:
    """A database that is up to date, even during a search."""
    if audience == "user" and _is_current(layout):
        yield layout.database
        return
    with tempfile.TemporaryDirectory(prefix="metaharness-") as scratch:
        path = Path(scratch, layout.database.name)
        build(Archive(layout.root), path, audience, events=needs_events(query))
        yield path
