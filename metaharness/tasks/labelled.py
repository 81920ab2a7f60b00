"""`classification` and `qa`: one row of a table is one episode."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from metaharness.config import TaskConfig
from metaharness.errors import UserError
from metaharness.events import Listener, Notice
from metaharness.records import Episode, Json, Split, as_text
from metaharness.sandboxes.base import Sandbox
from metaharness.tasks.base import Attempt, Changes, Grade, Task, normalise
from metaharness.tasks.tables import Table, read_table

_DESCRIPTIONS = {
    "classification": "Give each input its label. The answer scores 1 if it is exactly the right one of "
    "`ctx.labels` (case and spacing aside), and 0 otherwise.",
    "qa": "Answer each question. The answer scores 1 if it equals the target, and 0 otherwise. Case, spacing, "
    "surrounding quotes, a leading article and a final full stop do not count, and numbers compare by value. "
    "Return the bare answer, not a sentence that contains it.",
}


def _answer_key(value: Json) -> str | Decimal:
    text = normalise(as_text(value)).replace("\u2212", "-")
    text = text.strip("\"'`\u201c\u201d\u2018\u2019 ").removesuffix(".").strip("\"'` ") or text
    if re.fullmatch(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)?(?:\.\d+)?(?:e[-+]?\d{1,3})?", text) and re.match(
        r"[-+.]*\d", text
    ):
        return Decimal(text.replace(",", ""))
    return str(re.sub(r"^(?:the|an?) (?=\w)", "", text))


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
    kind: str
    target: Json

    async def grade(self, answer: Json, changes: Changes) -> Grade:
        if self.kind == "classification":
            right = normalise(as_text(answer)) == normalise(self.target)
        else:
            accepted = self.target if isinstance(self.target, list) else [self.target]
            right = _answer_key(answer) in map(_answer_key, accepted)
        return Grade(float(right and answer is not None), details={"target": self.target})


class LabelledTask(Task):
    def __init__(self, config: TaskConfig, project: Path, emit: Listener) -> None:
        self._config = config
        self.grader = f"{config.kind} 1"
        self.description = f"{config.description}\n\n{_DESCRIPTIONS[config.kind]}".strip()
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
        if config.kind == "classification" and (notice := _spelling_notice(e.target for e in self.episodes)):
            emit(Notice(notice))

    def _episodes(self, table: Table, columns: list[str], split: Split | None) -> Iterator[Episode]:
        config = self._config
        if columns[0] == columns[1]:
            raise UserError(f"{columns[0]!r} is both the input and the target", "Name two columns.", where=table.path)
        for line, row in table.rows:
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
            yield Episode(values[0], target, as_text(values[2]) if config.group else None, split)

    def stratum(self, episode: Episode) -> str:
        return str(normalise(episode.target)) if self._config.kind == "classification" else ""

    def labels(self, exposed: Sequence[Episode]) -> list[str]:
        return commonest_labels(e.target for e in exposed) if self._config.kind == "classification" else []

    def attempt(self, episode: Episode, sandbox: Sandbox) -> _Attempt:
        return _Attempt(self._config.kind, episode.target)

    def forfeit(self, episode: Episode) -> Grade:
        return Grade(0.0, details={"target": episode.target})
