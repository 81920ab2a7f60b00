"""Progress on standard error: a live status on a terminal, plain lines anywhere else."""

import sys
import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from metaharness.core import amounts
from metaharness.core.amounts import show_score
from metaharness.core.events import Activity, Event, Judged, Notice, Spending
from metaharness.core.text import safe
from metaharness.report.phrases import gist, one_line
from metaharness.report.printing import silence

_QUIET_SECONDS = 15


class Display:
    def __init__(self, interrupted: str) -> None:
        self._interrupted = interrupted
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(console=self._console, transient=True, auto_refresh=False) if sys.stderr.isatty() else None
        self._activity = Activity("starting")
        self._spending: Spending | None = None
        self._best: float | None = None
        self._shown = time.monotonic()
        self._has_left = False

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
            self._redraw()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self.farewell()
        elif self._live:
            self._live.stop()

    def farewell(self) -> None:
        if self._live:
            self._live.stop()
        if not self._has_left:
            self._has_left = True
            self._line(self._interrupted)

    def __call__(self, event: Event) -> None:
        is_new = isinstance(event, Activity) and event.label != self._activity.label
        match event:
            case Notice():
                self._line(event.text, "yellow")
            case Judged():
                self._best = event.best
                self._line(self._judgement(event))
            case Spending():
                self._spending = event
            case Activity():
                self._activity = event
        if self._live:
            if isinstance(event, Spending) or self._spending is None:
                self._redraw()
        elif time.monotonic() - self._shown > _QUIET_SECONDS or (is_new and not self._spending):
            self._line(" | ".join(filter(None, [self._doing(), self._totals()])))

    def _line(self, text: str, style: str = "") -> None:
        if self._live:
            self._console.print(Text(safe(text), style))
        else:
            try:
                print(safe(text), file=sys.stderr, flush=True)
            except OSError:  # nobody is listening, which is no reason to stop a search
                silence(sys.stderr)
        self._shown = time.monotonic()

    def _judgement(self, event: Judged) -> str:
        name, totals = f"{event.candidate.id} {event.candidate.name}", event.totals
        if totals is None or totals.score is None:
            return f"{name}: {event.standing.status}: {one_line(gist(event.standing.reason), 160)}"
        faults = [f"{n} {what}" for n, what in ((totals.failed, "failed"), (totals.unavailable, "unavailable")) if n]
        line = ", ".join(
            [f"{name}: score {show_score(totals.score)}", f"{totals.tokens:,.0f} tokens an episode", *faults]
        )
        return (
            f"{line}  {one_line(event.candidate.hypothesis, 90)}".strip()
            if self._live
            else f"{line} | {self._totals()}"
        )

    def _doing(self) -> str:
        now = self._activity
        counted = f"{now.label}: {now.done}/{now.total}" if now.total else now.label
        return counted if now.score is None else f"{counted}, score {show_score(now.score)}"

    def _totals(self) -> str:
        parts = [] if self._best is None else [f"best {show_score(self._best)}"]
        if spent := self._spending:
            dollars = "" if spent.usd is None else f"{amounts.show_dollars(spent.usd)}, "
            parts.append(f"spent {dollars}{spent.tokens:,} tokens, {amounts.show_seconds(spent.seconds)}")
            if spent.seconds_left is not None:
                parts.append(f"about {amounts.show_seconds(spent.seconds_left)} left")
        return " | ".join(parts)

    def _redraw(self) -> None:
        assert self._live is not None
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(self._activity.total or None, self._activity.done, width=24), Text(safe(self._doing())))
        self._live.update(Group(row, Text(self._totals(), "dim")), refresh=True)
