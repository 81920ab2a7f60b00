# DEPRECATED: use metaharness.archive.storage.journal
from metaharness.archive.storage.journal import Journal as Journal

__all__ = ["Journal"]
