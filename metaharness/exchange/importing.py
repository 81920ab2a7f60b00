# DEPRECATED: use metaharness.exchange.importer
from metaharness.exchange.importer import add_import, without_heldout

__all__ = ["add_import", "without_heldout"]
