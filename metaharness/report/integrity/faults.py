"""The result of verifying an archive: what is wrong with it, and how much was checked."""

from dataclasses import dataclass
from enum import StrEnum, auto

from metaharness.core.records import Json, Result


class FaultKind(StrEnum):
    BROKEN_HASH_CHAIN = auto()  # A result was changed, or the one before it was removed.
    MISSING_RESULT = auto()
    BAD_TRACE = auto()  # It is missing, changed or damaged, or it disagrees with its result.
    BAD_PLAYBACK = auto()
    BAD_COMMIT = auto()  # A branch points elsewhere, or git objects are damaged.
    BAD_EVIDENCE = auto()  # The copies that proposers read differ from their originals.
    BAD_DATABASE = auto()
    BAD_AUDIT = auto()
    WRONG_SCORE = auto()
    WRONG_VERDICT = auto()
    MISSING_LOOK = auto()
    UNPROVEN_PROMOTION = auto()
    LEAK = auto()  # Something sealed is where a proposer can read it.


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong. `subject` names a candidate, a run or a file, and `problem` is for people to read."""

    kind: FaultKind
    subject: str
    problem: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.problem}"


@dataclass
class CheckCounts:
    """How many things of each sort were checked. The checks add to these counts as they go."""

    results: int = 0
    results_without_hashes: int = 0
    commits: int = 0
    audits: int = 0
    scores_recomputed: int = 0
    verdicts_recomputed: int = 0
    verdicts_that_cannot_be_recomputed: int = 0
    files_on_the_search_side: int = 0

    def by_label(self) -> dict[str, int]:
        """Return the counts that are not zero, under their names with spaces. These names are public JSON keys."""
        return {name.replace("_", " "): count for name, count in vars(self).items() if count}


@dataclass(frozen=True)
class Verification:
    """What `metaharness verify` found."""

    faults: list[Fault]
    checked: CheckCounts

    @property
    def is_sound(self) -> bool:
        return not self.faults

    def to_json(self) -> dict[str, Json]:
        return {"faults": [str(fault) for fault in self.faults], "checked": self.checked.by_label()}


def run_fault(kind: FaultKind, result: Result, problem: str) -> Fault:
    """Return a fault in the run that gave a result."""
    return Fault(kind, _run_name(result.candidate, result.split, result.episode, result.trial), problem)


def missing_result(candidate_id: str, split: str, episode: str, trial: int) -> Fault:
    return Fault(FaultKind.MISSING_RESULT, _run_name(candidate_id, split, episode, trial), "its result is missing")


def _run_name(candidate_id: str, split: str, episode: str, trial: int) -> str:
    return f"{candidate_id}, {split} episode {episode}, trial {trial}"
