"""DEPRECATED: use metaharness.tasks.splits.duplicates."""

from metaharness.tasks.splits.duplicates import near_duplicates as near_duplicates
