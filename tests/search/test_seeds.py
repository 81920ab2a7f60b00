"""Several seeds in one project, and bundled baselines as seeds."""

import tomllib

import pytest
from support.outcomes import has_line_with, heldout_report
from support.project import ALWAYS_RED, PERFECT, Project, harness, proposing

HALF = harness("return 'red' if 'red' in episode.input else 'blue'")
KNOBBED = harness("return episode.input.split()[-1] if READ else 'none'", top="READ = False")


def seeded(project, **sources):
    for name, source in sources.items():
        project.write(f"seeds/{name}/harness.py", source)
    return project.configure(harness={"path": [f"seeds/{name}" for name in sources]})


def test_the_best_seed_is_the_incumbent_and_any_can_be_built_on(project):
    script = f"""
        about_seeds = next(line for line in open("BRIEF.md") if "2 seeds" in line)
        assert (about_seeds.count("c000"), about_seeds.count("c001")) == (1, 2), "the best one is named again"
        propose("better", {PERFECT!r}, 'parents = ["red"]')
    """
    seeded(project, red=ALWAYS_RED, half=HALF).configure(proposer=proposing(script))
    said = project.run("search", "--candidates", 1)
    assert has_line_with(said.stderr, 2, "seeds", "half", "`seed`")
    rows = [(row["name"], row["score"], row["parents"]) for row in project.json("list")]
    assert rows == [("red", 0.25, []), ("half", 0.5, []), ("better", 1, ["c000"])]
    assert project.rows("SELECT candidate, incumbent, verdict FROM promotions") == [("c002", "c001", "promoted")]
    verdict = heldout_report(project).verdict
    assert has_line_with(verdict, "better than", "seed", "half") and verdict in project.run("report").stdout
    assert "a/seeds/red/harness.py" in project.run("export", "promoted", "--patch", "-").stdout
    project.run("verify")


@pytest.mark.slow
def test_the_tuner_turns_the_knobs_of_a_seed_that_is_not_the_best(project):
    seeded(project, half=HALF, knobbed=KNOBBED).run("search")
    assert project.json("show", "promoted")["parents"] == ["c001"]
    assert project.json("show", "seed")["name"] == "half"


@pytest.mark.slow
def test_seeds_come_change_and_go_without_a_run_being_repeated(project):
    def after_search():
        project.run("search", "--candidates", 0, "--no-heldout")
        return project.json("show", "seed")["id"], [
            name for (name,) in project.rows("SELECT name FROM candidates ORDER BY id")
        ]

    assert after_search() == ("c000", ["seed"])
    project.write("other/harness.py", HALF)
    project.configure(harness={"path": ["harness", "other"]})
    assert after_search() == ("c001", ["harness", "other"])
    project.write("other/harness.py", harness("return 'none'"))
    assert after_search() == ("c000", ["harness", "other-c001", "other"])
    project.configure(harness={"path": "other"})
    assert after_search()[0] == "c002"
    assert project.value("SELECT count(*) FROM all_episodes") == 60


@pytest.mark.slow
def test_a_seed_inside_another_is_no_part_of_it(project):
    project.write("harness.py", HALF)
    project.configure(harness={"path": [".", "harness"]}).run("search", "--candidates", 0, "--no-heldout")
    assert list(project.json("show", "project")["files"]) == ["harness.py"]


@pytest.mark.slow
def test_a_bad_seed_is_named(project):
    seeded(project, red=ALWAYS_RED, broken="import absent\n" + HALF)
    assert "seeds/broken" in project.run("search", "--candidates", 0, status=2).stderr
    assert project.rows("SELECT name FROM candidates WHERE status = 'invalid'") == [("broken",)]
    for path, fact in (([], "folder"), (["a", "./a"], "twice"), (["harness", "gone"], "gone")):
        assert fact in project.configure(harness={"path": path}).run("search", status=2).stderr


def test_init_copies_baselines(project, tmp_path):
    start = ["init", tmp_path / "new", "--data", "tickets.csv"]
    assert "`few_shot`" in project.run(*start, "--baseline", "fewshot", status=2).stderr
    project.run(*start, "--baseline", "few_shot", "--baseline", "shell_loop")
    new = Project(tmp_path / "new")
    paths = tomllib.loads((new.root / "metaharness.toml").read_text())["harness"]["path"]
    assert paths == ["seeds/few_shot", "seeds/shell_loop"]
    assert all((new.root / path / "harness.py").is_file() for path in paths)
