"""The keys under [task]: which kind and which grader takes each, and what a table says without being loaded."""

from pathlib import Path

import pytest
from support.tasks import mentions, refusal

from metaharness.core.config import TaskConfig
from metaharness.tasks import BUILT_IN, kind_named

pytestmark = pytest.mark.unit

INFINITY = float("inf")
JUDGE = {"provider": "openai", "name": "judge"}
NO_TABLE = dict.fromkeys(["data", "input", "target", "sizes"])


@pytest.mark.parametrize(
    ("task", "facts"),
    [
        ({"grader": "f1"}, ["`grader`", "classification", '"qa"']),
        ({"kind": "qa", "grader": "F-1"}, ["`f1`"]),
        ({"kind": "qa", "grader": "judge"}, ["[task.judge]"]),
        ({"kind": "qa", "grader": "judge", "judge": JUDGE | {"allow": ["web_search"]}}, ["`allow`"]),
        ({"kind": "qa", "grader": "regex", "pattern": "("}, ["`task.pattern`"]),
        ({"kind": "qa", "grader": "numeric", "tolerance": "some"}, ["`task.tolerance`"]),
        ({"kind": "qa", "tolerance": 1}, ["`tolerance`", 'grader = "numeric"']),
        ({"kind": "qa", "rubric": "Be strict."}, ["`rubric`", 'grader = "judge"']),
        ({"kind": "command"}, ["command = "]),
        ({"kind": "command", "command": "true", "hidden": ["a"]}, ["`hidden`", "rows"]),
        ({"kind": "python", "score_range": [1, 0]}, ["`score_range`", "direction"]),
        ({"kind": "python", "failure_score": 0.5}, ["`failure_score`"]),
        ({"kind": "python", "seeds": "seeds.txt"}, ["`seeds`", "table"]),
        ({"kind": "python", **NO_TABLE, "group": "customer"}, ["`group`", "`data`"]),
        ({"search": "a.csv"}, ["`data`", "`search`"]),
        (NO_TABLE, ["data = "]),
        (NO_TABLE | {"search": "a.csv", "heldout": "b.csv", "sizes": {"search": 2}}, ["`sizes`"]),
    ],
)
def test_a_bad_setting_is_refused_by_name(project, task, facts):
    assert mentions(refusal(project.configure(task=task)), *facts)


def test_a_range_with_no_worst_score_needs_a_failure_score():
    with pytest.raises(ValueError, match="`failure_score`"):
        TaskConfig.parse(kind="python", score_range=[0, INFINITY], direction="min")
    scale = TaskConfig.parse(kind="python", score_range=[0, INFINITY], direction="min", failure_score=9).scale
    assert (scale.low, scale.high, scale.failure) == (0, None, 9)


@pytest.mark.parametrize(
    ("capability", "kinds"),
    [
        ("has_labels", {"classification"}),
        ("has_container", {"harbor"}),
        ("has_expensive_episodes", {"command", "harbor"}),
        ("isolates_episodes", {"command"}),
        ("sets_own_timeout", {"harbor"}),
        ("grades_in_sandbox", {"command"}),
        ("grades_artifacts", {"command"}),
        ("reports_grader_output", {"command", "harbor"}),
        ("loads_in_scratch_folder", {"classification", "qa", "python"}),
    ],
)
def test_the_capabilities_of_the_released_kinds(capability, kinds):
    released = {"classification", "qa", "python", "command", "harbor"}
    assert released <= BUILT_IN.keys()
    assert {name for name in [*released, "some plug-in"] if getattr(kind_named(name), capability)} == kinds


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({"kind": "qa", "data": "a", "corpus": "b"}, {"a", "b"}),
        ({"kind": "python", "seeds": "a", "files": ["b"]}, {"a", "b"}),
        ({"kind": "qa", "datasets": [{"name": "x", "data": "a"}, {"name": "y", "data": "b"}]}, {"a", "b"}),
    ],
)
def test_every_path_that_is_named_as_data_is_listed(keys, names):
    assert set(TaskConfig.parse(**keys).data_paths(Path())) == set(map(Path, names))
