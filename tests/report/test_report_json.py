"""The keys of each report's JSON are released. These tests hold them, and hold which of them are absent."""

import pytest
from support.reports import with_a_winner

from metaharness.report.builders.candidates import describe_candidate, lineage_tree
from metaharness.report.builders.comparison import compare_searches
from metaharness.report.builders.diff import diff_candidates

pytestmark = pytest.mark.unit

TOTALS = "episodes failed unavailable score tokens usd seconds metrics"
CANDIDATE = f"id name status {TOTALS} commit_sha origin parents hypothesis iteration reason promoted"
BEHAVIOUR = "runs of by_group direction score tokens usd seconds fixed broken"
VERDICT = "verdict delta low high p n alpha basis claim cause reason needed blocked ruling"
LOOK_ENTRY = f"id name search_score selection_score drop findings {TOTALS} setup_tokens"
HELDOUT_REPORT = "verdict summary promoted proof waiting looks caveats troubles controls frontier spend changes study"


@pytest.fixture(scope="module")
def won(tmp_path_factory):
    return with_a_winner(tmp_path_factory.mktemp("won"))


def assert_keys(value, keys):
    assert sorted(value) == sorted(keys.split())


def test_the_keys_of_list(won):
    candidates = won.report().candidates
    assert_keys(candidates[0].to_json(), f"{CANDIDATE} frontier")
    assert_keys(lineage_tree(candidates)[0].to_json(), f"{CANDIDATE} frontier depth change")


def test_the_keys_of_show(won):
    seed, winner = (describe_candidate(won.archive, c, unseal=False).to_json() for c in won.archive.candidates.values())
    assert_keys(winner, f"{CANDIDATE} files setup findings troubles direction outcome heldout results")
    assert_keys(winner["outcome"][0], f"parent {BEHAVIOUR}")
    assert_keys(winner["results"][0], "split episode trial status score answer error")
    assert_keys(winner["heldout"][0], f"look incumbent score candidate {VERDICT}")
    assert seed["heldout"] == [{"look": 1, "incumbent": "c000", "score": 0}]


def test_the_keys_of_diff(won):
    seed, winner = won.archive.candidates.values()
    diff = diff_candidates(won.archive, seed, winner).to_json()
    assert_keys(diff, "a b behaviour heldout review files")
    assert_keys(diff["a"], CANDIDATE)
    assert_keys(diff["behaviour"], BEHAVIOUR)
    assert_keys(diff["behaviour"]["score"], "a b delta low high")
    assert_keys(diff["behaviour"]["fixed"][0], "episode trial score_a score_b input answer_a answer_b")
    assert_keys(diff["heldout"][0], f"look incumbent candidate {VERDICT}")
    assert_keys(diff["files"][0], "path change patch")
    traces = diff_candidates(won.archive, seed, winner, episode="s1").to_json()["traces"]
    assert_keys(traces, "episode trial score_a score_b step shared a b")


def test_the_keys_of_report(won):
    report = won.report().to_json()
    search = "direction objectives seed featured difference ancestry candidates curve grid findings unaudited reproduce"
    assert_keys(report, f"{HELDOUT_REPORT} {search}")
    (look,) = report["looks"]
    assert_keys(look, "look winner waits reuse rule change incumbent finalists")
    assert_keys(look["incumbent"], LOOK_ENTRY)
    assert_keys(look["finalists"][0], f"{LOOK_ENTRY} {VERDICT}")
    assert_keys(report["proof"], "study model look incumbent candidate delta low high n")
    assert_keys(report["study"], "id model sandbox enforces trials search_episodes candidates")
    assert_keys(report["grid"], "episodes scores of_candidates of_episodes")
    assert_keys(report["curve"][0], "candidate evaluations usd tokens best")
    assert_keys(report["reproduce"], "version settings commands")


def test_the_keys_of_compare(won):
    comparison = compare_searches({"one": won.archive}).to_json()
    assert_keys(comparison, "searches by_evaluations by_usd by_tokens notes")
    assert_keys(comparison["searches"][0], "project proposer evidence promoted heldout_score curve")
    assert comparison["by_evaluations"] == [{"evaluations": 1, "best": [0.25]}, {"evaluations": 2, "best": [0.75]}]
