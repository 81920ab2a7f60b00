"""Which candidates are worth a look at the held-out episodes. The seed scores 0.25 for 100 tokens."""

from dataclasses import replace

import pytest
from support.studies import ScriptedStudy, names

from metaharness.search.finalists import FinalistChooser, why_ineligible

pytestmark = pytest.mark.unit


@pytest.fixture
def study(project):
    return ScriptedStudy(project)


def chooser(study):
    return FinalistChooser(study.archive, study.data, study.config)


def finalists(study, split="search"):
    return names(chooser(study).finalists(split))


def test_finalists_are_the_best_of_the_frontier(project):
    study = ScriptedStudy(project.configure(search={"finalists": 2}))
    study.add("third", score=0.5, tokens=200)
    study.add("second", score=0.75, tokens=300)
    study.add("dominated", score=0.875, tokens=900)
    study.add("first", score=1, tokens=400)
    assert finalists(study) == ["first", "second"]


def test_a_tie_with_the_incumbent_is_no_finalist_however_cheap(study):
    study.add("cheap", score=0.25, tokens=10)
    assert finalists(study) == []


@pytest.mark.parametrize(("score", "tokens", "expected"), [(0.2, 50, ["cheap"]), (0.1, 50, []), (0.2, 95, [])])
def test_with_a_margin_a_cheap_candidate_may_be_a_little_behind(project, score, tokens, expected):
    study = ScriptedStudy(project.configure(promotion={"margin": 0.1}, search={"objectives": ["score"]}))
    study.add("cheap", score=score, tokens=tokens)
    assert finalists(study) == expected


@pytest.mark.parametrize(("flaw", "named"), [({"memorised": True}, "memorised"), ({"seconds": 9}, "seconds")])
def test_a_candidate_that_cannot_be_promoted_takes_no_place(project, flaw, named):
    study = ScriptedStudy(project.configure(search={"finalists": 1}, promotion={"guards": {"seconds": 5}}))
    flawed = study.add("flawed", score=1, **flaw)
    honest = study.add("honest", score=0.5)
    assert finalists(study) == ["honest"]
    rule = study.config.promotion.rule
    assert named in why_ineligible(study.archive, rule, flawed)
    assert why_ineligible(study.archive, rule, honest) is None


def test_a_candidate_with_a_verdict_keeps_its_place_and_is_not_tested_again(project):
    """Otherwise each repeat of the command would spend a look on the next candidate down."""
    study = ScriptedStudy(project.configure(search={"finalists": 1}))
    study.add("runner-up", score=0.5, tokens=200)
    lucky = study.add("lucky", score=1, tokens=300)
    assert study.take_look(lucky, 0.25) == "inconclusive"
    assert finalists(study) == []


@pytest.mark.parametrize(
    ("heldout_score", "verdict", "expected"), [(0.25, "inconclusive", ["lucky"]), (0, "rejected", [])]
)
def test_more_trials_reopen_only_an_inconclusive_verdict(study, heldout_score, verdict, expected):
    assert study.take_look(study.add("lucky", score=1), heldout_score) == verdict
    study.data = replace(study.data, trials=2)
    assert finalists(study) == expected


@pytest.mark.parametrize("waits", [False, True], ids=["promoted", "waiting for approval"])
def test_a_challenger_must_beat_the_latest_winner(study, waits):
    assert study.take_look(study.add("winner", score=0.75, tokens=200), 1, waits=waits) == "promoted"
    study.add("behind", score=0.5)
    assert finalists(study) == []
    study.add("ahead", score=1, tokens=300)
    assert finalists(study) == ["ahead"]


def test_the_selection_split_picks_from_the_shortlist(project):
    project.configure(task={"sizes": {"search": 20, "selection": 10, "heldout": 40}})
    study = ScriptedStudy(project.configure(search={"finalists": 1, "shortlist": 2}))
    study.add("third", score=0.5)
    sound = study.add("sound", score=0.75)
    lucky = study.add("lucky", score=1)
    assert names(chooser(study).shortlist()) == ["seed", "lucky", "sound"]
    for candidate, score in ((study.seed, 0.25), (lucky, 0.25), (sound, 0.75)):
        study.give_results(candidate, "selection", score)
    assert (finalists(study), finalists(study, "selection")) == (["lucky"], ["sound"])
