"""Says in sentences where a project stands, and which look at the held-out episodes proves it."""

from collections import Counter
from collections.abc import Sequence

from metaharness.archive.lookup import find_candidate, reevaluate_command
from metaharness.archive.promotions import promoted_candidate, promotion_stack, proof_of, waiting_candidate
from metaharness.archive.ranking import best_candidate
from metaharness.archive.store import Archive
from metaharness.core.amounts import show_change, show_score
from metaharness.core.records import Candidate, Look, Verdict
from metaharness.core.records.scale import show_named_score
from metaharness.report.types import ProofSummary, name_and_id


def state_verdict(archive: Archive) -> str:
    """Return the report's headline: one or two sentences with no figures."""
    proven = waiting_candidate(archive) or promoted_candidate(archive)
    if proven:
        return _state_proven(archive, proven)
    if not archive.study.has_heldout:
        return "Nothing is promoted, because the project has no held-out split. The best score is a search score."
    if not any(look.verdicts for look in archive.looks):
        return "There is no verdict yet: no candidate has been tested on held-out episodes with the current set-up."
    if archive.study.seeds:
        return f"Nothing is promoted, so keep the best seed, {find_candidate(archive, 'seed').name}."
    return "Nothing is promoted, so keep the seed."


def _state_proven(archive: Archive, proven: Candidate) -> str:
    proof = proof_of(archive, proven)
    if proof is None:
        return f"{proven.name} is promoted."
    incumbent = _describe_incumbent(archive, proof.look)
    if proof.verdict.blocked:
        return f"{proven.name} is promoted by an override: it beat {incumbent}, but has memorised episodes."

    state = "waits for your approval" if waiting_candidate(archive) else "is promoted"
    if proof.verdict.claim == "no worse":
        claim = f"cheaper than {incumbent} on held-out episodes, with any loss within your margin"
    else:
        claim = f"better than {incumbent} on held-out episodes"
    if proof.look.pass_rate or archive.scale.pass_rate:
        claim += f", by {proof.look.combine}"
    is_from_earlier_study = proof.look.study != archive.study.id
    if is_from_earlier_study:
        claim += " in an earlier study, before the set-up changed"

    tested = archive.candidates[proof.verdict.candidate]
    if tested.tree != proven.tree:
        return f"{proven.name} {state}. It has the changes of {tested.name}, which was {claim}."
    if is_from_earlier_study:
        return f"{proven.name} {state}. It was {claim}."
    return f"{proven.name} is {claim}, and {state}."


def _describe_incumbent(archive: Archive, look: Look) -> str:
    incumbent = archive.candidates[look.incumbent]
    if incumbent.tree == find_candidate(archive, "seed").tree:
        had_several_seeds = bool(archive.studies[look.study].seeds)
        return f"the best seed ({incumbent.name})" if had_several_seeds else "the seed"
    if incumbent.origin == "seed" and incumbent not in archive.seeds:
        return "an earlier seed"
    return incumbent.name


def summarise_outcome(archive: Archive, looks: Sequence[Look]) -> str:
    """Return the figures behind the headline. `looks` are the finished looks of the current study."""
    proven = waiting_candidate(archive) or promoted_candidate(archive)
    if proven and (not looks or proven.id not in looks[-1].totals):
        state = "waits for `metaharness promote`" if waiting_candidate(archive) else "stays promoted"
        return f"{name_and_id(proven)} {state}. {describe_proof(archive, proven)}".strip()
    if looks:
        return _summarise_look(archive, looks[-1])
    if promotions := promotion_stack(archive):
        former = archive.candidates[promotions[-1]]
        return f"{name_and_id(former)} was promoted, and cannot run with the current set-up."
    evaluated = archive.in_study("evaluated")
    if evaluated and evaluated == archive.in_study() == archive.seeds:
        return "The seed is scored, and is the baseline to beat. There are no other candidates yet."
    if not archive.study.has_heldout:
        return _summarise_search_scores(archive)
    return "Nothing is promoted yet: no candidate has finished the held-out episodes."


def _summarise_search_scores(archive: Archive) -> str:
    """Return the outcome of a project that has no held-out split."""
    best = best_candidate(archive)
    if best is None:
        return "No candidate has a search score yet."
    figures = f"{name_and_id(best)} scores {show_named_score(archive.totals(best).score, archive.scale.combine)}"
    seed = archive.seed
    if seed and seed != best and archive.status(seed) == "evaluated":
        figures += f" against {show_score(archive.totals(seed).score)} for {name_and_id(seed)}"
    return (
        f"{figures}. That is a search score: the proposer read those episodes, and the best candidate was chosen on "
        "them, so expect less on new ones. Nothing is promoted without a held-out split."
    )


