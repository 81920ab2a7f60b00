"""The harnesses that `check` compares: the working tree's, a candidate's or a git ref's, with their settings."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from metaharness.core import janitor
from metaharness.core.config import FILE_NAME, Config, HarnessConfig, ModelConfig
from metaharness.core.config.file import load_config
from metaharness.core.errors import UserError
from metaharness.core.globs import ignored_by_git, repository_of
from metaharness.core.keys import refuse_keys
from metaharness.core.records import Candidate
from metaharness.core.registry import built_in
from metaharness.core.seed import SeedFolder, kept_out, some
from metaharness.core.trees import Tree
from metaharness.project.checkout import Checkout, find_commit, how_to_fetch
from metaharness.project.state import Project
from metaharness.proposers.base import read_proposal
from metaharness.report.check import Side
from metaharness.tasks.base import Task
from metaharness.tasks.grader_files import named_paths, neighbours, with_helpers

_FILE_CHOICE = {"path", "exclude", "editable"}  # the keys of [harness] that do not bear on how its files run
_BOOKKEEPING = {"price", "retries", "timeout"}  # the keys of [model] that do not bear on a reply
_CONNECTION = {"base_url", "api_key_env", "options", "allow"}  # those that say where a key goes, and what else is run
_HANDLED_SECTIONS = {"harness", "model", "proposer", "controls", "budget"}  # compared, or with no bearing on a check


@dataclass(frozen=True)
class Version:
    """A harness's files, and the settings that they run with.

    `notes` tell the user how it was read. `has_other_settings` is set for a git ref that differs from the working
    tree in something that both sides of a check must share, such as the data or the sandbox.
    """

    side: Side
    tree: Tree
    harness: HarnessConfig
    model: ModelConfig | None
    notes: list[str] = field(default_factory=list)
    has_other_settings: bool = False

    def runs_like(self, other: "Version") -> bool:
        """Say whether the two have the same files, the same command and the same model."""
        ours, theirs = (version.harness.model_dump(exclude=_FILE_CHOICE) for version in (self, other))
        return self.tree == other.tree and ours == theirs and self.model == other.model


def _version(project: Project, side: Side, tree: Tree) -> Version:
    return Version(side, tree, project.config.harness, project.config.model)


def _refuse_several_seeds(harness: HarnessConfig, place: str) -> None:
    if len(harness.paths) > 1:
        problem = f"{place} has {len(harness.paths)} seeds, and a check compares one harness with another"
        fix = "Give `path` under [harness] one folder, or name two candidates: metaharness check C --against C"
        raise UserError(problem, fix)


def working_tree(project: Project, task: Task) -> Version:
    _refuse_several_seeds(project.config.harness, "the working tree")
    return _version(project, Side("working tree", "the working tree"), project.seeds(task)[0].tree)


def of_candidate(project: Project, candidate: Candidate) -> Version:
    side = Side("candidate", candidate.name, candidate.id)
    return _version(project, side, project.archive().source(candidate))


def on_model(project: Project, version: Version, name: str) -> Version:
    """Put a version on a model of [[controls.models]], or else on another model of the project's own provider."""
    config = project.config
    model = next((known for known in (config.model, *config.controls.models) if known and known.name == name), None)
    if model is None:
        if config.model is None:
            raise UserError("--model needs a provider", "Add a [model] section, or one under [[controls.models]].")
        model = config.model.model_copy(update={"name": name, "price": None})
    return replace(version, model=model)


