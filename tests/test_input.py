"""`init`, and bad input: exit 2, one message with the place and the fix, nothing half-written."""

import json

import pytest
from support.project import Project, tickets

from metaharness import amounts
from metaharness.config_file import load_config
from metaharness.errors import UserError

TASK = '[task]\nkind = "qa"\ndata = "d.csv"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TASK + "[budget]\ncandidats = 3", ":5: unknown key `budget.candidats`\nDid you mean `candidates`?"),
        (TASK + "[budgets]", ":4: unknown key `budgets`\nDid you mean `budget`?"),
        (TASK + '[model]\nprovider = "opnai"\nname = "m"', ":5: `model.provider` = 'opnai' is not supported\nDid you"),
        (TASK + '[model]\nprovider = "openai"', ":4: `model.name` is missing"),
        (TASK + '[model]\nprovider = "openai"\nname = "m"\nprice = { input = 1, outpt = 2 }', ":7: unknown key"),
        (TASK + '[proposer]\nkind = "agent"', "needs a [proposer.model]"),
        (TASK + '[proposer]\nkind = "command"\ncommand = "ls"', ":6: `proposer.command`: should be a valid list"),
        (TASK + '[sandbox]\ntimeout = "soon"', ":5: `sandbox.timeout`: 'soon' is not an amount such as"),
        (TASK + "[budget]\nusd = nan", "is not an amount"),
        (TASK + "[budget]\nusd = -1", "is not an amount"),
        (TASK + "[search]\nconcurrency = 0", ":5: `search.concurrency`: should be greater"),
        (TASK + '[search]\nobjectives = ["f1"]', 'write "max:f1"'),
        (TASK + "sizes = { search = 1.5 }", ":4: `task.sizes.search`"),
        (TASK + '[model]\nprovider = "openai"\nname = "m"\nbase_url = "http://127.0.0.1:PORT"', "not an address"),
        (TASK + "[budget]\ntimeout = 5", "It belongs under [model] or [proposer] or [sandbox]"),
        (TASK + '[harness]\ncommand = ["a"]\nplacement = "world"', ":6: only a harbor task has a container"),
        (TASK + "[task]", "Give each section and each setting once"),
        (TASK + "input = text", "(at line 4"),
        ('[task]\nkind = "qa"', "no episodes are named"),
        ("", "Add a [task] section"),
    ],
)
def test_project_file_errors(tmp_path, text, message):
    (tmp_path / "metaharness.toml").write_text(text)
    with pytest.raises(UserError) as raised:
        load_config(tmp_path / "metaharness.toml")
    assert message in str(raised.value)


def test_amounts():
    assert [amounts.seconds(text) for text in (90, "90s", "1h30m", "1.5 min", "1h 30m")] == [90, 90, 5400, 90, 5400]
    assert [amounts.dollars(text) for text in (20, "$20", "$1,200.50")] == [20, 20, 1200.5]
    assert [amounts.count(text) for text in ("500k", "1.1M", "2_000")] == [500_000, 1_100_000, 2000]
    for parse, text in (
        (amounts.dollars, "1,50"),
        (amounts.count, 2.5),
        (amounts.seconds, "1h30"),
        (amounts.size, True),
    ):
        with pytest.raises(ValueError, match="is not a"):
            parse(text)


@pytest.mark.parametrize(
    ("files", "sections", "arguments", "message"),
    [
        ({}, {}, ["search", "--time", "soon"], "--time: 'soon' is not an amount"),
        ({}, {}, ["search"], "has no knobs"),
        ({}, {"task": {"target": "lable"}}, ["search"], "Did you mean `label`"),
        ({}, {"task": {"sizes": {"search": 70, "heldout": 70}}}, ["workspace", "desk"], "there are 80"),
        ({}, {"harness": {"path": "nowhere"}}, ["search"], "nowhere: no such folder"),
        ({}, {"model": {"provider": "anthropic", "name": "m"}}, ["workspace", "desk"], "ANTHROPIC_API_KEY"),
        ({"empty/readme": ""}, {}, ["submit", "empty", "--name", "x"], "has no harness.py"),
        ({}, {}, ["submit", "harness", "--name", "x", "--parent", "c009"], "archive is empty"),
        ({}, {}, ["heldout"], "Run `metaharness search` first"),
        ({}, {}, ["sql", "SELEC 1"], "syntax error"),
        ({}, {}, ["sql", "DELETE FROM stored.spend"], "read-only"),
        ({}, {}, ["init", ".", "--example", "diagnosis"], "already exists"),
        ({}, {}, ["init", "new", "--example", "diagnose"], "Did you mean `diagnosis`"),
        ({}, {}, ["init", "new", "--data", "absent.csv"], "no such file"),
        ({"d.csv": "a,b,c\n1,2,3"}, {}, ["init", "new", "--data", "d.csv"], "--input and --target"),
        ({"d.csv": "so red,red\nred too,red"}, {}, ["init", "new", "--data", "d.csv"], "--input and --target"),
        ({}, {}, ["workspace", "harness/desk"], "inside the seed"),
        ({}, {"proposer": {"kind": "command", "command": ["true"]}}, ["search", "--episodes", 9], "allow 120"),
        ({"d.csv": "a,b\n1,2"}, {}, ["init", "new", "--data", "d.csv"], "fewer than 2"),
        ({"task.py": "x = 1\n1 / 0"}, None, ["search"], "task.py:2: ZeroDivisionError"),
        ({"task.py": "def episodes(): pass"}, None, ["search"], "def grade(episode, answer)"),
        ({".metaharness/format.json": '{"version": 99}'}, {}, ["list"], "Upgrade metaharness"),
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
    assert message in done.stderr and done.stderr.count("error: ") == 1 and done.stdout == ""
    assert sorted(project.root.rglob("*")) == before


def test_init_finds_the_columns_and_the_kind(tmp_path, serve):
    outside = Project(tmp_path)
    outside.write_rows("tickets.csv", [{"Team": row["label"], "Body": row["text"]} for row in tickets()])
    sums = [{"id": n, "question": f"{n} + {n}?", "answer": 2 * n} for n in range(30)]
    outside.write("sums.jsonl", "\n".join(map(json.dumps, sums)))
    assert "no metaharness.toml" in outside.run("list", status=2).stderr
    assert "classification task from 'Body' to 'Team'" in outside.run("init", "a", "--data", "tickets.csv").stdout
    assert "qa task from 'question' to 'answer'" in outside.run("init", "b", "--data", "sums.jsonl").stdout

    made = Project(tmp_path / "b")
    model = serve(lambda asked: f"Answer: {2 * int(asked.prompt.split()[1])}\nBecause...")
    task = load_config(made.root / "metaharness.toml").task.model_dump(exclude_defaults=True)
    made.configure(task=task, model=model.settings(), sandbox={"kind": "process"}).run("search", "--candidates", 0)
    assert made.json("show", "seed")["score"] == 1
