# DEPRECATED: use metaharness.archive.sql.builder
from metaharness.archive.sql.builder import build_database as build

__all__ = ["build"]
