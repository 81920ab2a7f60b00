"""DEPRECATED: use metaharness.tasks.common.settings."""

from metaharness.tasks.common.settings import TableSettings as TableSettings
