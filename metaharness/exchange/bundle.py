"""A candidate as a folder that stands alone: its source, and beside it where it came from and how it scored."""

import json
from importlib.metadata import version

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.records import Candidate, Json
from metaharness.core.resources import template
from metaharness.core.trees import BUNDLE, File, Tree, fingerprint
from metaharness.report import views
from metaharness.report.overview import full_report
from metaharness.report.pages import render_report
from metaharness.report.verdict import proof_row, provenance_of_proof

FORMAT = 1
_TOLD = {"id", "name", "commit_sha", "origin", "parents", "hypothesis", "iteration", "at"}


def _json(value: Json) -> File:
    return File(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")


def bundle(archive: Archive, candidate: Candidate, config: Config, setup: dict[str, Json]) -> Tree:
    """`setup` is what the candidate ran with in the archive's study. Held-out appears as totals only."""
    source, study, layout = archive.source(candidate), archive.study, archive.layout
    details, report = views.details(archive, candidate, unseal=False), full_report(archive, config)
    provenance = {
        "format": FORMAT,
        "metaharness": version("metaharness"),
        "candidate": candidate.model_dump(mode="json", include=_TOLD) | {"files": fingerprint(source)},
        "lineage": [c.model_dump(mode="json", include=_TOLD) for c in archive.lineage(candidate)[1:]],
        "study": study.model_dump(
            mode="json", exclude={"type", "search_episodes", "selection_episodes", "heldout_runs", "caveats"}
        ),
        "setup": setup,
    }
    measures = ("score", "episodes", "failed", "unavailable", "tokens", "usd", "seconds", "metrics")
    evidence = {
        "status": details["status"],
        "promoted": details["promoted"],
        "search": {name: details[name] for name in measures},
        "heldout": details["heldout"],
        "proof": proof_row(archive, candidate),
        "findings": details["findings"],
        "review": views.reviews(archive, candidate),
        "controls": [control for control in report["controls"] if control["candidate"] == candidate.id],
        "caveats": report["caveats"],
    }
    told = {"candidate": candidate, "setup": setup, "proven": provenance_of_proof(archive, candidate)}
    files = {
        "README.md": File(template("bundle.md").render(**told, **evidence).encode()),
        "provenance.json": _json(provenance),
        "evidence.json": _json(evidence),
        "report.md": File(render_report(report, ".md").encode()),
    }
    kept = {
        "train.jsonl": layout.evidence(study.id) / "train.jsonl",
        "corpus.jsonl": layout.evidence(study.id) / "corpus.jsonl",
        "snapshot": archive.snapshot(candidate, ""),
        **{f"snapshot-{dataset}": archive.snapshot(candidate, dataset) for dataset in setup.get("datasets", ())},
    }
    files |= {name: File(path.read_bytes()) for name, path in kept.items() if path.exists()}
    return source | {f"{BUNDLE}/{name}": file for name, file in files.items()}