def _summarise_look(archive: Archive, look: Look) -> str:
    promoted = promoted_candidate(archive)
    waiting = waiting_candidate(archive)
    verdict = _leading_verdict(archive, look)
    figures = _look_figures(archive, look, verdict)
    grounds = ""
    if verdict.claim == "no worse" and not verdict.blocked:
        grounds = f" as {verdict.reason}"

    if promoted and promoted.id == verdict.candidate:
        if verdict.blocked:
            return f"Promoted by an override: {figures}"
        return f"Promoted{grounds}: {figures}"

    if waiting:
        state = f"{name_and_id(waiting)} is proven{grounds}, and waits for `metaharness promote`"
    elif promoted:
        state = f"{name_and_id(promoted)} stays promoted"
    else:
        state = "Nothing is promoted"

    if verdict.verdict == "promoted" and waiting:
        return f"{state}: {figures}"
    if verdict.verdict == "promoted":
        return f"{state}, though the last held-out test had a winner: {figures}"
    if verdict.verdict == "inconclusive":
        finding = "not shown to be better"
    elif verdict.cause == "worse":
        finding = "worse"
    else:
        finding = "rejected"
    return f"{state}. The best finalist is {finding}: {figures}"


def _leading_verdict(archive: Archive, look: Look) -> Verdict:
    """Return the verdict on the promoted finalist, or else on the winner, or else on the one that gained most."""
    promoted = promoted_candidate(archive)
    leader = promoted.id if promoted and promoted.id in look.finalists else look.winner
    for verdict in look.verdicts:
        if verdict.candidate == leader:
            return verdict
    return look.largest_gain(archive.scale.with_pass_rate(look.pass_rate).combined.sign)


def _look_figures(archive: Archive, look: Look, verdict: Verdict) -> str:
    finalist = archive.candidates[verdict.candidate]
    incumbent = archive.candidates[look.incumbent]
    if finalist.id in look.stopped:
        return (
            f"{name_and_id(finalist)} was stopped once it could no longer beat {name_and_id(incumbent)}. "
            f"On the held-out episodes that it ran, there was {_difference(verdict)}."
        )
    sentences = [
        f"{name_and_id(finalist)} scores {_look_score(archive, look, finalist)} against "
        f"{show_score(look.totals[incumbent.id].score)} for {name_and_id(incumbent)} on held-out episodes, "
        f"{_difference(verdict)}."
    ]
    group_sizes = set(Counter(look.units.values()).values())
    if len(group_sizes) > 1:
        sentences.append("The difference gives each group the same weight, while the scores weigh each episode.")
    if archive.scale.by_dataset:
        sentences.append("Each dataset has the same weight.")
    return " ".join(sentences)


def _look_score(archive: Archive, look: Look, candidate: Candidate) -> str:
    """Show a candidate's score in a look. The measure is named, unless nothing but the mean is in use."""
    score = show_score(look.totals[candidate.id].score)
    has_pass_rate = archive.scale.pass_rate or any(other.pass_rate for other in (look, *archive.looks))
    return f"{score} ({look.combine})" if has_pass_rate else score


def _difference(verdict: Verdict) -> str:
    interval = f"{show_change(verdict.low)} to {show_change(verdict.high)}"
    return f"a difference of {show_change(verdict.delta)} (interval {interval})"


def summarise_proof(archive: Archive, candidate: Candidate) -> ProofSummary | None:
    """Return the study and the look that proved a candidate, or None if none did."""
    proof = proof_of(archive, candidate)
    if proof is None:
        return None
    return ProofSummary(
        study=proof.look.study,
        model=archive.studies[proof.look.study].model,
        look=proof.look.number,
        incumbent=proof.look.incumbent,
        candidate=proof.verdict.candidate,
        delta=proof.verdict.delta,
        low=proof.verdict.low,
        high=proof.verdict.high,
        n=proof.verdict.n,
        combine=proof.look.combine,
    )


def describe_proof(archive: Archive, candidate: Candidate) -> str:
    """Say what proved a candidate and, if the seed or the study has changed since, how the candidate scores now.

    The text is empty if the candidate is not proven.
    """
    proof = proof_of(archive, candidate)
    if proof is None:
        return ""
    look = proof.look
    tested = archive.candidates[proof.verdict.candidate]
    incumbent = archive.candidates[look.incumbent]
    where = f"look {look.number} of study {look.study}"
    if model := archive.studies[look.study].model:
        where += f", on {model}"
    sentences = [
        f"A held-out test ({where}) proved {name_and_id(tested)}: {_look_score(archive, look, tested)} against "
        f"{show_score(look.totals[incumbent.id].score)} for {name_and_id(incumbent)}, {_difference(proof.verdict)}."
    ]
    has_new_seed = tested.tree != candidate.tree
    has_new_study = look.study != archive.study.id
    if has_new_seed:
        sentences.append(f"{name_and_id(candidate)} is those changes on a later seed.")
    if has_new_study:
        sentences.append(f"The set-up has changed since, and the current study is {archive.study.id}.")
    if has_new_seed or has_new_study:
        sentences.append(_current_score(archive, candidate))
    return " ".join(sentences)


def _current_score(archive: Archive, candidate: Candidate) -> str:
    seed = archive.seed
    if seed is None or archive.status(seed) != "evaluated" or archive.status(candidate) != "evaluated":
        return f"{candidate.name} has no score in the current study. To score it: {reevaluate_command(candidate)}."
    sentence = f"On search it now scores {show_named_score(archive.totals(candidate).score, archive.scale.combine)}"
    if candidate != seed:
        sentence += f", and the seed {show_score(archive.totals(seed).score)}"
    return f"{sentence}."
