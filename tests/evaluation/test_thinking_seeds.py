"""Whole commands on a seed whose model thinks without end."""

import pytest
from support.project import ECHO
from support.server import Say

import metaharness
from metaharness.evaluation.outcome import RunOutcome

pytestmark = pytest.mark.slow


def thinking_without_end(asked):
    return Say("", thinking="hm", cut_off=True)


def test_scores_from_before_there_was_room_to_think_are_set_aside_once(project, serve, monkeypatch):
    project.configure(model=serve(thinking_without_end).settings(max_tokens=8)).write("harness/harness.py", ECHO)
    with monkeypatch.context() as earlier_release:  # Its results had no troubles.
        earlier_release.setattr(RunOutcome, "troubles", lambda *arguments: None)
        metaharness.Project(project.root).search(candidates=0, heldout=False)

    def score_seed():
        done = project.run("search", "--candidates", 0, "--no-heldout")
        return "room to think" in " ".join(done.stderr.split())

    assert [score_seed(), score_seed()] == [True, False]
    assert project.value("SELECT count(DISTINCT study) FROM all_episodes") == 2


def test_a_budget_that_ends_during_the_seed_shows_its_troubles(project, serve):
    project.configure(model=serve(thinking_without_end).settings(max_tokens=8)).write("harness/harness.py", ECHO)
    done = project.run("search", "--candidates", 0, "--tokens", 280)
    assert project.json("show", "seed")["status"] == "pending"
    assert "had a reply cut off" in " ".join(done.stderr.split())
