# DEPRECATED: use metaharness.archive.storage.results
from metaharness.archive.storage.results import Results as Results

__all__ = ["Results"]
