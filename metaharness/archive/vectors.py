"""The embeddings responses that search runs and set-up were given. A trace has only a hash, and a replay needs more.

Each response is stored once, however many runs and candidates were given it.
"""

import zstandard

from metaharness.archive.layout import Layout
from metaharness.archive.traces import content_hash
from metaharness.core.errors import UserError
from metaharness.core.files.writing import write_atomically


def store_vectors(layout: Layout, response: str) -> None:
    """Store the body of a response under its hash."""
    data = response.encode()
    path = layout.vectors(content_hash(data))
    if not path.exists():
        write_atomically(path, zstandard.compress(data))


def read_stored_vectors(layout: Layout, response_hash: str) -> str:
    """Return the body of a response. Raises UserError if its file is missing, or does not match the hash."""
    path = layout.vectors(response_hash)
    try:
        data = zstandard.ZstdDecompressor().decompressobj().decompress(path.read_bytes())
    except (FileNotFoundError, zstandard.ZstdError):
        data = b""
    if content_hash(data) != response_hash:
        raise UserError("these vectors are missing or were changed", "Restore the file from a backup.", where=path)
    return data.decode()
