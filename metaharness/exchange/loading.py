# DEPRECATED: use metaharness.exchange.loader
from metaharness.exchange.loader import LoadedHarness, load

__all__ = ["LoadedHarness", "load"]
