"""Makes new projects: from a bundled example, or from a user's table."""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from metaharness.core.config import FILE_NAME, TaskConfig
from metaharness.core.config.file import load_config
from metaharness.core.errors import UserError, suggest
from metaharness.core.events import Listener, Notice
from metaharness.core.records import Json, Split, as_text
from metaharness.core.resources import bundled, template
from metaharness.core.seed import SKILL_FOLDERS
from metaharness.core.trees import read_tree, staged, write_atomically, write_tree
from metaharness.tasks import load_task
from metaharness.tasks.base import normalise
from metaharness.tasks.seeds import fresh_seeds, read_seeds
from metaharness.tasks.splits import split_episodes
from metaharness.tasks.tables import Table, read_table

_INPUT_NAMES = ("input", "text", "question", "prompt", "query", "message", "sentence", "problem", "title")
_TARGET_NAMES = ("target", "label", "answer", "category", "class", "intent", "output", "expected")
_OTHER_BASELINES = "baselines.txt"  # in an example, the names of those that are copied beside its seed


@dataclass(frozen=True)
class Made:
    task: TaskConfig
    sizes: dict[Split, int]


def _baselines(names: Sequence[str]) -> list[Path]:
    known = {path.parent.name: path.parent for path in bundled("baselines").glob("*/harness.py")}
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"there is no baseline {unknown[0]!r}", suggest(unknown[0], sorted(known)))
    return [known[name] for name in dict.fromkeys(names)]


def _copy_seeds(seeds: Sequence[Path], project: Path) -> str:
    """Returns the value of `path`, as TOML."""
    places = ["harness"] if len(seeds) == 1 else [f"seeds/{seed.name}" for seed in seeds]
    for seed, place in zip(seeds, places, strict=True):
        write_tree(read_tree(seed), project / place)
    return json.dumps(places[0] if len(places) == 1 else places)


def from_example(folder: Path, name: str, baselines: Sequence[str] = ()) -> None:
    examples = {path.parent.name: path.parent for path in bundled("tasks").glob(f"*/{FILE_NAME}")}
    if name not in examples:
        raise UserError(f"there is no example {name!r}", suggest(name, sorted(examples)))
    example = examples[name]
    config, files = load_config(example / FILE_NAME), read_tree(example)
    own = config.harness  # examples share the seeds in baselines/
    seeds = _baselines(baselines) or [example / path for path in own.paths]
    others = files.pop(_OTHER_BASELINES).data.decode().split() if _OTHER_BASELINES in files else []
    with staged(folder) as scratch:
        write_tree(files, scratch)
        if config.task.seeds:  # published ones are no secret
            count = len(read_seeds(example / config.task.seeds, lambda _: None))
            (scratch / config.task.seeds).write_text(fresh_seeds(count))
        path = _copy_seeds(seeds, scratch)
        for other in others:
            write_tree(read_tree(bundled("baselines") / other), scratch / other)
        (scratch / FILE_NAME).write_text((example / FILE_NAME).read_text().replace(json.dumps(own.path), path))


def add_skill(folder: Path) -> list[Path]:
    """Where Claude Code looks, and where Codex does. A skill that the user has changed is never written over."""
    text, paths = template("SKILL.md").render().encode(), [folder / place / "SKILL.md" for place in SKILL_FOLDERS]
    for path in paths:
        if path.exists() and path.read_bytes() != text:
            raise UserError("already exists, with another text", "Delete it to get this release's.", where=path)
    for path in paths:
        write_atomically(path, text)
    return paths


def from_data(
    folder: Path,
    data: Path,
    input_column: str | None,
    target_column: str | None,
    sheet: str | None,
    emit: Listener,
    baselines: Sequence[str] = (),
) -> Made:
    seeds = _baselines(baselines or ["few_shot"])
    table = read_table(data, [*filter(None, (input_column, target_column)), *_INPUT_NAMES, *_TARGET_NAMES], sheet)
    if sheet is not None and table.sheet is None:
        raise UserError("is not a workbook, and has no sheets", "Leave out --sheet.", where=data)
    table.unify(table.columns)
    source, target = _columns(table, input_column, target_column)
    kind = kind_for([row.get(target) for _, row in table.rows])
    config = TaskConfig.parse(kind=kind, data=str(data), input=source, target=target)
    if sheet is not None:
        config = config.model_copy(update={"sheet": table.sheet})
    splits = split_episodes(load_task(config, Path(), emit), config, [])

    if config.kind == "classification":
        _warn_of_odd_labels(table, target, emit)

    inside = data.resolve().is_relative_to(folder.resolve())
    name = data.resolve().relative_to(folder.resolve()).as_posix() if inside else data.name
    name = f"data-{name}" if name in ("harness", "seeds", FILE_NAME) and not inside else name
    values = {"kind": config.kind, "data": name, "input": source, "target": target}
    quoted = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
    if config.sheet is not None:
        quoted["sheet"] = json.dumps(config.sheet, ensure_ascii=False)
    with staged(folder) as scratch:
        if not inside:
            shutil.copyfile(data, scratch / name)
        quoted["path"] = _copy_seeds(seeds, scratch)
        (scratch / FILE_NAME).write_text(template("project.toml").render(quoted), encoding="utf-8")
    return Made(config, {split: len(items) for split, items in splits.items.items()})


def kind_for(targets: list[Json]) -> str:
    few = len({as_text(normalise(value)) for value in targets}) <= len(targets) / 2
    # Many distinct numbers are the answers to sums, not the names of classes.
    numbers = {as_text(value) for value in targets if as_text(value).replace(",", "").lstrip("-").isdigit()}
    is_labels = few and not any(isinstance(value, list | dict) for value in targets) and len(numbers) <= 100
    return "classification" if is_labels else "qa"


def _warn_of_odd_labels(table: Table, target: str, emit: Listener) -> None:
    labels = [(line, as_text(normalise(row[target]))) for line, row in table.rows]
    counts = Counter(label for _, label in labels)
    if len(counts) == 1:
        emit(Notice(f"Every row has the same {target!r}, so there is nothing to tell apart."))
    if lone := [str(line) for line, label in labels if counts[label] == 1]:
        lines = ", ".join(lone[:10]) + ", ..." * (len(lone) > 10)
        emit(
            Notice(f"A label that occurs only once may be a typo, a total or a shifted row. See {table.unit} {lines}.")
        )


def _columns(table: Table, source: str | None, target: str | None) -> tuple[str, str]:
    """The columns that were named, then those with a usual name, then the only ones left."""

    def usual(names: tuple[str, ...], taken: str | None) -> str | None:
        found = [column for column in table.columns if normalise(column) in names and column != taken]
        return found[0] if len(found) == 1 else None

    source, target = source and table.column(source), target and table.column(target)
    source = source or usual(_INPUT_NAMES, target)
    target = target or usual(_TARGET_NAMES, source)
    rest = [column for column in table.columns if column not in (source, target)]
    # A "header" whose cell recurs in its own column is a row, and an id is nobody's answer.
    doubtful = any(
        normalise(column) == "id" or any(row.get(column) == column for _, row in table.rows) for column in rest
    )
    if len(table.columns) == 2 and not doubtful:
        rest.sort(key=lambda column: fmean(len(as_text(row.get(column))) for _, row in table.rows))
        source, target = source or rest[-1], target or rest[0]  # of two, the longer is the input
    if not source or not target:
        fix = f"Name them with --input and --target. The columns, by its first row: {', '.join(table.columns)}."
        raise UserError("does not show which column is the input and which the target", fix, where=table.path)
    return source, target
