"""Writes a candidate as a bundle: a folder that stands alone, and that `metaharness.load` can run.

A bundle is the harness's source plus one subfolder, which says where the harness came from and how it scored, and has
the data that it is built with. Held-out episodes appear only as totals.
"""

import json
import logging
from importlib.metadata import version
from pathlib import Path

from metaharness.archive.lineage import lineage_of
from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.files.trees import BUNDLE, File, Tree, fingerprint, write_tree
from metaharness.core.files.writing import staged_folder
from metaharness.core.records import Candidate, Json
from metaharness.core.resources import template
from metaharness.evaluation.setup import describe_setup, recorded_labels
from metaharness.report.builders.candidates import describe_candidate
from metaharness.report.builders.diff import review_against_ancestors
from metaharness.report.builders.overview import build_full_report
from metaharness.report.builders.verdict import describe_proof, summarise_proof
from metaharness.report.renderers.documents import render_report
from metaharness.report.types import FullReport

logger = logging.getLogger(__name__)

BUNDLE_FORMAT = 1
_CANDIDATE_FIELDS = {"id", "name", "commit_sha", "origin", "parents", "hypothesis", "fixes", "iteration", "at"}
_OMITTED_STUDY_FIELDS = {"type", "search_episodes", "selection_episodes", "heldout_runs", "caveats"}
_SEARCH_FIELDS = ("score", "episodes", "failed", "unavailable", "tokens", "usd", "seconds", "metrics", "combine")


def write_bundle(archive: Archive, candidate: Candidate, config: Config, folder: Path) -> None:
    """Write the candidate as it was in the latest study that scored it. The folder appears whole or not at all."""
    view = archive.as_of(candidate)
    with staged_folder(folder) as staging:
        write_tree(_bundle_files(view, candidate, config), staging)
        for name in _train_attachments(view, config):
            data = (view.layout.files(view.study.id) / name).read_bytes()
            write_tree({name: File(data)}, staging / BUNDLE / "files")
    logger.info("Exported %s to %s", candidate.id, folder)


def snapshot_name(dataset: str | None) -> str:
    """Return the name of the file in a bundle that holds what the harness learned on a dataset."""
    return f"snapshot-{dataset}" if dataset else "snapshot"


def _bundle_files(archive: Archive, candidate: Candidate, config: Config) -> Tree:
    source = archive.source(candidate)
    setup = _setup_of_study(archive, config)
    report = build_full_report(archive, config)
    evidence = _evidence(archive, candidate, report)
    readme = template("bundle.md").render(
        candidate=candidate, setup=setup, proven=describe_proof(archive, candidate), **evidence
    )
    added = {
        "README.md": File(readme.encode()),
        "provenance.json": _json_file(_provenance(archive, candidate, source, setup)),
        "evidence.json": _json_file(evidence),
        "report.md": File(render_report(report, ".md").encode()),
        **_training_files(archive, candidate, list(setup.get("datasets", ()))),
    }
    return source | {f"{BUNDLE}/{name}": file for name, file in added.items()}


def _setup_of_study(archive: Archive, config: Config) -> dict[str, Json]:
    """Return the settings that the study's harnesses ran with. Format 1 kept none, so the project file stands in."""
    path = archive.layout.setup(archive.study.id)
    if path.exists():
        return dict(json.loads(path.read_bytes()))
    return describe_setup(config, archive.layout.root.parent, recorded_labels(archive, config))


def _provenance(archive: Archive, candidate: Candidate, source: Tree, setup: dict[str, Json]) -> dict[str, Json]:
    """Return the contents of provenance.json."""
    ancestors = lineage_of(archive, candidate)[1:]
    return {
        "format": BUNDLE_FORMAT,
        "metaharness": version("metaharness"),
        "candidate": {**candidate.model_dump(mode="json", include=_CANDIDATE_FIELDS), "files": fingerprint(source)},
        "lineage": [ancestor.model_dump(mode="json", include=_CANDIDATE_FIELDS) for ancestor in ancestors],
        "study": archive.study.model_dump(mode="json", exclude=_OMITTED_STUDY_FIELDS),
        "setup": setup,
    }


def _evidence(archive: Archive, candidate: Candidate, report: FullReport) -> dict[str, Json]:
    """Return the contents of evidence.json, in the same form as the JSON of `show` and `report`."""
    details = describe_candidate(archive, candidate, unseal=False).to_json()
    proof = summarise_proof(archive, candidate)
    reviews = review_against_ancestors(archive, candidate)
    no_model = report.no_model if report.no_model and report.no_model.candidate == candidate.id else None
    return {
        "status": details["status"],
        "promoted": details["promoted"],
        "search": {name: details[name] for name in _SEARCH_FIELDS if name in details},
        "heldout": details["heldout"],
        "proof": proof.to_json() if proof else None,
        "findings": details["findings"],
        "review": reviews,
        "controls": [control.to_json() for control in report.controls if control.candidate == candidate.id],
        "no_model": no_model.to_json() if no_model else None,
        "caveats": report.caveats,
        **({"trim": details["trim"]} if "trim" in details else {}),
    }


def _training_files(archive: Archive, candidate: Candidate, datasets: list[str]) -> Tree:
    """Return the examples that the harness is built with and what it has learned, as far as it has either."""
    evidence = archive.layout.evidence(archive.study.id)
    paths = {"train.jsonl": evidence / "train.jsonl", "corpus.jsonl": evidence / "corpus.jsonl"}
    for dataset in ["", *datasets]:
        paths[snapshot_name(dataset)] = archive.snapshot(candidate, dataset)
    return {name: File(path.read_bytes()) for name, path in paths.items() if path.exists()}


def _train_attachments(archive: Archive, config: Config) -> set[str]:
    """Return the names of the train examples' files, if the harness is a class. No other kind can read them."""
    setup = _setup_of_study(archive, config)
    if "attachments" not in setup or setup["command"] or "function" in setup:
        return set()
    lines = (archive.layout.evidence(archive.study.id) / "train.jsonl").read_bytes().splitlines()
    return {name for line in lines for name in json.loads(line).get("files", ())}


def _json_file(value: Json) -> File:
    return File(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")
