"""Upgrades records of formats 1 to 4 as they are read. The journals themselves are never rewritten.

Those formats stored why something happened only as a sentence, and format 5 adds a typed `cause`. The old sentences
can no longer change, and this is the only module that reads them. In each table the first matching row wins.
"""

import re

from metaharness.core.records import CandidateStatus, Look, StatusCause, Verdict, VerdictCause

# Each row is a status, a pattern for the start of its reason, and the cause.
_STATUS_CAUSES: list[tuple[str, str, StatusCause]] = [
    ("pending", "had a score before a change", "catching_up"),
    ("pending", "could not be ", "unavailable"),
    ("invalid", "does not load", "does_not_load"),
    ("invalid", r"failed all \d+ smoke episodes: the (grader|tests) ", "grader_failed"),
    ("invalid", "failed all ", "failed_smoke"),
    ("invalid", ".*", "not_admitted"),
]
# Each row is a verdict, a pattern for the start of its reason, and the cause.
_VERDICT_CAUSES: list[tuple[str, str, VerdictCause]] = [
    ("promoted", "no worse", "cheaper"),
    ("rejected", "it breaks a guard", "guard"),
    ("rejected", "its gain held", "memorised"),
    ("rejected", ".*", "worse"),
    ("inconclusive", r"\d+ of \d+ runs were unavailable", "unavailable"),
    ("inconclusive", ".*", "too_few_episodes"),
]


def upgrade_status(record: CandidateStatus) -> CandidateStatus:
    """Return the status with the cause that its reason implies, if it has no cause."""
    if record.cause is not None:
        return record
    for status, pattern, cause in _STATUS_CAUSES:
        if record.status == status and re.match(pattern, record.reason):
            return record.model_copy(update={"cause": cause})
    return record


def upgrade_look(look: Look) -> Look:
    """Return the look with a cause for each verdict whose reason implies one."""
    return look.model_copy(update={"verdicts": [_upgrade_verdict(verdict) for verdict in look.verdicts]})


def _upgrade_verdict(verdict: Verdict) -> Verdict:
    if verdict.cause is not None:
        return verdict
    for outcome, pattern, cause in _VERDICT_CAUSES:
        if verdict.verdict == outcome and re.match(pattern, verdict.reason):
            return verdict.model_copy(update={"cause": cause})
    return verdict
