# DEPRECATED: use metaharness.archive.sql.query
from metaharness.archive.sql.query import QueryResult as Table
from metaharness.archive.sql.query import hide_progress as hide_progress
from metaharness.archive.sql.query import is_current as is_current
from metaharness.archive.sql.query import journals_version as version_of
from metaharness.archive.sql.query import read_only as read_only
from metaharness.archive.sql.query import run_if_current as run_if_current
from metaharness.archive.sql.query import run_query as run_query
from metaharness.archive.sql.query import saved_queries as saved_queries
from metaharness.archive.sql.query import saved_query as saved_query

__all__ = [
    "Table",
    "hide_progress",
    "is_current",
    "read_only",
    "run_if_current",
    "run_query",
    "saved_queries",
    "saved_query",
    "version_of",
]

if __name__ == "__main__":
    from metaharness.archive.sql.worker import main

    main()
