"""DEPRECATED: use metaharness.tasks.splits.history."""

from metaharness.tasks.splits.history import History as History
from metaharness.tasks.splits.history import RowMatcher as RowMatcher
from metaharness.tasks.splits.history import known_row as known_row
from metaharness.tasks.splits.history import present_rows as present_rows
from metaharness.tasks.splits.history import replay_revisions as replay_revisions
from metaharness.tasks.splits.history import revision_of as revision_of
from metaharness.tasks.splits.history import row_key as row_key
