"""Open-ended runs: a folder each, which no score, SQL view or proposer reads."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import RootModel

from metaharness.archive.journal import Journal
from metaharness.archive.layout import Layout
from metaharness.core.errors import UserError
from metaharness.core.records import Json
from metaharness.core.trees import make_folder

_Event = RootModel[dict[str, Json]]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def named(cls, layout: Layout, name: str) -> "RunFolder":
        if not re.fullmatch(r"[\w=+-][\w.=+-]{0,79}", name):
            raise UserError(f"{name!r} cannot be the name of a run", "Use up to 80 letters, digits and hyphens.")
        return cls(layout.runs / name)

    @property
    def world(self) -> Path:
        return self.path / "world"

    @property
    def playback(self) -> Path:
        return self.world / "playback.jsonl"

    @property
    def trace(self) -> Journal[_Event]:
        return Journal(self.path / "trace.jsonl", _Event)

    def events(self) -> Iterator[dict[str, Json]]:
        return (event.root for event in self.trace)

    @property
    def episode(self) -> str | None:
        """The one that it began on."""
        return next(self.events(), {}).get("episode")


class TraceWriter:
    """Each event survives a kill as soon as it is added. It goes on after the last whole line of the command before."""

    def __init__(self, folder: RunFolder) -> None:
        make_folder(folder.world)
        self._journal = folder.trace
        self._journal.write()  # cuts a torn line off
        self.count = sum(1 for _ in self._journal.lines())

    def add(self, event: dict[str, Json]) -> None:
        with self._journal.path.open("ab") as file:
            file.write(json.dumps({"kind": event["kind"], **event, "seq": self.count}).encode() + b"\n")
        self.count += 1

    def sync(self) -> None:
        self._journal.sync()
