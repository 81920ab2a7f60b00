"""What a harness runs with, kept for each study so that an export runs as its candidate did."""

import json
from pathlib import Path

from metaharness.archive.store import Archive
from metaharness.core.config import Config
from metaharness.core.keys import without_login
from metaharness.core.records import Json
from metaharness.tasks.labelled import commonest_labels


def describe_setup(config: Config, project: Path, labels: list[str]) -> dict[str, Json]:
    model = config.model.model_dump(exclude_defaults=True) if config.model else None
    if model and model.get("base_url"):
        model["base_url"] = without_login(model["base_url"])
    if model and model["provider"] == "local" and (project / model["name"]).is_dir():
        model["name"] = str((project / model["name"]).resolve())
    return {
        "task": config.task.kind,
        "labels": labels,
        "command": config.harness.command,
        "model": model,
        "sandbox": config.sandbox.model_dump(exclude_unset=True) | {"packages": config.sandbox.packages},
    }


def chosen_by_auto(archive: Archive) -> str | None:
    """The sandbox that `auto` chose for the current study. Going without one is no choice to keep to."""
    if not archive.studies or archive.study.sandbox not in ("docker", "bubblewrap"):
        return None
    path = archive.layout.setup(archive.study.id)
    stated = json.loads(path.read_bytes())["sandbox"] if path.exists() else {}
    return archive.study.sandbox if stated.get("kind", "auto") == "auto" else None


def recorded_labels(archive: Archive, config: Config) -> list[str]:
    """`ctx.labels` from the archive alone, as the data may have changed or gone."""
    if config.task.kind != "classification":
        return []
    train = (archive.layout.evidence(archive.study.id) / "train.jsonl").read_bytes().splitlines()
    runs = [result for candidate in archive.in_study() for result in archive.results(candidate, "search").values()]
    graded = {result.episode: result for result in runs if result.score is not None}
    examples = [*map(json.loads, train), *(archive.trace(result)[-1] for result in graded.values())]
    return commonest_labels(example["target"] for example in examples if "target" in example)
