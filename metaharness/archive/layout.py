"""Where things are under `.metaharness/`, and its format version."""

import json
from dataclasses import dataclass
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.core.names import FILE_NAME, SEALED, Split

FOLDER = ".metaharness"
FORMAT = 5


def project_root(folder: Path) -> Path:
    start = folder.resolve()
    root = next((path for path in (start, *start.parents) if (path / FILE_NAME).is_file()), None)
    if root is None:
        fix = "Go to a project's folder, or make one: metaharness init DIR --data FILE"
        raise UserError(f"there is no {FILE_NAME} here or above", fix, where=start)
    return root


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "archive.duckdb"

    @property
    def journals(self) -> list[Path]:
        return [path for folder in (".", "search", "sealed") for path in (self.root / folder).glob("*.jsonl")]

    def sizes(self) -> dict[Path, int]:
        """Of the journals, at one moment: a search adds to them in an order on which readers rely."""
        before = None
        for _ in range(1000):
            sizes = {path: path.stat().st_size for path in sorted(self.journals)}
            if sizes == before:
                break
            before = sizes
        return sizes

    @property
    def notes(self) -> Path:
        return self.root / "proposer/notes"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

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
