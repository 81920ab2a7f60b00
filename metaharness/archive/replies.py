# DEPRECATED: use metaharness.archive.storage.reply_cache
from metaharness.archive.storage.reply_cache import ReplyCache as Replies

__all__ = ["Replies"]
