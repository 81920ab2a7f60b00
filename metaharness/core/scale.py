# DEPRECATED: use metaharness.core.records
from metaharness.core.records import Scale as Scale

__all__ = ["Scale"]
