"""The arms of a comparison: ordinary projects, each a copy of the user's with a few settings changed."""

import json
import re
import shutil
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from evals import scores
from metaharness import Project
from metaharness.archive.layout import FOLDER
from metaharness.core.config import FILE_NAME
from metaharness.core.config.file import read_project_file
from metaharness.core.errors import UserError
from metaharness.core.resources import bundled
from metaharness.project.scaffold.create import to_toml

Settings = dict[str, dict[str, Any]]
_BASELINES, _INHERITED = "compared", "inherited.json"


def find_baselines(names: list[str]) -> dict[str, Path]:
    """Each is the name of a bundled harness, or else a folder."""
    own = {path.name: path for path in bundled("baselines").iterdir()}
    folders = [own.get(name, Path(name).resolve()) for name in names]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"there is no baseline {folder}", f"Name a folder, or {', '.join(sorted(own))}.")
    found = {re.sub(r"\W+", "_", folder.name): folder for folder in folders}
    if len(found.keys() - {"seed", "best", "promoted"}) < max(2, len(names)):
        raise UserError(
            "a comparison needs two or more baselines", "Their names must differ, and not be seed, best or promoted."
        )
    return found


def spent_alone(arm: Project) -> scores.Row:
    """Without what came with the archive that it started from."""
    return scores.total((1, scores.spent(arm)), (-1, json.loads((arm.folder / _INHERITED).read_text())))


def _anchored(value: Any, root: Path) -> Any:
    """Paths that lead out of the project must hold in a copy too."""
    if isinstance(value, dict):
        return {key: _anchored(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, root) for item in value]
    return str((root / value).resolve()) if isinstance(value, str) and value.startswith("../") else value


class Arms:
    def __init__(self, source: Path, folder: Path, baselines: dict[str, Path]) -> None:
        self.source, self.folder, self.baselines = source, folder, baselines

    def open(self, name: str, changes: Settings, *, after: Project | None = None) -> Project:
        """A new arm starts with the archive of `after`, so that what is in there is not paid for again."""
        root = self.folder / name
        shutil.copytree(self.source, root, ignore=self._left_out, copy_function=_replace, dirs_exist_ok=True)
        shutil.rmtree(root / _BASELINES, ignore_errors=True)
        for baseline, folder in self.baselines.items():
            shutil.copytree(folder, root / _BASELINES / baseline, ignore=shutil.ignore_patterns("__pycache__"))
        settings = _anchored(tomllib.loads(read_project_file(self.source / FILE_NAME)), self.source)
        for section, keys in [*self._common().items(), *changes.items()]:
            settings[section] = settings.get(section, {}) | keys
        (root / FILE_NAME).write_text(to_toml(settings).lstrip(), encoding="utf-8")
        if after and not (root / FOLDER).exists():
            (root / _INHERITED).write_text(json.dumps(scores.spent(after)))
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                shutil.copytree(after.folder / FOLDER, Path(scratch, FOLDER)).rename(root / FOLDER)
        return Project(root)

    def _common(self) -> Settings:
        return {
            "harness": {"path": [f"{_BASELINES}/{name}" for name in self.baselines]},
            "search": {"racing": False},  # it would take the poor candidates out of the median
            "promotion": {"promote": "ask"},  # so that every gain is over the same baseline
        }

    def _left_out(self, parent: str, names: list[str]) -> list[str]:
        private = (FOLDER, ".git", ".venv", ".env")
        return [name for name in names if name.startswith(private) or Path(parent, name) == self.folder]


def _replace(source: str, copy: str) -> None:
    """The earlier copy may be read-only."""
    Path(copy).unlink(missing_ok=True)
    shutil.copy2(source, copy)
