"""`classification` and `qa`: one row of a table is one episode."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from metaharness.core.config import TaskConfig
from metaharness.core.errors import UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.records import Episode, Json, Split, as_text
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import Attempt, Changes, Grade, Task, normalise
from metaharness.tasks.corpus import read_corpus
from metaharness.tasks.graders import grader_of
from metaharness.tasks.graders.base import Grader, accepted
from metaharness.tasks.graders.versions import versioned
from metaharness.tasks.tables import Table, read_table

_LABELLING = (
    "Give each input its label. The answer scores 1 if it is exactly the right one of "
    "`ctx.labels` (case and spacing aside), and 0 otherwise."
)


def _spellings(targets: Iterable[str]) -> list[Counter[str]]:
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for target in targets:
        spellings[str(normalise(target))][target] += 1
    return list(spellings.values())


def commonest_labels(targets: Iterable[str]) -> list[str]:
    """Each label once, in its commonest spelling."""
    return sorted(max(sorted(counts), key=counts.__getitem__) for counts in _spellings(targets))


def _spelling_notice(targets: Iterable[str]) -> str:
    """Each episode keeps its own spelling, on which its id depends."""
    mixed = [" = ".join(map(repr, sorted(counts)[:4])) for counts in _spellings(targets) if len(counts) > 1]
    shown = ", ".join(sorted(mixed)[:3]) + ", ..." * (len(mixed) > 3)
    return shown and f"Labels that differ only in case or spacing count as one: {shown}."


@dataclass
class _Attempt(Attempt):
    grader: Grader | None
    target: Json

    async def grade(self, answer: Json, changes: Changes) -> Grade:
        if answer is None:
            score = 0.0
        elif self.grader is None:
            score = normalise(as_text(answer)) == normalise(self.target)
        else:
            score = max([await self.grader.score(answer, target) for target in accepted(self.target)])
        return Grade(float(score), details={"target": self.target})


class LabelledTask(Task):
    def __init__(self, config: TaskConfig, project: Path, emit: Listener) -> None:
        self._config = config
        self._grader = grader_of(config) if config.kind == "qa" else None
        self.grader = self._grader.identity if self._grader else versioned("classification", "classification 1")
        scoring = f"Answer each question. {self._grader.description}" if self._grader else _LABELLING
        self.description = f"{config.description}\n\n{scoring}".strip()
        paths = config.sources(project)
        self.files = list(paths.values())
        self.name = Path(config.data or config.search or "").stem
        self.episodes: list[Episode] = []
        for split, path in paths.items():
            one_row = split == "train" and config.kind == "qa"
            table = read_table(path, [config.input, config.target], config.sheet, one_row=one_row)
            names = [name for name in (config.input, config.target, config.group) if name is not None]
            table.unify(names)
            columns = list(map(table.column, names))
            for notice in table.review(columns):
                emit(Notice(notice))
            self.episodes += self._episodes(table, columns, split)
        if config.corpus is not None:
            self.files.append(project / config.corpus)
            self.corpus = read_corpus(config, project / config.corpus, emit)
        if config.kind == "classification" and (notice := _spelling_notice(e.target for e in self.episodes)):
            emit(Notice(notice))

    def _episodes(self, table: Table, columns: list[str], split: Split | None) -> Iterator[Episode]:
        config = self._config
        if columns[0] == columns[1]:
            raise UserError(f"{columns[0]!r} is both the input and the target", "Name two columns.", where=table.path)
        ids = table.ids(config.id)
        for (line, row), row_id in zip(table.rows, ids, strict=True):
            where = table.where(line)
            values = [value.strip() if isinstance(value := row.get(name), str) else value for name in columns]
            for name, value in zip(columns, values, strict=True):
                if value in (None, "", []):
                    raise UserError(
                        f"{name!r} is {'empty' if name in row else 'missing'}",
                        "Fill it in, or delete the row.",
                        where=where,
                    )
            if config.kind == "classification" and isinstance(values[1], list | dict):
                fix = 'Give each row one label, or grade it yourself with kind = "python".'
                raise UserError(f"{columns[1]!r} is not a single label", fix, where=where)
            if isinstance(values[1], float) and values[1].is_integer():  # 1 and 1.0 are one label
                values[1] = int(values[1])
            target = as_text(values[1]) if config.kind == "classification" else values[1]
            if problem := self._grader and next(filter(None, map(self._grader.objection, accepted(target))), ""):
                raise UserError(f"{columns[1]!r} {problem}", "Correct it, or choose another `grader`.", where=where)
            yield Episode(values[0], target, as_text(values[2]) if config.group else None, split, id=row_id)

    def stratum(self, episode: Episode) -> str:
        return str(normalise(episode.target)) if self._config.kind == "classification" else ""

    def labels(self, exposed: Sequence[Episode]) -> list[str]:
        return commonest_labels(e.target for e in exposed) if self._config.kind == "classification" else []

    def attempt(self, episode: Episode, sandbox: Sandbox) -> _Attempt:
        return _Attempt(self._grader, episode.target)

    def forfeit(self, episode: Episode) -> Grade:
        return Grade(0.0, details={"target": episode.target})
