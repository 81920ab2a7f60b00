"""What the rest of a search will cost. Each candidate runs 20 search episodes, and a finalist 40 held-out ones."""

import pytest
from support.outcomes import has_line_with
from support.studies import ScriptedStudy, names

from metaharness.core.config import BudgetConfig
from metaharness.core.errors import UserError
from metaharness.models.budget import Amounts
from metaharness.search.finalists import FinalistChooser
from metaharness.search.forecast import BudgetPlanner, CostEstimator, check_episode_budget

pytestmark = pytest.mark.unit

SAFETY_FACTOR = 1.05  # for runs that all cost the same


@pytest.fixture
def study(project):
    return ScriptedStudy(project)


def estimator(study, budget):
    return CostEstimator(study.archive, study.data, budget, parallel_episodes=4)


def forecast(study, budget, *newcomers):
    chooser = FinalistChooser(study.archive, study.data, study.config)
    planner = BudgetPlanner(study.archive, study.data, budget, study.config.search, estimator(study, budget), chooser)
    return planner.reserve_for_heldout(*newcomers)


def reserve(study, *newcomers):
    budget = study.budget()
    forecast(study, budget, *newcomers)
    return budget.heldout_reserve


def test_a_run_costs_the_candidates_mean_and_shares_its_time_with_the_others(study):
    candidate = study.add("slow", score=1, tokens=300, seconds=8)
    assert estimator(study, study.budget()).of_one_run(candidate) == Amounts(tokens=300, episodes=1, time=2)


def test_only_runs_without_a_score_are_still_to_pay_for(study):
    costs = estimator(study, study.budget())
    study.give_results(study.seed, "heldout", [1] * 10 + [None] * 5)
    missing = costs.of_missing_runs(study.seed, "heldout")
    assert (missing.episodes, missing.tokens) == (30, 3000)
    assert costs.of_missing_runs(study.seed, "search") == Amounts()


def test_the_next_candidate_is_taken_to_cost_what_the_best_one_does(study):
    study.add("best", score=1, tokens=300)
    study.add("expensive", score=0.5, tokens=900)
    cost = forecast(study, study.budget()).candidate_cost
    assert (cost.episodes, cost.tokens) == (20, 20 * 300)


def test_the_first_reserve_is_for_the_seed_and_the_next_candidate(study):
    reserved = reserve(study)
    assert (reserved.episodes, reserved.tokens) == (2 * 40, 2 * 40 * 100 * SAFETY_FACTOR)


def test_the_reserve_is_for_the_most_expensive_finalists_that_there_can_be(project):
    study = ScriptedStudy(project.configure(search={"finalists": 2}))
    study.add("good", score=0.5, tokens=200)
    study.add("best", score=1, tokens=300)
    reserved = reserve(study)
    assert (reserved.episodes, reserved.tokens) == (3 * 40, (100 + 300 + 300) * 40 * SAFETY_FACTOR)


@pytest.mark.parametrize(("runs", "tokens"), [(4, 100), (5, 900)])
def test_a_newcomers_own_cost_counts_once_it_has_five_runs(study, runs, tokens):
    newcomer = study.add("expensive", score=[1] * runs, tokens=900, status="pending")
    assert reserve(study, newcomer).tokens == (100 + tokens) * 40 * SAFETY_FACTOR


def test_the_next_candidate_is_taken_to_replace_a_finalist_unless_episodes_are_the_limit(study):
    study.add("best", score=1, tokens=300)
    reserved = reserve(study)
    assert (reserved.episodes, reserved.tokens) == (3 * 40, (100 + 300) * 40 * SAFETY_FACTOR)


def test_runs_that_vary_in_cost_get_a_wider_margin(study):
    candidate = study.add("uneven", score=1, tokens=10)
    study.give_results(candidate, "search", [1] * 5, tokens=370)
    costs = estimator(study, study.budget())
    assert costs.of_runs(candidate, 40).tokens == 4000
    assert 1.5 * 4000 < costs.of_sealed_runs(candidate, 40).tokens < 2 * 4000


@pytest.mark.parametrize(("tokens", "margin"), [(50, 25), (160, 60), (5000, 100)])
def test_a_proposal_may_cost_as_much_as_a_recent_one_up_to_twice_the_best(study, tokens, margin):
    study.add("worse", score=0, tokens=tokens)
    assert forecast(study, study.budget()).proposal_margin.tokens == margin * (20 + 40)


def test_nothing_more_is_kept_for_an_expensive_newcomer_that_is_behind(study):
    newcomer = study.add("expensive", score=[0] * 10, tokens=900, status="pending")
    assert reserve(study, newcomer) == reserve(study)


def test_the_reserve_covers_every_member_of_a_batch_as_a_finalist(study):
    batch = [study.add(f"p{tokens}", score=[1] * 5, tokens=tokens, status="pending") for tokens in (200, 300)]
    reserved = reserve(study, *batch)
    assert (reserved.episodes, reserved.tokens) == (3 * 40, (100 + 200 + 300) * 40 * SAFETY_FACTOR)


def test_a_batch_needs_room_for_its_runs_with_a_margin_and_for_its_finalists(study):
    needed = 20 + 3 * 25 + 4 * 40  # the seed has used 20
    assert forecast(study, study.budget(episodes=needed)).has_room_for_batch(3)
    assert not forecast(study, study.budget(episodes=needed - 1)).has_room_for_batch(3)


def test_the_reserve_covers_the_selection_split(project):
    study = ScriptedStudy(project.configure(task={"sizes": {"search": 20, "selection": 10, "heldout": 40}}))
    assert reserve(study).episodes == 2 * (10 + 40)


def test_the_tightest_limit_says_how_many_candidates_fit(study):
    assert forecast(study, study.budget(episodes=160, tokens="1M")).affordable_candidates() == (3, "episodes")
    assert forecast(study, study.budget(episodes=160, tokens=12_400)).affordable_candidates() == (2, "tokens")


def test_an_expensive_finalist_does_not_keep_a_cheap_one_from_its_test(study):
    finalists = [study.add("expensive", score=1, tokens=900), study.add("cheap", score=0.5)]
    affordable, limit = estimator(study, study.budget(tokens=8000)).affordable_finalists(finalists)
    assert (names(affordable), limit) == (["cheap"], "tokens")
    assert estimator(study, study.budget(tokens=44_000)).affordable_finalists(finalists) == (finalists, None)


def test_a_first_search_needs_the_episodes_to_compare_one_proposal(study):
    def check(**limits):
        check_episode_budget(study.config, study.data, study.archive, BudgetConfig(**limits))

    check(episodes=120)
    check(episodes=20, candidates=0)
    with pytest.raises(UserError) as raised:
        check(episodes=119)
    assert has_line_with(raised.value.fix, 120, "sizes")
    study.add("earlier", score=1)
    check(episodes=119)
