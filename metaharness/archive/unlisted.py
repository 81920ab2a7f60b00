"""Collects the models that a candidate asked for, and that the project file did not list."""

from collections.abc import Iterable

from metaharness.archive.store import Archive
from metaharness.core.records import Candidate, Split, UnlistedModel


def unlisted_models(archive: Archive, candidate: Candidate, splits: Iterable[Split]) -> list[UnlistedModel]:
    """Return each such model once. A name that only a sealed split has must not be shown: it could quote an episode."""
    found: dict[UnlistedModel, None] = {}
    for split in splits:
        for result in archive.results(candidate, split).values():
            found.update(dict.fromkeys(result.unlisted))
    return list(found)
