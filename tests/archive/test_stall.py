"""What counts as a gain, how a stall is counted, and what `patience` makes of it."""

import pytest
from support.project import ALWAYS_RED, PERFECT, proposing
from support.studies import ScriptedStudy

from metaharness.archive.stall import current_stall
from metaharness.core.records import Draft, Iteration
from metaharness.search.stopping import StopConditions, StopReason


def record_iteration(study, number, drafts, study_id=None):
    draft = Draft(name="p", tree="", origin="command", parents=[], hypothesis="")
    fields = {"proposer": "command", "drafts": [draft] * drafts, "files_read": []}
    study.archive.record(Iteration(number=number, study=study_id or study.archive.study.id, **fields))


def iterate(study, score, **fields):
    """Add an iteration with one candidate."""
    candidate = study.add("p", score, **fields)
    record_iteration(study, candidate.iteration, drafts=1)
    return candidate


def stall(study):
    found = current_stall(study.archive, study.config.promotion.rule)
    return found and (found.leader.id, found.iterations)


@pytest.mark.unit
def test_only_a_whole_score_that_beats_all_before_it_and_could_be_promoted_is_a_gain(project):
    study = ScriptedStudy(project.configure(promotion={"guards": {"seconds": 5}}))
    iterate(study, 0.5)
    assert stall(study) is None
    iterate(study, 0.5, tokens=1)
    iterate(study, [1] * 10, status="raced_out")
    iterate(study, None, status="invalid")
    iterate(study, 1, memorised=True)
    iterate(study, 1, seconds=9)
    study.give_results(iterate(study, 0.4), "heldout", 1)
    assert stall(study) == ("c001", 6)
    iterate(study, 0.6)
    assert stall(study) is None


@pytest.mark.unit
def test_with_a_margin_a_large_enough_saving_is_a_gain(project):
    study = ScriptedStudy(project.configure(promotion={"margin": 0.05}))
    iterate(study, 0.22, tokens=50)
    iterate(study, 0.22, tokens=49)
    iterate(study, 0.19, tokens=10)  # within the margin of the last gain, but not of the best score
    assert stall(study) == ("c001", 2)


@pytest.mark.unit
def test_an_iteration_counts_if_it_is_of_this_study_and_has_nothing_left_to_score(project):
    study = ScriptedStudy(project)
    iterate(study, None, status="pending")
    record_iteration(study, 2, drafts=1)
    record_iteration(study, 3, drafts=0, study_id="another")
    assert stall(study) is None
    record_iteration(study, 4, drafts=0)
    assert stall(study) == ("c000", 1)


@pytest.mark.unit
def test_a_gain_that_the_user_submits_starts_the_count_again(project):
    study = ScriptedStudy(project)
    iterate(study, 0)
    study.archive.record(study.add("by-hand", 0.5).model_copy(update={"iteration": None, "origin": "submit"}))
    assert stall(study) is None
    iterate(study, 0.4)
    assert stall(study) == ("c002", 1)


@pytest.mark.parametrize(("patience", "stops"), [(None, False), (3, False), (2, True), (1, True)])
@pytest.mark.unit
def test_patience_ends_a_search_and_says_how_to_go_on(project, patience, stops):
    study = ScriptedStudy(project.configure(search={"patience": patience}))
    iterate(study, 0)
    iterate(study, 0)
    stop = StopConditions(study.archive, study.budget(), study.config).patience.stop()
    assert bool(stop) == stops
    if stop:
        assert stop.reason == StopReason.STALLED and f"patience = {2 + patience}" in stop.message


@pytest.mark.slow
def test_a_stalled_search_tells_the_proposer_then_ends_and_tests_its_finalist(project):
    script = f"""
        was_told = "last 3 iterations brought no gain on c001" in open("BRIEF.md").read()
        assert was_told == ("has stalled" in open("BRIEF.md").read())
        propose("told" if was_told else "untold", {PERFECT!r} if len(seen) == 1 else {ALWAYS_RED!r})
    """
    project.configure(proposer=proposing(script), search={"patience": 4})
    for _ in range(2):  # the second command finds the same count, and proposes nothing
        assert "4 iterations in a row with no gain" in project.run("search", "--candidates", 20).stderr
        proposed = project.rows("SELECT name LIKE 'told%' FROM candidates WHERE iteration IS NOT NULL ORDER BY id")
        assert proposed == [(False,)] * 4 + [(True,)]
    assert [row["id"] for row in project.json("list") if row["promoted"]] == ["c001"]
