"""All chance comes from BLAKE2b keyed with the seed, so what a harness sees of it does not give the seed away."""

import hashlib


def draw(seed: str, label: str, below: int) -> int:
    """A whole number from 0 to `below` - 1, the same for the same seed and label."""
    digest = hashlib.blake2b(label.encode(), key=bytes.fromhex(seed), digest_size=16).digest()
    return int.from_bytes(digest, "big") % below
