"""What is promoted stays the incumbent through changes of study and of seed, until something beats it."""

import json
import re
import subprocess

import pytest
from support.outcomes import has_caveat_with, has_line_with, heldout_report, promoted_name
from support.project import ECHO, PERFECT, harness, proposing, tickets
from support.server import Fail

HALF = harness("word = episode.input.split()[-1]", "return word if word in ('red', 'green') else 'red'")
MOSTLY = harness("word = episode.input.split()[-1]", "return 'red' if word == 'amber' else word")
SEED = """
from typing import Literal

KNOWN: Literal[1, 2, 4] = 1


class Harness:
    def __init__(self, ctx):
        self.known = ["red", "green", "blue", "amber"][:KNOWN]

    def run(self, episode):
        word = episode.input.split()[-1]
        return word if word in self.known else "red"
"""
BETTER = SEED.replace("= 1", "= 4")


def looks(project):
    return project.rows("SELECT look, incumbent, candidate, verdict FROM all_promotions ORDER BY ALL")


@pytest.fixture
def won(project):
    """A project in which `better` has beaten the seed."""
    project.write("harness/harness.py", SEED)
    project.submit("better", BETTER)
    project.run("heldout")
    return project


CHANGES = {
    "many rows": lambda project: project.write_rows("tickets.csv", tickets(150)),
    "timeout": lambda project: project.configure(sandbox={"timeout": 90}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_weaker_candidate_does_not_replace_the_winner_of_an_earlier_study(won, change):
    first = won.value("SELECT id FROM studies")
    CHANGES[change](won)
    done = won.configure(proposer=proposing(f"propose('weaker', {HALF!r})")).run("search", "--candidates", 1)
    assert won.value("SELECT count(*) FROM studies") == 2 and has_line_with(done.stderr, "better", "promoted")
    assert promoted_name(won) == "better" and len(looks(won)) == 1
    assert has_line_with(won.run("export", "promoted", "out").stdout, first, "c001", "look 1")
    evidence = json.loads((won.root / "out/metaharness-bundle/evidence.json").read_text())
    assert (evidence["promoted"], evidence["proof"]["study"]) == (True, first)
    won.run("report", "--output", "report.html")
    assert "earlier study" in (won.root / "report.html").read_text()
    assert "earlier study" in heldout_report(won).verdict
    won.run("verify")


def test_a_few_new_rows_set_no_score_aside(won):
    won.write_rows("tickets.csv", tickets(84))
    assert has_line_with(won.run("search", "--candidates", 0).stderr, 4, "metaharness retire")
    assert won.value("SELECT count(*) FROM studies") == 1 and promoted_name(won) == "better"


@pytest.mark.slow
def test_a_challenger_meets_the_carried_incumbent_and_a_rollback_returns_to_it(project):
    project.submit("half", HALF)
    project.run("heldout")
    project.configure(sandbox={"timeout": 90}).submit("perfect", PERFECT)
    project.run("heldout")
    assert looks(project)[1] == (2, "c001", "c003", "promoted") and promoted_name(project) == "perfect"
    project.configure(sandbox={"timeout": None}).run("search", "--candidates", 0)  # back in the first study
    assert promoted_name(project) == "perfect"
    project.configure(sandbox={"timeout": 120}).run("search", "--candidates", 0)
    project.run("promote", "--rollback")
    project.run("report", "--output", "report.html")
    assert "metaharness reevaluate c001" in project.run("export", "promoted", "--patch", "half.patch").stdout
    project.run("search", "--candidates", 0)
    assert promoted_name(project) == "half" and len(looks(project)) == 2


@pytest.mark.slow
def test_on_another_model_the_seed_can_win_its_place_back(project, serve):
    server = serve(lambda asked: asked.prompt.split()[-1] if asked.body["model"] == "scripted" else "?")
    project.configure(model=server.settings()).submit("asking", ECHO)
    project.run("heldout")
    project.configure(model={"name": "other"}).run("heldout")
    assert looks(project)[1] == (2, "c001", "c002", "promoted") and promoted_name(project) == "seed"
    project.configure(model={"name": "scripted"}).run("heldout")
    assert promoted_name(project) == "asking"
    project.run("verify")


@pytest.mark.slow
def test_an_incumbent_that_cannot_run_gives_way_and_comes_back(project, serve):
    project.configure(model=serve(lambda asked: asked.prompt.split()[-1]).settings()).submit("asking", ECHO)
    project.run("heldout")
    said = project.configure(sandbox={"calls": 0}).run("heldout").stderr
    assert has_line_with(said, "asking", "cannot run", "incumbent")
    assert project.value("SELECT status FROM candidates WHERE name = 'asking'") == "invalid"
    assert promoted_name(project) is None and "c001" in project.run("export", "promoted", "out", status=2).stderr
    project.submit("mostly", MOSTLY)
    project.run("heldout")
    assert promoted_name(project) == "mostly"
    project.configure(sandbox={"calls": 5}).run("heldout")
    assert promoted_name(project) == "asking" and looks(project)[2][1:] == ("c003", "c001", "promoted")


@pytest.mark.slow
def test_no_look_is_taken_while_the_incumbent_has_no_score(won):
    won.configure(sandbox={"timeout": 90})
    said = won.run("search", "--episodes", 120 + 20 + 5).stderr
    assert has_line_with(said, "held-out", "incumbent", "better") and len(looks(won)) == 1


@pytest.mark.slow
def test_a_winner_that_waits_still_waits_in_the_next_study(project):
    project.configure(promotion={"promote": "ask"}).submit("mostly", MOSTLY)
    project.run("heldout")
    project.configure(sandbox={"timeout": 90}).submit("half", HALF)
    assert has_line_with(project.run("heldout").stdout, "c001", "metaharness promote")
    assert heldout_report(project).waiting == "c001"
    project.write("harness/harness.py", PERFECT)
    project.run("search", "--candidates", 0, "--no-heldout")
    assert has_line_with(project.run("promote", status=2).stderr, "mostly", "behind", "seed")
    project.write("harness/harness.py", HALF + "# a new seed")
    project.run("search", "--candidates", 0, "--no-heldout")
    project.run("promote")
    assert promoted_name(project) == "mostly" and len(looks(project)) == 1


@pytest.mark.slow
def test_no_look_is_taken_for_a_tie(won):
    won.submit("same", BETTER + "# and a comment")
    assert has_line_with(won.run("heldout").stderr, "held-out", "better") and len(looks(won)) == 1


@pytest.mark.slow
def test_the_winners_changes_are_applied_to_the_users_new_seed(won):
    committed = SEED.replace("split()[-1]", "lower().split()[-1]")
    won.write("harness/harness.py", committed)
    won.write("harness/NOTES.md", "New.\n")
    assert has_line_with(won.run("search", "--candidates", 0).stderr, "better-on-c002", "c003", "incumbent")
    assert promoted_name(won) == "better-on-c002" and len(looks(won)) == 1
    assert has_line_with(won.run("export", "promoted", "out").stdout, "look 1", "c001", "c003")
    assert (won.root / "out/harness.py").read_text() == committed.replace("= 1", "= 4")
    assert (won.root / "out/NOTES.md").exists()

    won.run("export", "promoted", "--patch", "winner.patch")
    subprocess.run(["git", "apply", "winner.patch"], cwd=won.root, check=True)
    won.run("search", "--candidates", 0)  # the user has adopted it
    won.write("harness/harness.py", committed.replace("= 1", "= 4  # all of them"))
    assert "stranded" not in won.run("search", "--candidates", 0).stderr
    assert promoted_name(won) == "seed" and "# all of them" in won.git("show", "promoted:harness.py")
    won.run("verify")


@pytest.mark.slow
def test_a_renamed_file_takes_the_winners_changes_with_it(project):
    project.write("harness/harness.py", "from rules import Harness\n")
    project.write("harness/rules.py", SEED)
    project.write("by-hand/better/rules.py", BETTER)
    project.submit("better", "from rules import Harness\n")
    project.run("heldout")
    (project.root / "harness/rules.py").rename(project.root / "harness/colours.py")
    project.write("harness/harness.py", "from colours import Harness\n")
    project.run("search", "--candidates", 0)
    assert project.git("show", "promoted:colours.py") == BETTER.strip()


@pytest.mark.slow
def test_a_conflict_strands_the_winner_and_is_named(won):
    won.write("harness/harness.py", SEED.replace("= 1", "= 2"))
    done = won.run("search", "--candidates", 0)
    assert has_line_with(done.stderr, "stranded", "harness.py", "--parent c001 --parent seed")
    assert "stranded" in done.stdout and promoted_name(won) == "better"
    won.submit("unrelated", BETTER + "# by hand", "--parent", "better")
    won.run("promote", "unrelated", status=2)
    won.submit("merged", BETTER + "# merged", "--parent", "better", "--parent", "seed")
    won.run("promote", "merged")
    assert "stranded" not in won.run("heldout").stdout and promoted_name(won) == "merged" and len(looks(won)) == 1
    won.run("verify")


@pytest.mark.slow
def test_a_commit_that_undoes_the_gain_does_not_replace_the_winner(won):
    won.write("harness/harness.py", SEED.replace("split()[-1]", "split()[0]"))
    done = won.run("search", "--candidates", 0)
    assert re.search(r"c003.*0\.250.*1\.000.*metaharness promote c003", done.stderr)
    assert has_caveat_with(won, "c001", "c003", "seed") and promoted_name(won) == "better"
    won.run("promote", "c003")
    assert promoted_name(won) == "better-on-c002"


@pytest.mark.slow
def test_the_user_can_return_to_the_winner_as_it_was_proven(won):
    won.write("harness/NOTES.md", "New.\n")
    won.run("heldout")
    won.run("promote", "better")
    won.run("heldout")
    assert promoted_name(won) == "better"


@pytest.mark.slow
def test_a_passing_fault_does_not_lose_the_winner(project, serve):
    server = serve(lambda asked: asked.prompt.split()[-1])
    project.configure(model=server.settings()).submit("asking", ECHO)
    project.run("heldout")
    working, server.script = server.script, lambda asked: Fail(400, "prompt is too long")
    assert has_line_with(project.configure(model={"name": "other"}).run("heldout").stdout, "c001", "cannot run")
    assert promoted_name(project) is None
    server.script = working
    assert "heldout seed" in project.run("heldout").stdout and promoted_name(project) == "asking"
    assert "heldout seed" in project.run("controls", status=2).stderr
    project.run("heldout", "seed")
    project.run("controls")


def test_a_finalist_meets_heldout_on_the_latest_seed(project):
    project.write("harness/harness.py", SEED)
    project.configure(harness={"editable": ["harness.py"]}).submit("better", BETTER)
    project.write("harness/NOTES.md", "New.\n")
    project.run("heldout")
    assert looks(project) == [(1, "c002", "c003", "promoted")] and project.git("show", "promoted:NOTES.md") == "New."
