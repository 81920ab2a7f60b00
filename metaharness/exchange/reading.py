# DEPRECATED: use metaharness.exchange.transcripts.reader
from metaharness.exchange.transcripts.reader import read_transcripts

__all__ = ["read_transcripts"]
