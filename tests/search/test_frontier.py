"""The frontier: the candidates that no other beats on every objective. The seed scores 0.25 for 100 tokens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.studies import ScriptedStudy, names

from metaharness.core.errors import UserError
from metaharness.search.frontier import check_objectives, frontier, undominated

pytestmark = pytest.mark.unit


@pytest.fixture
def study(project):
    return ScriptedStudy(project)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=12))
def test_a_point_is_kept_unless_another_is_as_good_everywhere_and_better_somewhere(points):
    def dominates(other, point):
        return other != point and all(theirs >= ours for theirs, ours in zip(other, point, strict=True))

    expected = [key for key, point in enumerate(points) if not any(dominates(other, point) for other in points)]
    assert undominated(dict(enumerate(points))) == expected


def test_the_frontier_keeps_each_trade_off_with_the_best_score_first(study):
    study.add("cheap", score=0.5, tokens=50)
    study.add("best", score=1, tokens=300)
    study.add("wasteful", score=1, tokens=400)
    assert names(frontier(study.archive, ["score", "tokens"])) == ["best", "cheap"]
    assert names(frontier(study.archive, ["score"])) == ["best", "wasteful"]


@pytest.mark.parametrize("status", ["pending", "raced_out"])
def test_a_partial_score_is_not_on_the_frontier(study, status):
    study.add("partial", score=[1] * 5, status=status)
    assert names(frontier(study.archive, ["score"])) == ["seed"]


def test_unavailable_runs_count_as_failures(study):
    study.add("ducking", score=[1] * 8 + [None] * 12)
    study.add("steady", score=0.5)
    assert names(frontier(study.archive, ["score"])) == ["steady"]


@pytest.mark.parametrize(("objective", "expected"), [("min:steps", "short"), ("max:steps", "long")])
def test_a_metric_has_a_direction_and_a_candidate_without_it_comes_last(study, objective, expected):
    study.add("short", score=1, metrics={"steps": 3})
    study.add("long", score=1, metrics={"steps": 9})
    assert names(frontier(study.archive, [objective])) == [expected]


def test_crashing_does_not_improve_a_metric(study):
    study.add("crashing", score=[1] * 2 + ["error"] * 18, metrics={"steps": 1})
    study.add("steady", score=1, metrics={"steps": 3})
    study.add("long", score=1, metrics={"steps": 9})
    assert names(frontier(study.archive, ["min:steps"])) == ["steady"]


def test_a_misspelt_metric_is_named_with_the_right_one(study):
    totals = study.archive.totals(study.add("measured", score=1, metrics={"steps": 3}))
    check_objectives(totals, ["score", "min:steps"])
    with pytest.raises(UserError) as raised:
        check_objectives(totals, ["min:stesp"])
    assert "min:stesp" in raised.value.problem and "`steps`" in raised.value.fix