def named_baseline(project: Project, task: Task, name: str) -> Version:
    """Find a git ref or a candidate. A ref wins over a candidate's name, which a proposer chose, but not over an id."""
    archive, candidate = project.archive(), None
    with suppress(UserError):
        candidate = archive.find(name)
    repository = _repository(project)
    commit = find_commit(repository, name) if repository else None
    if candidate and not commit:
        return of_candidate(project, candidate)
    if candidate and commit and name == candidate.id:
        note = f"{name} is both a candidate and a git ref. This is the candidate; for the ref, use {commit[:12]}."
        return replace(of_candidate(project, candidate), notes=[note])
    if repository and commit:
        version = _at_commit(project, task, repository, Side("git ref", name, commit))
        if candidate:
            note = f"{name} is both a git ref and a candidate. This is the ref; for the candidate, use {candidate.id}."
            return replace(version, notes=[note, *version.notes])
        return version
    if name in ("seed", "best", "promoted"):
        archive.find(name)  # which says why there is none yet
    fixes = [how_to_fetch(repository, name) if repository else "The project is not in a git repository."]
    if archive.candidates:
        fixes.append("`metaharness list` shows the candidates.")
    raise UserError(f"there is no git ref or candidate {name!r}", " ".join(fixes))


def _repository(project: Project) -> Path | None:
    """Return the project's repository or, if the harness lies outside that, the harness's."""
    own, harness = repository_of(project.root), project.seed_folders[0].path
    return own if own and harness.is_relative_to(own) else repository_of(harness)


def _at_commit(project: Project, task: Task, repository: Path, side: Side) -> Version:
    current = working_tree(project, task)
    with janitor.scratch() as name:
        scratch = Path(name).resolve()
        checkout = Checkout(repository, side.id, scratch / "files", scratch / "index")
        try:
            return _RefReader(project, task, checkout, side, current).read()
        except UserError as error:  # the scratch folder means nothing to the user
            problem = error.problem.replace(f"{checkout.top}/", f"{side.name}:").replace(str(checkout.top), side.name)
            raise UserError(problem, error.fix) from None


