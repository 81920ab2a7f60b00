"""The user's own harness folders: which of their files make a seed, and which of those a proposal may change."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from metaharness.core.config import HarnessConfig
from metaharness.core.globs import Globs, ignored_by_git
from metaharness.core.records import digest
from metaharness.core.trees import Tree, read_tree, write_atomically

SKILL_FOLDERS = (".claude/skills/metaharness", ".agents/skills/metaharness")
_OUTPUTS = ".metaharness/outputs"


@dataclass(frozen=True)
class Seed:
    """The only seed of a project is named `seed`, and its `folder` is empty."""

    name: str
    folder: str
    tree: Tree


def keep_out(project: Path, output: Path) -> None:
    """Record that we wrote this file or folder, so that it never becomes a part of a seed."""
    name = os.path.relpath(output.resolve(), project)
    write_atomically(project / _OUTPUTS / ".gitignore", b"*\n")
    write_atomically(project / _OUTPUTS / digest(name), os.fsencode(name))


def kept_out(project: Path) -> list[Path]:
    """Return the paths that `keep_out` has recorded."""
    return [project / os.fsdecode(path.read_bytes()) for path in (project / _OUTPUTS).glob("[!.]*")]


class SeedFolder:
    def __init__(self, config: HarnessConfig, project: Path, written: str) -> None:
        self._config = config
        self._project = project
        self.written = written
        self.path = (project / written).resolve()
        self.links: dict[str, str] = {}  # as `read` found them, with their targets

    def claims(self, name: str) -> bool:
        """Whether the project file says that this file of the project's is the harness's."""
        inside = os.path.relpath(self._project / name, self.path)
        return inside in " ".join(self._config.command).replace("./", "").split() or inside in Globs(
            self._config.editable or []
        )

    @property
    def holds_project(self) -> bool:
        return self._project.is_relative_to(self.path)

    def read(self, private: Collection[Path], ignored: Callable[[Path], bool] | None = None) -> Tree:
        """A folder that is kept for a harness.py is taken whole: a file that git ignores may be its index.

        `ignored` answers in git's place, for a folder that is a copy of a commit.
        """
        is_shared = self._config.command or self.holds_project or (self.path / ".git").exists()
        is_ignored, excluded = ignored or ignored_by_git(self.path), Globs(self._config.exclude)

        def skip(path: Path) -> bool:
            name = path.relative_to(self.path).as_posix()
            skipped = name + "/" * path.is_dir() in excluded or bool(is_shared and is_ignored(path))
            if path.is_symlink() and not skipped:
                self.links[name] = os.path.relpath(os.path.realpath(path), self.path)
            return skipped

        skills = [root / folder for root in (self.path, self._project) for folder in SKILL_FOLDERS]
        return read_tree(self.path, [*private, *kept_out(self._project), *skills], skip)

    def keep_out(self, output: Path) -> None:
        """A report or an export that we write among the seed's files would show held-out results to a proposer."""
        output = output.resolve()
        if self.holds_project and self.path in output.parents:
            keep_out(self._project, output)


class SeedFolders(list[SeedFolder]):
    def __init__(self, config: HarnessConfig, project: Path) -> None:
        super().__init__(SeedFolder(config, project, written) for written in config.paths)

    def claims(self, name: str) -> bool:
        return any(folder.claims(name) for folder in self)

    def keep_out(self, output: Path) -> None:
        for folder in self:
            folder.keep_out(output)

    def named(self, written: str) -> SeedFolder:
        return next((folder for folder in self if folder.written == written), self[0])

    def read(self, folder: SeedFolder, private: Collection[Path]) -> Seed:
        """A seed that lies inside another is no part of it."""
        tree = folder.read([*private, *(other.path for other in self if folder.path in other.path.parents)])
        if len(self) == 1:
            return Seed("seed", "", tree)
        is_unique = sum(other.path.name == folder.path.name for other in self) == 1
        return Seed(folder.path.name if is_unique else folder.written, folder.written, tree)


def _under(folder: str, tree: Tree) -> Tree:
    return {name[len(folder) :]: file for name, file in tree.items() if f"{name}/".startswith(f"{folder}/")}


def relinked(proposal: Tree, parent: Tree, links: dict[str, str]) -> Tree:
    """The copies that stand for a link and its target, made equal again, as they will be in the user's folder."""
    for link, target in links.items():
        untouched = _under(target, proposal) == _under(target, parent)
        changed, stale = (link, target) if untouched and _under(link, proposal) else (target, link)
        kept = {name: file for name, file in proposal.items() if not f"{name}/".startswith(f"{stale}/")}
        proposal = kept | {stale + rest: file for rest, file in _under(changed, proposal).items()}
    return proposal


def out_of_bounds(editable: list[str] | None, seed: Tree, proposal: Tree, links: dict[str, str]) -> str:
    """What a proposal changes that it may not, if anything."""
    if editable is None:
        return ""
    allowed = Globs(editable)
    twins = [*links.items(), *((target, link) for link, target in links.items())]

    def is_allowed(name: str) -> bool:
        others = (two + name[len(one) :] for one, two in twins if f"{name}/".startswith(f"{one}/"))
        return any(other in allowed for other in (name, *others))

    stray = [name for name in differences(seed, proposal) if not is_allowed(name)]
    if not stray:
        return ""
    return f"differs from the seed in {some(stray)}, and may change only {', '.join(editable)}"


def differences(old: Tree, new: Tree) -> list[str]:
    return [name for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)]


def some(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
