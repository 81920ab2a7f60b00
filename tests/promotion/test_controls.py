"""`controls`, the `evidence` setting, and `compare`."""

import json
import shutil

import pytest
from support.outcomes import has_line_with
from support.project import ECHO, Project, harness, proposing, tickets
from support.server import Dice, Say

PRICE = {"input": 10, "output": 50}


@pytest.mark.slow
def test_controls(project, serve):
    dice = Dice()

    def noisy(asked):
        """Greedy, it is right only if it is asked with care. Sampled, it is right four times in five."""
        right = "care" in asked.prompt or (asked.body["temperature"] and dice.roll(asked).random() < 0.8)
        return asked.prompt.split()[-1] if right else "red"

    model, deaf = serve(noisy), serve(lambda asked: "red")
    asking = "return self.ctx.model({!r} + episode.input, temperature=0, max_tokens=8).text"
    project.write("harness/harness.py", harness(asking.format("")))
    project.write_rows("other.csv", [row | {"text": f"other {row['text']}"} for row in tickets()])
    project.configure(model=model.settings(), controls={"models": [], "datasets": ["other.csv"]})
    with (project.root / "metaharness.toml").open("a") as file:
        file.write(
            "[[controls.models]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in deaf.settings(name="deaf").items())
        )
    project.write("metaharness.toml", (project.root / "metaharness.toml").read_text().replace("models = []\n", ""))
    project.submit("careful", harness(asking.format("Take care. " * 16)))
    assert "metaharness heldout c001" in project.run("controls", "careful", status=2).stderr
    project.run("heldout")
    project.run("controls")

    voting, on_model, on_data = project.rows(
        "SELECT setting, score, seed_score, low > 0, tokens <= seed_tokens FROM controls"
    )
    assert voting[:2] == ("seed, vote of 5", 1) and voting[2] > 0.85 and voting[3:] == (False, True)
    assert on_model[:4] == ("deaf", 0.25, 0.25, False) and on_data[:4] == ("other.csv", 1, 0.25, True)
    assert (len(model.asked), len(deaf.asked)) == (2 * (20 + 40) + 5 * 40 + 2 * 40, 2 * 40)
    assert project.value("SELECT sum(calls) FROM spend") == len(model.asked) + len(deaf.asked)
    project.run("controls")
    assert len(deaf.asked) == 2 * 40 and project.value("SELECT count(*) FROM controls") == 3
    for name in ("report.md", "report.html"):
        project.run("report", "-o", name)
        assert has_line_with((project.root / name).read_text(), "seed", "deaf")
    assert project.value("SELECT count(*) FROM all_episodes", "--unseal") == 2 * (20 + 40)
    project.run("verify")


@pytest.mark.slow
@pytest.mark.parametrize("evidence", ["traces", "summaries", "scores"])
def test_evidence_is_enforced_on_files_sql_and_smoke_runs(project, serve, bubblewrap, evidence):
    smuggler = harness("raise ValueError(episode.input)")
    project.write_rows("tickets.csv", [row | {"text": f"MARKED {row['text']}"} for row in tickets(60)])
    project.write("harness/harness.py", harness("print(episode.input)", "return episode.input"))
    project.write("old.jsonl", json.dumps({"role": "user", "content": "MARKED long ago"}))
    calls = [
        ("run", {"command": "cat BRIEF.md; grep -r MARKED archive/candidates"}),
        ("run", {"command": "cat archive/episodes.jsonl archive/ledger.md"}),
        ("run", {"command": "grep -r MARKED archive/imported"}),
        *(
            ("sql", {"query": f"FROM {view}"})
            for view in ("events", "imported_events", "stored.episodes", "candidates")
        ),
        ("write", {"path": "proposals/p/harness.py", "content": smuggler + "#"}),
        ("smoke", {"name": "p"}),
        ("run", {"command": "cat smoke/*/*"}),
        (
            "run",
            {"command": "cat archive/candidates/c000/summary.md; grep '\"score\"' archive/candidates/c000/scores.json"},
        ),
    ]
    proposer_model = serve(
        lambda asked: "It echoes." if "tools" not in asked.body else "Done." if asked.step else Say("", calls)
    )
    proposer = {"kind": "agent", "evidence": evidence, "model": proposer_model.settings()}
    project.configure(proposer=proposer, sandbox=bubblewrap).submit("smuggler", smuggler, status=1)
    project.run("import", "old.jsonl")
    project.run("search", "--candidates", 1, "--no-heldout")

    *hunts, last = proposer_model.asked[-1].results
    assert ["MARKED" in result for result in hunts] == [
        evidence == "traces" and name != "write" for name, _ in calls[:-1]
    ]
    assert '"score": 0.0' in last
    assert ("It echoes." in last and "no label" in last) == (evidence == "summaries")
    assert project.value("SELECT evidence FROM iterations") == evidence
    project.run("workspace", "desk")
    assert bool(list(project.root.glob("desk/archive/candidates/*/traces"))) == (evidence == "traces")


@pytest.mark.slow
def test_compare(project, serve, tmp_path):
    project.write("harness/harness.py", ECHO)
    project.configure(model=serve(lambda asked: "red").settings(price=PRICE), search={"cache": False})
    other = Project(shutil.copytree(project.root, tmp_path / "other"))
    other.sections = dict(project.sections)
    for each, evidence, step in ((project, "traces", 1), (other, "scores", 3)):
        better = harness("self.ctx.model(episode.input)", "return episode.input.split()[-1]")
        script = f"propose('try', ({better!r} if len(seen) >= {step} else {ECHO!r}) + '#' * len(seen))"
        each.configure(proposer=proposing(script) | {"evidence": evidence}).run("search", "--candidates", 3)
    found = json.loads(project.run("compare", "project", "other", "--format", "json", cwd=tmp_path).stdout)
    assert [(s["evidence"], s["heldout_score"]) for s in found["searches"]] == [("traces", 1), ("scores", 1)]
    assert [row["best"] for row in found["by_evaluations"]] == [[0.25, 0.25], [1, 0.25], [1, 0.25], [1, 1]]
    paid = project.value("SELECT sum(usd) FROM spend WHERE role = 'search'")
    assert found["searches"][0]["curve"][-1]["usd"] == pytest.approx(paid) and found["by_usd"][-2]["best"] == [1, 0.25]
    other.configure(sandbox={"timeout": 9}).run("search", "--candidates", 0)
    assert any("limits" in note for note in project.json("compare", ".", other.root)["notes"])
    assert has_line_with(project.run("compare", ".", other.root).stdout, "Note", "limits")
    assert "harness: " in project.run("compare", ".", "harness", status=2).stderr
