"""`command`: episodes are rows or folders, and the user's own command grades each in a fresh sandbox."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from metaharness.core.config import TaskConfig
from metaharness.core.errors import UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.globs import Globs
from metaharness.core.records import Episode, Finding, Json, Split, as_text, digest
from metaharness.core.trees import File, Tree, fingerprint, path_problem, program_files, read_tree
from metaharness.guest.files import EMPTY
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import Attempt, Case, Changes, Grade, Task
from metaharness.tasks.folders import episode_folders, read_text
from metaharness.tasks.grader_files import CHECKERS, named_paths, neighbours, with_helpers
from metaharness.tasks.graders.versions import versioned
from metaharness.tasks.grading import run_grader
from metaharness.tasks.hooks import is_test_hook, runner_settings
from metaharness.tasks.tables import read_table

_INSTRUCTIONS = ("instruction.md", "prompt.md", "prompt.txt", "input.md", "input.txt", "task.md")


@dataclass(frozen=True)
class _Material:
    """An episode's files: those that the harness starts with, if it is a folder, and the grader's alone."""

    start: Tree | None
    hidden: Tree
    row: dict[str, Json]


class _Attempt(Attempt):
    wants_artifacts = True

    def __init__(self, task: "CommandTask", case: Case, sandbox: Sandbox) -> None:
        self._task, self._case, self._sandbox = task, case, sandbox
        self._material = task.material(case)
        self.files = self._material.start

    async def grade(self, answer: Json, changes: Changes) -> Grade:
        task, material, start = self._task, self._material, self._material.start or {}
        own = material.hidden | task.own
        findings, made = [], {}
        for name, file in changes.files.items():
            if _collides(name, own) or (material.start is not None and task.is_hidden(name)):
                continue
            before = start[name].data if name in start else b""
            if is_test_hook(name) or runner_settings(name, file.data) != runner_settings(name, before):
                findings.append(Finding(kind="test_hook", detail=f"{name} was withheld from the grader"))
            else:
                made[name] = file
        findings += [
            Finding(kind="grader_file", detail=f"{name} is the grader's own file, so the harness's was withheld")
            for name in changes.files
            if name in task.own and changes.files[name] != task.own[name]
        ]
        gone = {name for name in changes.deleted if not is_test_hook(name)}
        kept = {name: made.get(name, file) for name, file in start.items() if name not in gone}
        added = {name: file for name, file in made.items() if name not in start and not _collides(name, kept)}
        given = {"answer": answer, "input": self._case.input, "target": self._case.target, "row": material.row}
        texts = {name: "" if value is None else as_text(value) for name, value in given.items()}
        return await run_grader(
            self._sandbox, task.config, (own, kept, added), texts, findings, task.details(self._case)
        )


def _collides(name: str, tree: Tree) -> bool:
    return any(f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/") for other in tree)


class CommandTask(Task):
    def __init__(self, config: TaskConfig, project: Path, emit: Listener, spared: Callable[[str], bool]) -> None:
        self.config = config
        self._project = project
        self.scale = config.scale
        self.name = Path(config.data or config.search or "").stem
        self._hidden = Globs(config.hidden)
        self._words = named_paths(config.command)
        self._in_episodes: set[str] = set()
        self._rows: dict[str, dict[str, Json]] = {}
        sources = config.sources(project)
        self.has_folders = any(path.is_dir() for path in sources.values())
        unsuitable = {"target", "group", "id", "sheet"} if self.has_folders else {"hidden", "exclude"}
        stray = config.model_fields_set & unsuitable
        if stray:
            kind = "folders" if self.has_folders else "rows"
            raise UserError(f"`{min(stray)}` under [task] does not apply to episodes that are {kind}", "Remove it.")
        self.episodes = list(self._folders(emit) if self.has_folders else self._table_rows(sources, emit))

        data = list(sources.values())

        def is_foreign(name: str) -> bool:
            return name in self._in_episodes or spared(name) or any(map((project / name).is_relative_to, data))

        # Where the episodes have a path too, as with tests/, the command means theirs.
        named = [word for word in self._words if (project / word).exists() and word not in self._in_episodes]
        names = with_helpers(project, named + config.files, is_foreign)
        self.own = program_files(project, names, data, "task")
        self.files = [*data, *(project / name for name in names), *neighbours(project, names, data, spared)]
        self.grader = versioned("command", digest("command 1", config.command, config.score, fingerprint(self.own)))
        place = "in a copy of the episode's folder" if self.has_folders else "on the episode's input"
        self.description = (
            f"{config.description}\n\nThe harness works {place}. A command of the user's then grades its answer and "
            "the files that it changed in its working folder, and what that command prints is in the trace's `grade`. "
            f"{self.scale.words}"
        ).strip()

    def _table_rows(self, sources: dict[Split | None, Path], emit: Listener) -> Iterator[Episode]:
        config = self.config
        for split, path in sources.items():
            table = read_table(path, [config.input, config.target], config.sheet, one_row=split == "train")
            table.unify([config.input, config.target, config.group])
            source, group = table.column(config.input), config.group and table.column(config.group)
            has_target = "target" in config.model_fields_set or table.has_column(config.target)
            target = table.column(config.target) if has_target else None
            for notice in table.review([source, target, group], whole_rows=True):
                emit(Notice(notice))
            ids = table.ids(config.id)
            for (line, row), row_id in zip(table.rows, ids, strict=True):
                values = {name: value.strip() if isinstance(value, str) else value for name, value in row.items()}
                if empty := [name for name in (source, group) if name and values.get(name) in (None, "", [])]:
                    raise UserError(f"{empty[0]!r} is empty", "Fill it in, or delete the row.", where=table.where(line))
                self._rows[digest(values)] = values
                tie = as_text(values[group]) if group else None
                yield Case(values[source], values.get(target or ""), tie, split, kept=digest(values), id=row_id)

    def _folders(self, emit: Listener) -> Iterator[Episode]:
        config = self.config
        stated, dropped = "input" in config.model_fields_set, set[str]()
        for folder, name, split in episode_folders(config, self._project):
            found = [
                folder / file for file in ([config.input] if stated else _INSTRUCTIONS) if (folder / file).is_file()
            ]
            if not found and (stated or not config.description):
                fix = "Add one, name the file with `input` under [task], or give all one `description` there."
                raise UserError(f"has no {config.input if stated else _INSTRUCTIONS[0]}", fix, where=folder)
            start, hidden = self._read(folder)
            self._in_episodes |= {str(path) for file in start | hidden for path in (Path(file), *Path(file).parents)}
            dropped.update(name for name in (".git", ".env", ".venv") if (folder / name).exists())
            instruction = read_text(found[0]).strip() if found else config.description
            yield Case(instruction, split=split, name=name, shown=fingerprint(start), kept=fingerprint(hidden))
        if dropped:
            emit(Notice(f"Episodes' folders are copied without their {' and '.join(sorted(dropped))}."))

    def is_hidden(self, name: str) -> bool:
        """A checking script in the episode's folder that the command names is the grader's too."""
        return name in self._hidden or (name in self._words and Path(name).name.lower().startswith(CHECKERS))

    def _read(self, folder: Path) -> tuple[Tree, Tree]:
        empty = (path for path in folder.rglob("*") if path.is_dir() and not any(path.iterdir()))
        marks = (f"{path.relative_to(folder).as_posix()}/{EMPTY}" for path in empty)
        tree = read_tree(folder) | {name: File(b"") for name in sorted(marks) if path_problem(name) is None}
        hidden = {name: file for name, file in tree.items() if self.is_hidden(name)}
        return {name: file for name, file in tree.items() if name not in hidden}, hidden

    def material(self, case: Case) -> _Material:
        if not self.has_folders:
            return _Material(None, {}, self._rows[case.kept])
        start, hidden = self._read(self._project / case.name)
        if (fingerprint(start), fingerprint(hidden)) != (case.shown, case.kept):
            raise UserError("an episode's folder changed during the command", "Run the same command again.")
        return _Material(start, hidden, {"name": Path(case.name).name})

    def details(self, episode: Episode) -> dict[str, Json]:
        return {} if episode.target is None else {"target": episode.target}

    def attempt(self, episode: Episode, sandbox: Sandbox) -> _Attempt:
        assert isinstance(episode, Case)
        return _Attempt(self, episode, sandbox)

    def forfeit(self, episode: Episode) -> Grade:
        return Grade(self.scale.failure, details=self.details(episode))
