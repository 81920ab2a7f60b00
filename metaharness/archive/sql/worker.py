"""Runs one query in a process of its own, which can be killed and whose memory is limited.

Proposers and the viewer start this module with `worker_command` and `worker_environment`. It reads the query from
stdin. It prints the column names and then each row, as one JSON array on each line. A very long line is cut short, and
is then not valid JSON. If the query fails, it prints why on stderr and exits with status 1.
"""

import json
import resource
import signal
import sys
from pathlib import Path

from metaharness.archive.sql.query import run_query
from metaharness.core.errors import UserError
from metaharness.core.resources import PACKAGE

_MAX_SECONDS = 120
_MAX_MEMORY_BYTES = 8 * 1024**3
_MAX_LINE_LENGTH = 20_000


def worker_command(database: Path, max_rows: int) -> list[str]:
    """Return the command that runs a query on a database file, and prints at most `max_rows` rows."""
    return [sys.executable, "-m", "metaharness.archive.sql.worker", str(database), str(max_rows)]


def worker_environment() -> dict[str, str]:
    """Return the worker's whole environment. It finds the same packages as this process, and has none of its keys."""
    search_path = [str(PACKAGE.parent), *filter(None, sys.path)]
    return {"PYTHONPATH": ":".join(search_path), "PYTHONUTF8": "1"}


def main() -> None:
    signal.alarm(_MAX_SECONDS)  # The parent sets a shorter limit, but may itself be killed before it can enforce it.
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    database, max_rows = sys.argv[1:]
    try:
        result = run_query(Path(database), sys.stdin.read(), limit=int(max_rows))
    except UserError as error:
        sys.exit(str(error))
    for row in [result.columns, *result.rows]:
        print(json.dumps(row, ensure_ascii=False, default=str)[:_MAX_LINE_LENGTH])


if __name__ == "__main__":
    main()
