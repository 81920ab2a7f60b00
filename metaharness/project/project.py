"""`metaharness.Project`. All that it takes and returns is public, and so is plain data."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from metaharness.archive.layout import project_root
from metaharness.archive.query import saved_query
from metaharness.core.errors import HarnessError, MetaharnessError, UserError
from metaharness.core.records import Episode
from metaharness.project import capture, creating, exchange, frames, promotion
from metaharness.project import state as project
from metaharness.project.progress import Display
from metaharness.report import heldout, overview, pages, views
from metaharness.tasks.task_file import own_modules

_COLUMNS = (
    "id",
    "name",
    "status",
    "score",
    "tokens",
    "usd",
    "seconds",
    "frontier",
    "promoted",
    "parents",
    "hypothesis",
)
_MEASURES = ("score", "tokens", "usd", "seconds")


@dataclass(frozen=True)
class Outcome:
    """Where a project stands. `summary` has the figures behind `verdict`; `best`, on search, and `promoted` are ids."""

    verdict: str
    summary: str
    best: str | None
    promoted: str | None


class Project:
    """The project in `folder` or above it. Each call reads its files anew, as a command does.

    A candidate is named by id, by name, or as "seed", "best" or "promoted". Failures raise MetaharnessError.
    `progress` goes to standard error.
    """

    def __init__(self, folder: str | os.PathLike[str] = ".", *, progress: bool = True) -> None:
        self._progress = progress
        with _as_our_errors():
            self._folder = project.Project(project_root(_path(folder))).root

    @classmethod
    def create(
        cls,
        folder: str | os.PathLike[str],
        data: pd.DataFrame,
        *,
        input: str | Sequence[str] = "input",
        target: str | None = "target",
        group: str | None = None,
        grade: Callable[[Episode, Any], float | Mapping[str, Any]] | None = None,
        settings: Mapping[str, Mapping[str, Any] | None] | None = None,
        progress: bool = True,
    ) -> Self:
        """Make a project with an episode for each row, or update the one that an earlier call made.

        `grade(episode, answer)` is copied to task.py, with what it uses. Without it, an answer must equal its target.
        `settings` are sections of metaharness.toml.
        """
        if target is None and grade is None:
            raise UserError("with no `target`, there is nothing to grade by", "Name a column, or give `grade`.")
        optional = {role: column for role, column in (("target", target), ("group", group)) if column is not None}
        with _as_our_errors():
            rows = frames.to_rows(data, {"input": input, **optional})
            grader = None if grade is None else capture.task_file(grade)
            creating.create(_path(folder).resolve(), rows, grader, {} if settings is None else settings)
        return cls(folder, progress=progress)

    @property
    def folder(self) -> Path:
        return self._folder

    def __repr__(self) -> str:
        return f"Project({str(self._folder)!r})"

    def search(
        self,
        *,
        candidates: int | None = None,
        usd: float | str | None = None,
        tokens: int | str | None = None,
        episodes: int | None = None,
        time: float | str | None = None,
        heldout: bool = True,
    ) -> Outcome:
        """Search, then evaluate held-out and promote. Limits are totals, so the same call resumes."""
        given = {"candidates": candidates, "usd": usd, "tokens": tokens, "episodes": episodes, "time": time}
        with self._running() as opened:
            try:
                limits = opened.limits(**{name: str(value) for name, value in given.items() if value is not None})
            except UserError as error:
                raise UserError(error.problem.removeprefix("--"), error.fix) from None
            opened.search(limits, heldout=heldout)
            return _outcome(opened)

    def submit(
        self,
        folder: str | os.PathLike[str],
        *,
        name: str | None = None,
        parents: Sequence[str] = (),
        hypothesis: str | None = None,
    ) -> str:
        """Evaluate a harness folder on every search episode. Returns the candidate's id."""
        with self._running() as opened:
            lineage = _names([parents] if isinstance(parents, str) else parents)
            candidate = opened.submit(_path(folder), name, lineage, hypothesis)
            standing = opened.archive().standing(candidate)
            if standing and standing.status == "invalid":
                raise HarnessError(standing.reason, f"It is archived as {candidate.id}, invalid.", where=folder)
            return candidate.id

    def heldout(self, *candidates: str) -> Outcome:
        """Evaluate these, or the frontier's best, on held-out episodes, and decide on promotion."""
        with self._running() as opened:
            opened.heldout(_names(candidates))
            return _outcome(opened)

    def reevaluate(self, *candidates: str) -> Outcome:
        """Score these, or the earlier frontier, again after the data, grader, model or image has changed."""
        with self._running() as opened:
            opened.reevaluate(_names(candidates))
            return _outcome(opened)

    def promote(self, candidate: str | None = None, *, rollback: bool = False, override: str | None = None) -> Outcome:
        """Promote a proven candidate, by default the one that waits, or roll back."""
        with self._reading(*filter(None, [candidate])) as opened:
            promotion.promote(opened, candidate, override, rollback=rollback)
            return _outcome(opened)

    def candidates(self) -> pd.DataFrame:
        """A row for each candidate, as `metaharness list` has."""
        with self._reading() as opened:
            return _listed(views.list_rows(opened.archive(), opened.config.search.objectives))

    def frontier(self) -> pd.DataFrame:
        """The candidates that none beats on every objective."""
        with self._reading() as opened:
            return _listed(views.frontier_rows(opened.archive(), opened.config.search.objectives))

    def show(self, candidate: str, *, unseal: bool = False) -> dict[str, Any]:
        """One candidate, with its results. `unseal` adds the held-out episodes, and is recorded."""
        with self._reading(candidate) as opened:
            archive = opened.archive()
            details = views.details(archive, archive.find(candidate), unseal=unseal)
            if unseal:
                archive.unseal(f"show {candidate}")
            return details

    def trace(self, candidate: str, episode: str, *, trial: int = 0, unseal: bool = False) -> list[dict[str, Any]]:
        """What a candidate did on one episode, event by event. The start of an episode's id is enough."""
        with self._reading(candidate, episode) as opened:
            archive = opened.archive()
            events = archive.trace(views.find_run(archive, archive.find(candidate), episode, trial, unseal=unseal))
            if unseal:
                archive.unseal(f"trace {candidate} {episode}")
            return events

    def diff(self, a: str, b: str, *, episode: str | None = None, trial: int = 0) -> dict[str, Any]:
        """How two candidates differ. With `episode`, its two `traces` are aligned where they part."""
        with self._reading(a, b, episode or "") as opened:
            archive = opened.archive()
            pair = archive.find(a), archive.find(b)
            traces = (
                {} if episode is None else {"traces": views.alignment(archive, *pair, episode, trial, unseal=False)}
            )
            return views.difference(archive, *pair) | traces

    def sql(self, query: str | None = None, *, saved: str | None = None, unseal: bool = False) -> pd.DataFrame:
        """The result of a query, or of the saved one of that name."""
        if (query is None) == (saved is None):
            raise UserError("sql needs either a query or `saved`", 'Try: sql("FROM candidates")')
        with self._reading(*filter(None, [query, saved])) as opened:
            table = opened.sql(query or "" if saved is None else saved_query(saved), unseal=unseal)
            return frames.to_frame(table.unique_columns, table.rows)

    def report(self, output: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """The held-out report. It is also written to `output`, an .html, .md or .json file."""
        with self._reading() as opened:
            report = overview.full_report(opened.archive(), opened.config)
            if output is not None:
                pages.write_report(report, _path(output), opened.data_paths())
                opened.seed_folders.keep_out(_path(output))
            return report

    def export(self, candidate: str, folder: str | os.PathLike[str]) -> Path:
        """Write a candidate out as a bundle, which `metaharness.load` runs. Returns its folder."""
        with self._reading(candidate) as opened:
            exchange.export(opened, candidate, _path(folder))
            return _path(folder).resolve()

    @contextmanager
    def _reading(self, *names: object) -> Iterator[project.Project]:
        _names(names)
        with _as_our_errors():
            yield project.Project(self._folder)

    @contextmanager
    def _running(self) -> Iterator[project.Project]:
        with self._reading() as opened, ExitStack() as stack:
            if self._progress:
                opened.emit = stack.enter_context(
                    Display("Interrupted. Finished work is saved; call it again to go on.")
                )
            if opened.config.task.kind == "python":
                stack.enter_context(own_modules(opened.root / (opened.config.task.path or "task.py")))
            yield opened


@contextmanager
def _as_our_errors() -> Iterator[None]:
    """With no traceback through our own code, which would bury the message in a notebook."""
    try:
        yield
    except MetaharnessError as error:
        raise error.with_traceback(None) from None
    except OSError as error:
        raise MetaharnessError(error.strerror or str(error), where=error.filename) from error


def _path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"a {type(path).__name__} is not a path", "Give text or a pathlib.Path.")
    return Path(path).expanduser()


def _names(names: Sequence[object]) -> list[str]:
    if odd := [name for name in names if not isinstance(name, str)]:
        raise UserError(
            f"a {type(odd[0]).__name__} was given in place of text", 'Name a candidate as "c001" or "best".'
        )
    return list(map(str, names))


def _outcome(opened: project.Project) -> Outcome:
    archive = opened.archive()
    best, promoted = (found.id if found else None for found in (archive.best, archive.promoted))
    report = heldout.build_report(archive, opened.config)
    return Outcome(report["verdict"], report["summary"], best, promoted)


def _listed(rows: list[views.Row]) -> pd.DataFrame:
    columns = list(dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)]))
    frame = frames.to_frame(columns, [[row.get(name) for name in columns] for row in rows])
    return frame.astype(dict.fromkeys(_MEASURES, float))
