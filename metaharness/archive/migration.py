"""Brings records of formats 1 to 4 up to date as they are read. The journals themselves are never rewritten.

Those formats kept a reason only as a sentence. Their wording is fixed, and this is the one place that reads it.
"""

import re

from metaharness.core.records import CandidateStatus, Look, StatusCause, Verdict, VerdictCause

_STANDING_CAUSES: dict[tuple[str, str], StatusCause] = {
    ("pending", "had a score before a change"): "catching_up",
    ("pending", "could not be "): "unavailable",
    ("invalid", "does not load"): "does_not_load",
    ("invalid", r"failed all \d+ smoke episodes: the (grader|tests) "): "grader_failed",
    ("invalid", "failed all "): "failed_smoke",
    ("invalid", ""): "not_admitted",
}
_VERDICT_CAUSES: dict[tuple[str, str], VerdictCause] = {
    ("promoted", "no worse"): "cheaper",
    ("rejected", "it breaks a guard"): "guard",
    ("rejected", "its gain held"): "memorised",
    ("rejected", ""): "worse",
    ("inconclusive", r"\d+ of \d+ runs were unavailable"): "unavailable",
    ("inconclusive", ""): "too_few_episodes",
}


def upgraded_standing(standing: CandidateStatus) -> CandidateStatus:
    if standing.cause is None:
        for (status, wording), cause in _STANDING_CAUSES.items():
            if standing.status == status and re.match(wording, standing.reason):
                return standing.model_copy(update={"cause": cause})
    return standing


def _upgraded_verdict(verdict: Verdict) -> Verdict:
    if verdict.cause is None:
        for (word, wording), cause in _VERDICT_CAUSES.items():
            if verdict.verdict == word and re.match(wording, verdict.reason):
                return verdict.model_copy(update={"cause": cause})
    return verdict


def upgraded_look(look: Look) -> Look:
    return look.model_copy(update={"verdicts": [_upgraded_verdict(verdict) for verdict in look.verdicts]})
