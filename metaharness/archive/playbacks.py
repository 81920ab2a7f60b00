# DEPRECATED: use metaharness.archive.traces
from metaharness.archive.traces import read_playback as read_playback
from metaharness.archive.traces import store_playback as with_playback

__all__ = ["read_playback", "with_playback"]
