"""Makes the projects that evals/comparison.py runs: copies of the user's project with a few settings changed."""

import json
import re
import shutil
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from evals import scores
from evals.scores import Spend
from metaharness import Project
from metaharness.archive.layout import FOLDER as ARCHIVE_FOLDER
from metaharness.core.config import FILE_NAME
from metaharness.core.config.file import read_project_file
from metaharness.core.errors import UserError
from metaharness.core.resources import bundled
from metaharness.project.scaffold.toml import to_toml

Settings = dict[str, dict[str, Any]]  # the sections of a project file

_BASELINES_FOLDER = "compared"
_INHERITED_SPEND_FILE = "inherited.json"
_RESERVED_NAMES = {"seed", "best", "promoted"}
_NEVER_COPIED = (ARCHIVE_FOLDER, ".git", ".venv", ".env")  # the starts of names


def find_baselines(names: list[str]) -> dict[str, Path]:
    """Return each baseline's folder, by the name that its candidate gets. `names` are bundled harnesses or folders."""
    bundled_folders = {path.name: path for path in bundled("baselines").iterdir()}
    baselines = {}
    for name in names:
        folder = bundled_folders.get(name, Path(name).resolve())
        if not folder.is_dir():
            raise UserError(
                f"there is no baseline {folder}", f"Name a folder, or {', '.join(sorted(bundled_folders))}."
            )
        baselines[re.sub(r"\W+", "_", folder.name)] = folder

    usable_names = baselines.keys() - _RESERVED_NAMES
    if len(usable_names) < max(2, len(names)):
        fix = "Their names must differ, and not be seed, best or promoted."
        raise UserError("a comparison needs two or more baselines", fix)
    return baselines


def own_spend(project: Project) -> Spend:
    """Return what a copy has spent, without the spend that came with the archive that it started from."""
    inherited: Spend = json.loads((project.folder / _INHERITED_SPEND_FILE).read_text())
    return scores.subtract_spend(scores.total_spend(project), inherited)


class ProjectCopies:
    """Copies of the project in `source`, each in a subfolder of `folder` and with the baselines as its seeds."""

    def __init__(self, source: Path, folder: Path, baselines: dict[str, Path]) -> None:
        self.source = source
        self.folder = folder
        self.baselines = baselines

    def open(self, name: str, changes: Settings, *, start_from: Project | None = None) -> Project:
        """Make the copy with this name, or bring its files up to date. `changes` override the user's settings.

        A new copy gets the archive of `start_from`, so that the work in there is not paid for again.
        """
        root = self.folder / name
        shutil.copytree(self.source, root, ignore=self._ignored_names, copy_function=_replace_file, dirs_exist_ok=True)
        self._copy_baselines(root)
        (root / FILE_NAME).write_text(to_toml(self._settings(changes)).lstrip(), encoding="utf-8")
        if start_from and not (root / ARCHIVE_FOLDER).exists():
            self._copy_archive(start_from, root)
        return Project(root)

    def _ignored_names(self, parent: str, names: list[str]) -> list[str]:
        """Leave out the user's archive and private files, and the output folder if it is inside the project."""
        return [name for name in names if name.startswith(_NEVER_COPIED) or Path(parent, name) == self.folder]

    def _copy_baselines(self, root: Path) -> None:
        shutil.rmtree(root / _BASELINES_FOLDER, ignore_errors=True)
        for name, folder in self.baselines.items():
            shutil.copytree(folder, root / _BASELINES_FOLDER / name, ignore=shutil.ignore_patterns("__pycache__"))

    def _settings(self, changes: Settings) -> Settings:
        users_settings = tomllib.loads(read_project_file(self.source / FILE_NAME))
        settings: Settings = _resolve_outside_paths(users_settings, self.source)
        common_changes: Settings = {
            "harness": {"path": [f"{_BASELINES_FOLDER}/{name}" for name in self.baselines]},
            "search": {"racing": False},  # Racing would take the poor candidates out of the median.
            "promotion": {"promote": "ask"},  # Nothing is promoted, so every gain is over the same baseline.
        }
        for section, keys in [*common_changes.items(), *changes.items()]:
            settings[section] = settings.get(section, {}) | keys
        return settings

    def _copy_archive(self, project: Project, root: Path) -> None:
        (root / _INHERITED_SPEND_FILE).write_text(json.dumps(scores.total_spend(project)))
        # The archive is moved into place only when it is whole, so an interrupted copy is made again.
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            staged = Path(scratch, ARCHIVE_FOLDER)
            shutil.copytree(project.folder / ARCHIVE_FOLDER, staged)
            staged.rename(root / ARCHIVE_FOLDER)


def _resolve_outside_paths(value: Any, root: Path) -> Any:
    """Make every path that leads out of the project absolute, so that it is still right in a copy."""
    if isinstance(value, dict):
        return {key: _resolve_outside_paths(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_outside_paths(item, root) for item in value]
    if isinstance(value, str) and value.startswith("../"):
        return str((root / value).resolve())
    return value


def _replace_file(source: str, destination: str) -> None:
    """Copy a file over an earlier copy, which may be read-only."""
    Path(destination).unlink(missing_ok=True)
    shutil.copy2(source, destination)
