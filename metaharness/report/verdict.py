"""Where a project stands, and what proves it, in plain sentences."""

from metaharness.archive.store import Archive
from metaharness.core.amounts import show_change, show_score
from metaharness.core.records import Candidate, Look
from metaharness.report.views import Row, label


def _rival(archive: Archive, look: Look) -> str:
    other, study = archive.candidates[look.incumbent], archive.studies[look.study]
    if other.tree == archive.find("seed").tree:
        return f"the best seed ({other.name})" if study.seeds else "the seed"
    return "an earlier seed" if other.origin == "seed" and other not in archive.seeds else other.name


def plain_verdict(archive: Archive) -> str:
    """One or two sentences, with no figures."""
    proven = archive.waiting or archive.promoted
    if proven is None and not any(look.verdicts for look in archive.looks):
        return "There is no verdict yet, as no candidate of this study has been tested on held-out episodes."
    if proven is None:
        seed = f"the best seed, {archive.find('seed').name}" if archive.study.seeds else "the seed"
        return f"Nothing is promoted, so keep {seed}."
    proof = archive.proof(proven)
    if proof is None:
        return f"{proven.name} is promoted."
    rival, state = _rival(archive, proof.look), "waits for your approval" if archive.waiting else "is promoted"
    if proof.verdict.blocked:
        return f"{proven.name} is promoted by an override: it beat {rival}, but has memorised episodes."
    how = f"better than {rival} on held-out episodes"
    if proof.verdict.claim == "no worse":
        how = f"cheaper than {rival} on held-out episodes, with any loss within your margin"
    tested = archive.candidates[proof.verdict.candidate]
    when = "" if proof.look.study == archive.study.id else " in an earlier study"
    if tested.tree != proven.tree:
        return f"{proven.name} {state}. It has the changes of {tested.name}, which was {how}{when}."
    return f"{proven.name} {state}. It was {how}{when}." if when else f"{proven.name} is {how}, and {state}."


def proof_row(archive: Archive, candidate: Candidate) -> Row | None:
    """Which study and look proved a candidate. `candidate` there is the one that met held-out."""
    proof = archive.proof(candidate)
    if proof is None:
        return None
    look, verdict = proof.look, proof.verdict
    where = {"study": look.study, "model": archive.studies[look.study].model, "look": look.number}
    figures = verdict.model_dump(include={"candidate", "delta", "low", "high", "n"})
    return where | {"incumbent": look.incumbent} | figures


def provenance_of_proof(archive: Archive, candidate: Candidate) -> str:
    """Which study proved a candidate and, if things have changed since, what is known of it now."""
    proof = archive.proof(candidate)
    if proof is None:
        return ""
    look, verdict = proof.look, proof.verdict
    tested, rival = archive.candidates[verdict.candidate], archive.candidates[look.incumbent]
    model = archive.studies[look.study].model
    sentences = [
        f"Study {look.study}{f', on {model},' if model else ''} proved {label(tested)} at look {look.number}: "
        f"{show_score(look.totals[tested.id].score)} against {show_score(look.totals[rival.id].score)} for "
        f"{label(rival)}, a difference of {show_change(verdict.delta)} "
        f"(interval {show_change(verdict.low)} to {show_change(verdict.high)})."
    ]
    if tested.tree != candidate.tree:
        sentences.append(f"{label(candidate)} is those changes on a later seed.")
    if look.study != archive.study.id:
        sentences.append(f"The current study is {archive.study.id}.")
    if tested.tree != candidate.tree or look.study != archive.study.id:
        sentences.append(_present_score(archive, candidate))
    return " ".join(sentences)


def _present_score(archive: Archive, candidate: Candidate) -> str:
    seed = archive.seed
    if archive.status(candidate) != "evaluated" or seed is None or archive.status(seed) != "evaluated":
        return f"{candidate.name} has no score in it; `metaharness reevaluate {candidate.id}` gives it one."
    score = f"On search it now scores {show_score(archive.totals(candidate).score)}"
    return f"{score}." if candidate == seed else f"{score}, and the seed {show_score(archive.totals(seed).score)}."