@dataclass
class _RefReader:
    """Reads a git ref's harness by the rules that read the working tree's, which is `current`.

    The ref's [model] and [harness] go with its files. Everything else is the working tree's.
    """

    project: Project
    task: Task
    checkout: Checkout
    side: Side
    current: Version
    notes: list[str] = field(default_factory=list)

    @property
    def _root(self) -> Path:
        return self.checkout.twin(self.project.root)

    def read(self) -> Version:
        config, ours = self._config(), self.project.config
        _refuse_several_seeds(config.harness, self.side.name)
        tree = self._tree(config)
        # What a harness may reach is for the working tree's project file alone to say.
        harness = config.harness.model_copy(update={"allow": ours.harness.allow, "placement": ours.harness.placement})
        if harness.command != ours.harness.command:
            self.notes.append("`command` under [harness] has changed. Each version has its own.")
        model = self._model(config.model)
        uncompared = self._uncompared(config)
        if uncompared:
            self.notes.append(
                f"Not compared: the changes to {some(uncompared)}. The working tree's apply to both versions."
            )
        return Version(self.side, tree, harness, model, self.notes, has_other_settings=bool(uncompared))

    def _config(self) -> Config:
        path = self._root / FILE_NAME
        if not self.checkout.fetch(path):
            self.notes.append(f"{self.side.name} has no {FILE_NAME}, so both versions have the working tree's.")
            return self.project.config
        try:
            return load_config(path)
        except UserError:  # the change that mends the file must be able to pass
            self.notes.append(
                f"The {FILE_NAME} of {self.side.name} is not valid, so both versions have the working tree's."
            )
            return self.project.config

    def _tree(self, config: Config) -> Tree:
        written = config.harness.paths[0]
        place = self.checkout.twin(self._root / written)
        if not self.checkout.fetch(place):
            fix = "Name a ref at which the harness is committed."
            raise UserError(f"{self.side.name} has no harness in the folder {written!r}", fix)
        folder = SeedFolder(config.harness, self._root, os.path.relpath(place, self._root))
        private = [self.checkout.twin(path) for path in (*self.task.files, *kept_out(self.project.root))]
        tree = folder.read([*private, *self._former_task_files(config, folder)], ignored=lambda path: False)
        ignored = {name: self.current.tree[name] for name in self._ignored_files() if name not in tree}
        if ignored:
            self.notes.append(f"Git ignores {some(list(ignored))}, so both versions have the working tree's.")
        checked = read_proposal(self.side.name, tree | ignored, needs_class=not config.harness.command)
        if checked.problem:
            problem = f"the harness of {self.side.name} {checked.problem.partition(';')[0]}"
            raise UserError(problem, "Name a ref at which the harness is committed.")
        refuse_keys(checked.tree, self.project.config, self.side.name)
        return checked.tree

    def _former_task_files(self, config: Config, folder: SeedFolder) -> list[Path]:
        """Find the ref's own data and grader, which hold answers although the working tree has moved them.

        The ref's task is not loaded for this, since that can run its code on the host.
        """
        task, root = config.task, self._root
        parts = (task, *map(task.narrowed, task.datasets))
        data = [path for part in parts for path in part.sources(root).values()]
        names = [*task.files, task.seeds, task.corpus, *config.controls.datasets]
        if task.kind == "python":
            names.append(task.path or "task.py")
        found = [*data, *(root / name for name in names if name)]
        if task.kind == "command":
            scripts = [name for name in (*named_paths(task.command), *task.files) if self.checkout.fetch(root / name)]
            scripts = with_helpers(root, scripts, folder.claims)
            found += [*(root / name for name in scripts), *neighbours(root, scripts, data, folder.claims)]
        harness_files = [folder.path / name for name in self.current.tree]
        harness_paths = {*harness_files, *(parent for path in harness_files for parent in path.parents)}
        return [path for path in found if path not in harness_paths]

    def _ignored_files(self) -> list[str]:
        """List the files of the working tree's harness that no commit has, such as an index that is built there."""
        top = self.project.seed_folders[0].path
        is_ignored = ignored_by_git(top)
        return [
            name
            for name in self.current.tree
            if any(is_ignored(top / path) for path in (Path(name), *Path(name).parents[:-1]))
        ]

    def _model(self, theirs: ModelConfig | None) -> ModelConfig | None:
        ours = self.project.config.model
        if theirs is None:
            return None
        # Where the working tree names the same model, its price is the one to go by.
        theirs = next((known for known in self.project.config.models if _replies_alike(known, theirs)), theirs)
        if theirs == ours:
            return ours
        if not _is_vouched_for(theirs, self.project.config):
            self.notes.append(
                f"Not compared: the change to [model]. The model of {self.side.name} has a server, a key or tools "
                "that the working tree does not name, so both versions have the working tree's model. "
                "To compare the two models, add that one under [[controls.models]]."
            )
            return ours
        self.notes.append("[model] has changed. Each version has its own.")
        return theirs

    def _uncompared(self, config: Config) -> list[str]:
        ours = self.project.config
        sections = [name for name in Config.model_fields if name not in _HANDLED_SECTIONS]
        found = [f"[{name}]" for name in sections if getattr(config, name) != getattr(ours, name)]
        found += [
            f"`{key}` under [harness]"
            for key in ("allow", "placement")
            if getattr(config.harness, key) != getattr(ours.harness, key)
        ]
        sandbox = ours.sandbox
        sandbox_files = [self.project.root / sandbox.dockerfile] if sandbox.dockerfile else []
        return found + self.checkout.changed([*self.task.files, *sandbox_files])


def _replies_alike(one: ModelConfig, other: ModelConfig) -> bool:
    return one.model_dump(exclude=_BOOKKEEPING) == other.model_dump(exclude=_BOOKKEEPING)


def _is_vouched_for(model: ModelConfig, config: Config) -> bool:
    """A ref's project file may be a stranger's, and must not choose which of the user's keys goes to which server."""
    connection = model.model_dump(include=_CONNECTION)
    if model.provider in built_in("model") and not any(connection.values()):
        return True
    return any(
        known.provider == model.provider and known.model_dump(include=_CONNECTION) == connection
        for known in config.models
    )
