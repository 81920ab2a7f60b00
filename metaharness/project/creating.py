"""Writes an ordinary project from a DataFrame, and brings it up to date when the same call is made again."""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from metaharness.archive.layout import FOLDER, Layout
from metaharness.archive.lock import refuse_second_writer
from metaharness.core.config import FILE_NAME
from metaharness.core.config.file import load_config
from metaharness.core.errors import UserError
from metaharness.core.records import Json, digest
from metaharness.core.resources import bundled
from metaharness.core.trees import read_tree, staged, write_all, write_tree
from metaharness.project.scaffold import kind_for
from metaharness.tasks import load_task
from metaharness.tasks.splits import split_episodes
from metaharness.tasks.task_file import own_modules

_DATA, _GRADER, _SEED = "episodes.jsonl", "task.py", "harness"
_MODEL = {"provider": "local", "name": "HuggingFaceTB/SmolLM2-135M-Instruct"}
_OURS = ("data", "train", "search", "selection", "heldout", "sheet", "input", "target", "group", "path")
_MARK = "# Written by metaharness.Project.create ({}).\n"


def create(folder: Path, rows: list[dict[str, Json]], grader: str | None, settings: Mapping[str, Json]) -> None:
    sections = _sections(rows, grader is not None, settings)
    texts = {FILE_NAME: _toml(sections)} | ({} if grader is None else {_GRADER: grader})
    data = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    if folder.exists() and not folder.is_dir():
        raise UserError("is a file, not a folder", "Name a new or empty folder.", where=folder)
    files = {name: _marked(text) for name, text in texts.items() if _is_due(folder / name, text)}
    if (folder / _DATA).exists() and not (folder / FILE_NAME).exists():
        raise UserError("already exists", "Name a new or empty folder.", where=folder / _DATA)
    _try_out({name: text.encode() for name, text in texts.items()} | {_DATA: data}, folder)
    refuse_second_writer(Layout(folder / FOLDER))
    write_all([(folder / name, content) for name, content in (files | {_DATA: data}).items()])
    if not {"path", "command"} & set(sections.get("harness", ())) and not (folder / _SEED).exists():
        with staged(folder) as scratch:
            write_tree(read_tree(bundled("baselines") / "few_shot"), scratch / _SEED)


def _sections(rows: list[dict[str, Json]], has_grader: bool, settings: Mapping[str, Json]) -> dict[str, Json]:
    if not isinstance(settings, Mapping) or not all(isinstance(keys, Mapping | None) for keys in settings.values()):
        raise UserError("`settings` is not a dict of sections", 'Write it as {"budget": {"candidates": 5}}.')
    task = dict(settings.get("task") or {})
    if stray := [key for key in (*_OURS, *["kind"] * has_grader) if key in task]:
        raise UserError(f"`task.{stray[0]}` follows from the other arguments", "Remove it.", where="settings")
    kind = "python" if has_grader else kind_for([row["target"] for row in rows])
    task = {"kind": kind, "data": _DATA} | ({"group": "group"} if "group" in rows[0] else {}) | task
    sections = {"task": task, "model": _MODEL} | {name: keys for name, keys in settings.items() if name != "task"}
    return {name: keys for name, keys in sections.items() if keys is not None}


def _toml(sections: Mapping[str, Json]) -> str:
    return "".join(
        f"\n[{_key(name)}]\n" + "".join(f"{line}\n" for line in _pairs(keys)) for name, keys in sections.items()
    )


def _pairs(keys: Mapping[str, Json]) -> list[str]:
    return [f"{_key(key)} = {_value(value, key)}" for key, value in keys.items() if value is not None]


def _key(key: object) -> str:
    return str(key) if re.fullmatch(r"[A-Za-z0-9_-]+", str(key)) else _value(str(key), "")


def _value(value: Json, key: str) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return "{ " + ", ".join(_pairs(value)) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_value(item, key) for item in value)}]"
    if isinstance(value, str | os.PathLike):
        text = os.fsdecode(value).encode(errors="replace").decode()
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, int | float):
        return repr(value).lower()
    raise UserError(
        f"`{key}` holds a {type(value).__name__}", "Give text, a number, a list or a dict.", where="settings"
    )


def _marked(text: str) -> bytes:
    return (_MARK.format(digest(text)) + text).encode()


def _is_due(path: Path, text: str) -> bool:
    """Whether to write it. Edits by hand stay for as long as the call asks for what it asked for before them."""
    if not os.path.lexists(path):
        return True
    first, _, rest = path.read_bytes().decode(errors="replace").replace("\r\n", "\n").partition("\n")
    if f"{first}\n" == _MARK.format(digest(text)):
        return False
    if f"{first}\n" == _MARK.format(digest(rest)):
        return True
    if first.startswith(_MARK.partition("{")[0]):
        fix = "Make the change there and open the project with Project(folder), or delete the file."
        raise UserError("was edited by hand, and this call would undo that", fix, where=path)
    raise UserError("already exists", "Open a project with Project(folder), or name a new folder.", where=path)


def _try_out(files: dict[str, bytes], folder: Path) -> None:
    """In a scratch folder, so that a bad call leaves the project as it was."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        write_all([(scratch / file, content) for file, content in files.items()])
        try:
            task = load_config(scratch / FILE_NAME).task
            task = task.model_copy(update={"files": [str(folder / file) for file in task.files]})
            task = task.model_copy(update={"corpus": task.corpus and str(folder / task.corpus)})
            if task.kind in ("classification", "qa", "python"):
                with own_modules(scratch / _GRADER):
                    split_episodes(load_task(task, scratch, lambda event: None), task, [])
        except UserError as error:
            place = re.escape(f"{scratch}/")
            problem = re.sub(rf"{place}{FILE_NAME}(:\d+)?", "settings", error.problem)
            problem = re.sub(rf"{place}{_DATA}:(\d+)", lambda at: f"the DataFrame's .iloc[{int(at[1]) - 1}]", problem)
            problem = re.sub(rf"{place}({_DATA}|{_GRADER}(?=: the \w+ split))", "the DataFrame", problem)
            raise UserError(re.sub(rf"{place}{_GRADER}(:\d+)?", "the grader", problem), error.fix) from None
