# DEPRECATED: use metaharness.exchange.transcripts.atif
from metaharness.exchange.transcripts.atif import write_atif

__all__ = ["write_atif"]
