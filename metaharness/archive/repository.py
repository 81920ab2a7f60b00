# DEPRECATED: use metaharness.archive.storage.repository
from metaharness.archive.storage.repository import Repository as Repository

__all__ = ["Repository"]
