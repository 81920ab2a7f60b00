"""Where things are under `.metaharness/`, its format version, and its one-writer lock."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from metaharness.errors import UserError
from metaharness.records import SEALED, Split
from metaharness.trees import write_atomically

FOLDER = ".metaharness"
FORMAT = 3


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "archive.duckdb"

    @property
    def journals(self) -> list[Path]:
        return [path for folder in (".", "search", "sealed") for path in (self.root / folder).glob("*.jsonl")]

    @property
    def notes(self) -> Path:
        return self.root / "proposer/notes"

    def transcript(self, iteration: int) -> Path:
        return self.root / f"proposer/transcripts/{iteration:03}.jsonl"

    def snapshot(self, study: str, tree: str) -> Path:
        return self.root / "snapshots" / study / tree

    def setup(self, study: str) -> Path:
        return self.root / "setups" / f"{study}.json"

    def imported(self, name: str) -> Path:
        return self.root / "imports" / name

    def imported_trace(self, name: str, trace: str) -> Path:
        return self.imported(name) / "traces" / f"{trace}.jsonl"

    def reduced(self, study: str, evidence: str) -> Path:
        """What is mounted in the evidence's place for a proposer that may not read traces."""
        return self.root / "search/reduced" / f"{study}-{evidence}"

    def summary(self, study: str, candidate: str) -> Path:
        return self.root / "proposer/summaries" / study / f"{candidate}.md"

    def evidence(self, study: str) -> Path:
        """What is mounted for a proposer."""
        return self.root / "search" / study

    def candidate(self, study: str, candidate: str) -> Path:
        return self.evidence(study) / "candidates" / candidate

    def traces(self, study: str, candidate: str, split: Split) -> Path:
        if split in SEALED:
            return self.root / "sealed" / study / "candidates" / candidate / ("traces" if split == "heldout" else split)
        return self.candidate(study, candidate) / ("train" if split == "train" else "traces")

    def trace(self, study: str, candidate: str, split: Split, episode: str, trial: int) -> Path:
        return self.traces(study, candidate, split) / f"{episode}-{trial}.jsonl"

    def check_format(self) -> int:
        """The archive's format, or 0 if there is no archive yet."""
        path = self.root / "format.json"
        if not path.exists():
            return 0
        try:
            version = int(json.loads(path.read_bytes())["version"])
        except (ValueError, KeyError, TypeError):
            raise UserError("is damaged", f'It should read {{"version": {FORMAT}}}.', where=path) from None
        if version > FORMAT:
            problem = f"has format {version}, and this release reads up to {FORMAT}"
            raise UserError(problem, "Upgrade metaharness.", where=self.root)
        return version

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Keep writers out without writing, so that a read-only copy of an archive can be checked too."""
        with ExitStack() as stack:
            try:
                fcntl.flock(stack.enter_context((self.root / "lock").open()), fcntl.LOCK_SH | fcntl.LOCK_NB)
            except FileNotFoundError:
                pass
            except BlockingIOError:
                raise UserError("is being written to", "Wait for that command to end.", where=self.root) from None
            yield

    @contextmanager
    def locked(self, command: str) -> Iterator[None]:
        """Make the folder if need be, and keep other writers out. Readers never take this lock."""
        self.check_format()
        self.root.mkdir(exist_ok=True)
        with (self.root / "lock").open("a+") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                problem = f"is in use by {lock.read().strip() or 'another command'}"
                raise UserError(problem, "Wait for it to end, or stop it.", where=self.root.parent) from None
            lock.truncate(0)
            print(f"`metaharness {command}` (process {os.getpid()})", file=lock, flush=True)
            # Each format only adds to the one before, so the number is all that an upgrade changes.
            if self.check_format() < FORMAT:
                (self.root / "search").mkdir(exist_ok=True)
                (self.root / "sealed").mkdir(exist_ok=True)
                write_atomically(self.root / ".gitignore", b"*\n")
                write_atomically(self.root / "format.json", json.dumps({"version": FORMAT}).encode())
            yield
