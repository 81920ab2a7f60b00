"""The commands that change which candidate is promoted: `heldout` and `promote`."""

from collections.abc import Sequence
from dataclasses import replace

from metaharness.archive.lock import locked
from metaharness.archive.lookup import find_candidate
from metaharness.archive.promotions import promoted_candidate
from metaharness.archive.sql import database
from metaharness.core.errors import UserError
from metaharness.core.interrupts import run_to_end
from metaharness.project.files import ProjectFiles
from metaharness.project.inspection import outcome
from metaharness.project.results import Outcome
from metaharness.project.session import open_session
from metaharness.promotion import activation


def heldout(files: ProjectFiles, names: Sequence[str]) -> Outcome:
    """Test the named candidates, or the frontier's best, on the held-out episodes."""
    archive = files.archive()
    # An empty archive or a wrong name is reported before anything is opened.
    ids = {name: find_candidate(archive, name).id for name in ("seed", *names)}
    # Opening the session may start a new study. Only `seed` and `promoted` follow it: `best` means today's best.
    named = [name if name in ("seed", "promoted") else ids[name] for name in names]
    task = files.task()
    seeds = files.seeds(task)

    async def evaluate() -> None:
        async with open_session(files, "heldout", task, files.limits(), seeds) as session:
            await session.optimizer.heldout(seeds, named)

    run_to_end(evaluate())
    return outcome(files)


def promote(files: ProjectFiles, name: str | None, override: str | None, *, rollback: bool) -> Outcome:
    """Promote the named candidate or the one that waits for approval, or roll the last promotion back."""
    if rollback and (name or override):
        raise UserError("--rollback takes no candidate", "To return to a certain one, name it without --rollback.")
    files.find("seed")  # Taking the lock would create an archive, so an empty one is reported first.
    with locked(files.layout, "promote"):
        archive = files.archive()
        replaced = promoted_candidate(archive) or find_candidate(archive, "seed")
        if rollback:
            activation.roll_back(archive)
        else:
            activation.promote(archive, find_candidate(archive, name) if name else None, override)
        database.publish(archive)
    return replace(outcome(files), replaced=replaced.id)
