"""The record of how the held-out episodes have been used: in looks, and by being shown to the user with `--unseal`.

A mark is any of the hashes by which an episode can be recognised again, even after its data was edited.
"""

from metaharness.archive.store import Archive
from metaharness.core.files.writing import write_atomically
from metaharness.core.records import Look, Unsealing


def marks_of(archive: Archive, look: Look) -> set[str]:
    """Return the marks of the episodes that a look used."""
    if look.units:
        return {*look.marks, *look.units, *look.units.values()}
    # Before format 3 a look did not list its episodes, so only its results say which they were.
    incumbent = archive.candidates[look.incumbent]
    results = archive.all_results.get((look.study, incumbent.tree, "heldout"), {})
    marks: set[str] = set()
    for result in results.values():
        marks.update((result.episode, result.group_id))
    return marks


def used_marks(archive: Archive) -> set[str]:
    """Return the marks of every episode that any look has used, in any study."""
    marks: set[str] = set()
    for look in archive.all_looks.values():
        marks |= marks_of(archive, look)
    return marks


def record_unsealing(archive: Archive, command: str) -> None:
    """Record that a command showed held-out episodes. Each record is its own file, so the caller needs no lock."""
    if not archive.studies:
        return
    unsealing = Unsealing(command=command)
    path = archive.layout.unsealings / f"{unsealing.at:%Y%m%dT%H%M%S%f}.json"
    write_atomically(path, unsealing.model_dump_json().encode())


def read_unsealings(archive: Archive) -> list[Unsealing]:
    """Return every time that held-out episodes were shown, oldest first."""
    paths = archive.layout.unsealings.glob("*.json")
    unsealings = [Unsealing.model_validate_json(path.read_bytes()) for path in paths]
    return sorted(unsealings, key=lambda unsealing: unsealing.at)
