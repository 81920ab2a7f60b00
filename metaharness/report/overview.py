"""The whole report: the held-out verdict, and the course of the search that led to it."""

import json
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from statistics import fmean

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.keys import concealed, project_keys
from metaharness.core.records import Candidate, Json
from metaharness.report import views
from metaharness.report.comparison import curve
from metaharness.report.heldout import build_report
from metaharness.report.views import Row

_GRID_ROWS, _GRID_COLUMNS = 25, 120
_ADDRESS = re.compile(r"""(://)(?:[^/\s]*@)?([^\s?"']*)(?:\?[^\s"']*)?""")  # the groups leave out a login and a query


def full_report(archive: Archive, config: Config) -> Row:
    """Its `featured` candidate is the one that was proven or, failing that, the best on search."""
    report, seed = build_report(archive, config), archive.seed
    featured = archive.promoted or archive.waiting or archive.best
    named = [seed, featured, *(archive.candidates[f["id"]] for look in report["looks"] for f in look["finalists"])]
    notable = list({candidate.id: candidate for candidate in named if candidate}.values())
    ancestry = archive.lineage(featured)[::-1] if featured else []
    base = next((ancestor for ancestor in reversed(ancestry[:-1]) if ancestor.origin == "seed"), None)
    return report | {
        "direction": archive.scale.direction,
        "objectives": config.search.objectives,
        "seed": seed and seed.id,
        "featured": featured and featured.id,
        "difference": views.difference(archive, base, featured) if base and featured and featured != seed else None,
        "ancestry": [ancestor.id for ancestor in ancestry],
        "candidates": views.list_rows(archive, config.search.objectives),
        "curve": [point._asdict() for point in curve(archive)],
        "grid": _grid(archive, notable),
        "findings": list(_findings(archive, [*notable, *(archive.candidates[r["id"]] for r in report["frontier"])])),
        "unaudited": sum((archive.study.id, c.id) not in archive.audits for c in archive.in_study()),
        "reproduce": {
            "version": version("metaharness"),
            "settings": concealed(_settings(config), project_keys(config)),
            "commands": _commands(archive),
        },
    }


def _grid(archive: Archive, notable: Sequence[Candidate]) -> Row:
    """Mean scores over trials, of the best candidates, from the easiest episode to the hardest."""

    def rank(candidate: Candidate) -> tuple[bool, float]:
        return archive.status(candidate) != "evaluated", -archive.rank_score(archive.totals(candidate))

    ran = sorted((c for c in archive.in_study() if archive.totals(c).episodes), key=rank)
    chosen = list(dict.fromkeys(c.id for c in (*notable, *ran) if archive.totals(c).episodes))[:_GRID_ROWS]
    scores: dict[str, dict[str, list[float]]] = {c.id: {} for c in ran if c.id in chosen}
    for name, found in scores.items():
        for result in archive.results(archive.candidates[name], "search").values():
            if result.score is not None:
                found.setdefault(result.episode, []).append(result.score)

    def ease(episode: str) -> float:
        return fmean([fmean(found[episode]) for found in scores.values() if episode in found] or [0])

    episodes = sorted(archive.study.search_episodes, key=lambda episode: -archive.scale.sign * ease(episode))
    count = min(len(episodes), _GRID_COLUMNS)
    shown = [episodes[place * len(episodes) // count] for place in range(count)]
    rows = {name: [fmean(found[e]) if e in found else None for e in shown] for name, found in scores.items()}
    return {"episodes": shown, "scores": rows, "of_candidates": len(ran), "of_episodes": len(episodes)}


def _findings(archive: Archive, notable: Sequence[Candidate]) -> Iterator[Row]:
    """Every audit's and, for the candidates that matter, what their runs showed."""
    in_full = {candidate.id for candidate in notable}
    for candidate in archive.in_study():
        audit = archive.audits.get((archive.study.id, candidate.id))
        audited = [*audit.findings, *audit.sealed] if audit else []
        for finding in archive.findings(candidate, sealed=True) if candidate.id in in_full else audited:
            yield {"candidate": candidate.id, "name": candidate.name, **finding.model_dump()}


def _toml(value: Json, key: str = "") -> str:
    if key == "options":  # a plug-in's, which may be anything
        return _toml(dict.fromkeys(value, "..."))
    if isinstance(value, dict):
        pairs = (f"{_key(name)} = {_toml(item, name)}" for name, item in value.items() if item is not None)
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(_ADDRESS.sub(r"\1\2", value) if isinstance(value, str) else value, ensure_ascii=False)


def _key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else json.dumps(name)


def _settings(config: Config) -> str:
    """Not the file itself, whose comments and passwords are not for passing on."""
    sections = config.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return "\n".join(
        f"[{section}]\n" + "".join(f"{key} = {_toml(value, key)}\n" for key, value in keys.items())
        for section, keys in sections.items()
        if keys
    )


def _commands(archive: Archive) -> list[tuple[str, str]]:
    proposed = sum(candidate.iteration is not None for candidate in archive.in_study())
    found = [("metaharness verify", "recompute the scores and the verdict from the archive")]
    if promoted := archive.promoted:
        found += [
            (f"metaharness replay {promoted.id}", "run the winner again on its recorded replies"),
            (f"metaharness export {promoted.id} DIR", "write it out for use"),
        ]
    if proposed:
        found.append((f"metaharness search --candidates {proposed}", "search anew, in a copy without .metaharness"))
    return found
