# DEPRECATED: use metaharness.archive.sql.database
from metaharness.archive.sql.database import build_from_published as updated
from metaharness.archive.sql.database import for_query as for_query
from metaharness.archive.sql.database import needs_events as needs_events
from metaharness.archive.sql.database import publish as publish
from metaharness.archive.sql.database import restore as restore

__all__ = ["for_query", "needs_events", "publish", "restore", "updated"]
