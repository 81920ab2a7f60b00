"""The user's own harness folder: which of its files make the seed, and which of those a proposal may change."""

import os
from collections.abc import Collection
from pathlib import Path

from metaharness.config import HarnessConfig
from metaharness.globs import Globs, Ignored
from metaharness.records import digest
from metaharness.trees import Tree, read_tree, write_atomically

SKILL_FOLDERS = (".claude/skills/metaharness", ".agents/skills/metaharness")
_OUTPUTS = ".metaharness/outputs"


class SeedFolder:
    def __init__(self, config: HarnessConfig, project: Path) -> None:
        self._config = config
        self._project = project
        self.path = (project / config.path).resolve()

    @property
    def holds_project(self) -> bool:
        return self._project.is_relative_to(self.path)

    def read(self, private: Collection[Path]) -> Tree:
        """A folder that is kept for a harness.py is taken whole: a file that git ignores may be its index."""
        is_shared = self._config.command or self.holds_project or (self.path / ".git").exists()
        ignored, excluded = Ignored.by_git(self.path), Globs(self._config.exclude)

        def skip(path: Path) -> bool:
            name = path.relative_to(self.path).as_posix()
            return name + "/" * path.is_dir() in excluded or bool(is_shared and ignored(path))

        ours = [self._project / os.fsdecode(path.read_bytes()) for path in (self._project / _OUTPUTS).glob("[!.]*")]
        skills = [root / folder for root in (self.path, self._project) for folder in SKILL_FOLDERS]
        return read_tree(self.path, [*private, *ours, *skills], skip)

    def keep_out(self, output: Path) -> None:
        """A report or an export that we write among the seed's files would show held-out results to a proposer."""
        output = output.resolve()
        if self.holds_project and self.path in output.parents:
            name = os.path.relpath(output, self._project)
            write_atomically(self._project / _OUTPUTS / ".gitignore", b"*\n")
            write_atomically(self._project / _OUTPUTS / digest(name), os.fsencode(name))


def out_of_bounds(editable: list[str] | None, seed: Tree, proposal: Tree) -> str:
    """What a proposal changes that it may not, if anything."""
    if editable is None:
        return ""
    allowed = Globs(editable)
    stray = [name for name in differences(seed, proposal) if name not in allowed]
    if not stray:
        return ""
    return f"differs from the seed in {some(stray)}, and may change only {', '.join(editable)}"


def differences(old: Tree, new: Tree) -> list[str]:
    return [name for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)]


def some(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
