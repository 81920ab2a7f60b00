"""`doctor` warns of a set-up in which a search would be wasted."""

import pytest
from support.outcomes import api
from support.project import ALWAYS_RED

import metaharness

pytestmark = pytest.mark.unit


@pytest.mark.parametrize(("editable", "warned"), [(["support/"], True), (["skills/", "*.py"], False), (None, False)])
def test_editable_paths_that_match_nothing_are_named(project, editable, warned):
    result = api(project.configure(harness={"editable": editable})).doctor()
    assert ("`editable`" in result.checks["seed"]) == warned
    assert result.failures == []


def test_a_search_gives_the_same_warning(project, capsys):
    project.configure(harness={"editable": ["support/"]})
    metaharness.Project(project.root).search(candidates=0)
    assert "`editable`" in capsys.readouterr().err


def test_a_tuner_with_no_knobs_is_not_called_ready(project):
    assert "knobs" in api(project).doctor().checks["proposer"]
    project.write("harness/harness.py", f"from typing import Literal\nSHOTS: Literal[0, 3] = 0\n{ALWAYS_RED}")
    assert "ready" in api(project).doctor().checks["proposer"]


@pytest.mark.parametrize(("limit", "room"), [(0, "no room"), (7, " 7 ")])
def test_the_room_in_the_budget(project, limit, room):
    assert room in api(project.configure(budget={"candidates": limit})).doctor().checks["budget"]
