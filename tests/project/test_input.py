"""`init`, and bad input: exit 2, one message with the place and the fix, nothing half-written."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import Project, tickets

from metaharness.core import amounts
from metaharness.core.config.file import load_config
from metaharness.core.errors import UserError
from metaharness.project import scaffold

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
        (TASK + "[budget]\nusd = $20", 'in quotes, as in "$20"'),
        (TASK + "# \u201ca comment\u201d\n[budget]\ntime = 1h30m\n", 'in quotes, as in "$20" or "1h30m"'),
        (TASK + "[budget]\nusd = 1,5", "with no comma"),
        (TASK + "input = \u201ctext\u201d", "curly quotes"),
        (TASK + 'input\xa0= "text"', "non-breaking space"),
        (TASK + "[search]\nracing = True", "in lower case"),
        (TASK + "[budget]\nusd = 0x" + "f" * 5000, "it is too large"),
        (TASK + "[budget]\nusd = " + "9" * 5000, "thousands of digits"),
        (TASK + "files = " + "[" * 5000, "nested more than 64 deep"),
        (TASK + "sizes = {" + "a." * 400_000 + "a = 1}", "nested more than 64 deep"),
        (TASK + "#" * 2**20, "larger than 1 MB"),
        ("\0".join(TASK), "as UTF-16 does"),
    ],
    ids=lambda value: value[-30:],
)
def test_project_file_errors(tmp_path, text, message):
    (tmp_path / "metaharness.toml").write_text(text)
    with pytest.raises(UserError) as raised:
        load_config(tmp_path / "metaharness.toml")
    assert message in str(raised.value)


@pytest.mark.parametrize("key", ["sk-1234", "sk-ant-api03-Ab1_cD2-eF3gH4iJ5kL6", "gsk_Ab1cD2eF3gH4iJ5kL6mN7oP8qR9"])
def test_no_error_repeats_a_key(tmp_path, key):
    model = '[model]\nprovider = "openai"\nname = "m"\n'
    settings = ['api_key = "KEY"', 'api_key_env = "KEY"', "api_key_env = KEY", "KEY = 1", 'timeout = "KEY"']
    others = ['[model]\nprovider = "KEY"', "[KEY]\n[KEY]", '[search]\nobjectives = ["KEY"]', '[budget]\nusd = ["KEY"]']
    for text in [model + setting for setting in settings] + others:
        (tmp_path / "metaharness.toml").write_text(TASK + text.replace("KEY", key))
        with pytest.raises(UserError) as raised:
            load_config(tmp_path / "metaharness.toml")
        assert key[3:] not in str(raised.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_project_file_from_windows(tmp_path, encoding):
    (tmp_path / "metaharness.toml").write_text(TASK + 'input = "café"', encoding, newline="\r\n")
    assert load_config(tmp_path / "metaharness.toml").task.input == "café"


@pytest.mark.parametrize(
    ("parse", "amount", "texts"),
    [
        (amounts.seconds, 5400, ["1.5h", "90 minutes", "1 hour 30 min", "1 Hour and 30 mins", "1h, 30m", "1:30:00"]),
        (amounts.dollars, 1000, ["$1,000", "1000 USD", "1000$", "US$1000", "USD 1 000", "1000 dollars", "$1k"]),
        (amounts.count, 2_000_000, ["2 million", "2e6", "2,000k"]),
        (amounts.size, 2**31, ["2GB", "2 GiB", "2Gi", "2048m"]),
    ],
)
def test_spellings_of_an_amount(parse, amount, texts):
    assert {text: parse(text) for text in texts} == dict.fromkeys(texts, amount)


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (amounts.dollars, "1,5", "decimals or thousands"),
        (amounts.dollars, "0,500", "decimals or thousands"),
        (amounts.seconds, "1,5h", "decimals or thousands"),
        (amounts.count, "100.000", "decimals or thousands"),
        (amounts.dollars, "€20", "US dollars"),
        (amounts.dollars, "20 EUR", "US dollars"),
        (amounts.dollars, "-$5", "negative"),
        (amounts.seconds, "1:30", "write the units"),
        (amounts.seconds, "1e308s 1e308s", "too large"),
        (amounts.count, "1e999", "too large"),
        (amounts.seconds, "1h " * 100_000 + "!", "the value is not an amount"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_amount_is_refused_with_its_cause(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@given(st.text("019.,_ e-$:hmk", max_size=12) | st.integers(-(10**400), 10**400) | st.floats())
def test_an_amount_is_finite_or_refused(value):
    for parse in (amounts.dollars, amounts.count, amounts.seconds, amounts.size):
        try:
            assert 0 <= parse(value) < float("inf")
        except ValueError as error:
            assert " is not a" in str(error)


def test_init_records_the_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "d.xlsx") as writer:
        for name, size in (("March", 20), ('The "rest"', 40)):
            pd.DataFrame(tickets()[:size]).to_excel(writer, sheet_name=name)
    with pytest.raises(UserError, match="--sheet"):
        scaffold.from_data(tmp_path / "new", tmp_path / "d.xlsx", None, None, None, print)
    made = scaffold.from_data(tmp_path / "new", tmp_path / "d.xlsx", None, None, 'the "rest"', print)
    assert sum(made.sizes.values()) == 40 and load_config(tmp_path / "new/metaharness.toml").task.sheet == 'The "rest"'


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
