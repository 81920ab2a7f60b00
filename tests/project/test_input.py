"""`init`, and bad input to a command: exit 2, one message with the place and the fix, and nothing half-written."""

import json

import pandas as pd
import pytest
from support.project import Project, tickets

import metaharness
from metaharness.core.config.file import load_config
from metaharness.core.errors import UserError


def test_init_records_the_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "d.xlsx") as writer:
        for name, size in (("March", 20), ('The "rest"', 40)):
            pd.DataFrame(tickets()[:size]).to_excel(writer, sheet_name=name)
    with pytest.raises(UserError, match="--sheet"):
        metaharness.Project.init(tmp_path / "new", data=tmp_path / "d.xlsx", progress=False)
    made = metaharness.Project.init(tmp_path / "new", data=tmp_path / "d.xlsx", sheet='the "rest"', progress=False)
    assert sum(made.sizes.values()) == 40 and load_config(tmp_path / "new/metaharness.toml").task.sheet == 'The "rest"'


@pytest.mark.parametrize(
    ("files", "sections", "arguments", "message"),
    [
        ({}, {}, ["search", "--time", "soon"], "--time: 'soon'"),
        ({}, {}, ["search"], "knobs"),
        ({}, {"task": {"target": "lable"}}, ["search"], "`label`"),
        ({}, {"task": {"sizes": {"search": 70, "heldout": 70}}}, ["workspace", "desk"], "80"),
        ({}, {"harness": {"path": "nowhere"}}, ["search"], "nowhere: no such folder"),
        ({}, {"model": {"provider": "anthropic", "name": "m"}}, ["workspace", "desk"], "ANTHROPIC_API_KEY"),
        ({"empty/readme": ""}, {}, ["submit", "empty", "--name", "x"], "harness.py"),
        ({}, {}, ["submit", "harness", "--name", "x", "--parent", "c009"], "empty"),
        ({}, {}, ["heldout"], "metaharness search"),
        ({}, {}, ["sql", "SELEC 1"], "syntax error"),
        ({}, {}, ["sql", "DELETE FROM stored.spend"], "read-only"),
        ({}, {}, ["init", ".", "--example", "diagnosis"], "already exists"),
        ({}, {}, ["init", "new", "--example", "diagnose"], "`diagnosis`"),
        ({}, {}, ["init", "new", "--data", "absent.csv"], "absent.csv: no such file"),
        ({"d.csv": "a,b,c\n1,2,3"}, {}, ["init", "new", "--data", "d.csv"], "--target"),
        ({"d.csv": "so red,red\nred too,red"}, {}, ["init", "new", "--data", "d.csv"], "--target"),
        ({}, {}, ["workspace", "harness/desk"], "seed"),
        ({}, {"proposer": {"kind": "command", "command": ["true"]}}, ["search", "--episodes", 9], "120"),
        ({"d.csv": "a,b\n1,2"}, {}, ["init", "new", "--data", "d.csv"], "fewer than 2"),
        ({"task.py": "x = 1\n1 / 0"}, None, ["search"], "task.py:2: ZeroDivisionError"),
        ({"task.py": "def episodes(): pass"}, None, ["search"], "def grade(episode, answer)"),
        ({".metaharness/format.json": '{"version": 99}'}, {}, ["list"], "99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_commands_refuse_bad_input_and_write_nothing(project, files, sections, arguments, message):
    for name, text in files.items():
        project.write(name, text)
    if sections is None:
        project.sections["task"], sections = {"kind": "python"}, {}
    project.configure(**sections)
    before = sorted(project.root.rglob("*"))
    done = project.run(*arguments, status=2)
    assert message in done.stderr.replace(str(project.root), "")
    assert done.stderr.count("error: ") == 1
    assert done.stdout == ""
    assert sorted(project.root.rglob("*")) == before


def test_init_finds_the_columns_and_the_kind(tmp_path, serve):
    outside = Project(tmp_path)
    outside.write_rows("tickets.csv", [{"Team": row["label"], "Body": row["text"]} for row in tickets()])
    sums = [{"id": n, "question": f"{n} + {n}?", "answer": 2 * n} for n in range(30)]
    outside.write("sums.jsonl", "\n".join(map(json.dumps, sums)))
    assert "metaharness.toml" in outside.run("list", status=2).stderr
    for folder, data, expected in (
        ("a", "tickets.csv", ("classification", "Body", "Team")),
        ("b", "sums.jsonl", ("qa", "question", "answer")),
    ):
        printed = outside.run("init", folder, "--data", data).stdout
        task = load_config(tmp_path / folder / "metaharness.toml").task
        assert (task.kind, task.input, task.target) == expected
        assert all(word in printed for word in expected)

    made = Project(tmp_path / "b")
    model = serve(lambda asked: f"Answer: {2 * int(asked.prompt.split()[1])}\nBecause...")
    task = load_config(made.root / "metaharness.toml").task.model_dump(exclude_defaults=True)
    made.configure(task=task, model=model.settings(), sandbox={"kind": "process"}).run("search", "--candidates", 0)
    assert made.json("show", "seed")["score"] == 1


def test_a_path_may_start_with_a_tilde_that_names_no_user(project):
    project.run("search", "--candidates", 0)
    project.run("report", "--output", "~draft.md")
    assert "c000" in (project.root / "~draft.md").read_text()


def test_a_file_beside_the_task_does_not_replace_a_loaded_library(project):
    project.write("grading/task.py", "def grade(episode, answer):\n    return answer == episode.target\n")
    project.write("grading/pydantic.py", "raise SystemExit('the wrong pydantic')")
    project.configure(task={"kind": "python", "path": "grading/task.py"}).run("search", "--candidates", 0, fresh=True)
    assert project.json("show", "seed")["score"] == 0.25


def test_a_missing_default_column_names_its_setting(project):
    assert "`input` under [task]" in project.configure(task={"input": None}).run("doctor", status=2).stderr
