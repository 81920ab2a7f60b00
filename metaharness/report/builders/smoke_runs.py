"""Says how many episodes the proposer ran in smoke runs, which no count of candidates shows."""

from metaharness.archive.store import Archive
from metaharness.core.records import SmokeEpisodes


def smoke_run_notes(archive: Archive) -> list[str]:
    """Return a sentence about the current study's smoke runs, if it had any."""
    study = archive.study
    counts = sum((each.smoke_episodes for each in archive.iterations if each.study == study.id), SmokeEpisodes())
    if not counts:
        return []
    note = f"The proposer's smoke runs took {counts.search:,} search and {counts.train:,} train episodes."
    evaluations = counts.search / (len(study.search_episodes) * study.trials)
    if evaluations >= 1:
        note += f" That is as many search runs as {evaluations:.1f} further candidates would take."
    return [note]
