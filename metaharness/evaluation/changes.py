"""Tells the user what has changed since the last command, and what that means for the scores on record."""

from collections.abc import Iterator

from metaharness.archive.store import Archive, carry_over
from metaharness.core.records import Study
from metaharness.core.registry import built_in


def _named(part: str, before: Study, now: Study) -> str:
    if part == "model" and before.model != now.model:
        return f"model (from {before.model or 'none'} to {now.model or 'none'})"
    if part == "sandbox" and before.sandbox != now.sandbox:
        return f"sandbox (from {before.sandbox} to {now.sandbox})"
    if part == "sandbox" and now.sandbox in built_in("sandbox"):
        return f"sandbox's {'image' if now.sandbox == 'docker' else 'Python or packages'}"
    return part


def changes(archive: Archive, now: Study) -> Iterator[str]:
    before = archive.study
    if before.id != now.id:
        parts = [part for part in now.parts | before.parts if now.parts.get(part) != before.parts.get(part)]
        changed = " and the ".join(_named(part, before, now) for part in parts)
        back = " Those from when it was last like this count again." * (now.id in archive.studies)
        yield f"The {changed} changed, so earlier scores are set aside. They stay in the all_ views.{back}"
        if promoted := archive.promoted:
            yield f"{promoted.name} stays promoted. It is scored again, and is the incumbent until something beats it."
        best = archive.best
        if (
            best
            and best not in (archive.seed, promoted, archive.waiting)
            and (now.id, best.id) not in archive.standings
        ):
            yield f"To score {best.name} again: {carry_over(best)}. With no name, that takes the whole frontier."
        return
    old, new = set(before.search_episodes), set(now.search_episodes)
    if old != new:
        counts = f"{len(new - old)} are new or edited, and {len(old - new)} are gone"
        yield f"The search episodes changed: {counts}. Every candidate is scored on those that there are now."
    if before.heldout_runs not in ("", now.heldout_runs) and archive.looks:
        yield "The held-out episodes changed. Earlier verdicts stand on the earlier ones; a new look uses these."
