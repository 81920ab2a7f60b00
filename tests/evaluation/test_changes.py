"""When the data, the grader, the model or the image changes."""

import re

import pytest
from support.outcomes import has_line_with, promoted_name
from support.project import ECHO, PERFECT, harness, tickets


@pytest.mark.slow
def test_a_change_is_named_and_candidates_are_scored_again_on_request(project, serve):
    server = serve(lambda asked: asked.prompt.split()[-1] if asked.body["model"] == "scripted" else "blue")
    project.configure(model=server.settings()).submit("asking", ECHO)
    project.submit("poor", harness("return 'blue'"), "--parent", "asking")
    project.submit("expensive", harness("return self.ctx.model('a long prompt, ' * 9 + 'green').text"))
    project.run("heldout")
    first_study = project.value("SELECT id FROM studies")
    said = project.configure(model={"name": "other"}).run("search", "--candidates", 0).stderr
    assert re.search(r"model.*scripted.*\bother\b", said)
    assert has_line_with(said, "asking", "promoted") and promoted_name(project) == "asking"
    assert [row["name"] for row in project.json("list")] == ["asking", "seed"]

    project.run("reevaluate")
    assert [(row["name"], row["score"]) for row in project.json("list")] == [
        ("asking", 0.25),
        ("poor", 0.25),
        ("seed", 0.25),
    ]
    assert project.rows("SELECT avg(score) FROM all_episodes WHERE candidate = 'c001' GROUP BY study ORDER BY 1") == [
        (0.25,),
        (1,),
    ]
    assert project.rows("FROM promotions") == [] and project.json("show", "poor")["parents"] == ["c001"]
    assert "expensive" in project.run("reevaluate", "--all").stdout
    project.run("heldout", "asking")
    project.run("verify")
    assert first_study in project.configure(model={"name": "scripted"}).run("reevaluate").stderr
    assert project.json("show", "promoted")["score"] == 1


@pytest.mark.slow
def test_edited_and_reordered_rows(project):
    project.submit("better", PERFECT)
    seen = {row[0] for row in project.rows("SELECT data->>'input' FROM events WHERE kind = 'input'")}
    rows = [row | {"label": "red"} if row["text"] == max(t for t in seen if "blue" in t) else row for row in tickets()]
    project.write_rows("tickets.csv", rows[::-1])
    assert has_line_with(project.run("reevaluate").stderr, "search episodes", "1 new", "1 removed")
    assert [row["score"] for row in project.json("list")] == [0.3, 0.95]

    project.write_rows("tickets.csv", tickets(200)[::-1])
    project.configure(task={"split_seed": 7, "sizes": {"search": 20, "heldout": 100}})
    assert "train data" in project.run("reevaluate").stderr
    project.run("heldout")
    query = "SELECT DISTINCT data->>'input' FROM events WHERE kind = 'input' AND split = 'heldout'"
    held = {row[0] for row in project.rows(query, "--unseal")}
    assert len(held) == 100 and not held & seen
