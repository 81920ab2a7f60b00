"""CSV and JSON are read as people save them, and every format gives the same episodes."""

import csv
import io
import json

import duckdb
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.tables import CLEAN, EPISODES, OBJECTS, load, read, refusal, workbook

from metaharness.core.config import TaskConfig
from metaharness.core.errors import UserError
from metaharness.tasks import load_task
from metaharness.tasks.splits import split_episodes
from metaharness.tasks.tables import read_table

pytestmark = pytest.mark.unit


def separated(delimiter, rows=EPISODES):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([("text", "label"), *rows])
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *(("d.csv", CLEAN.encode(encoding)) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(("d.csv", CLEAN.encode(encoding)) for encoding in ("utf-16-le", "utf-16-be", "utf-32")),
        ("d.csv", CLEAN.replace("say", "\ufefftext,label\nsay")),
        *(("d.csv", CLEAN.replace("\n", ending)) for ending in ("\r\n", "\r")),
        *(("d.csv", separated(delimiter)) for delimiter in ";\t|"),
        ("d.csv", "Tickets export, March 2024\n" + CLEAN),
        ("d.csv", "sep=;\n" + separated(";")),
        ("d.csv", "Tickets,\n\n" + CLEAN + ",\n\n"),
        ("d.csv", CLEAN.replace("text,label", " Text , LABEL")),
        ("d.jsonl", "\n\n".join(map(json.dumps, OBJECTS))),
        ("d.json", json.dumps(OBJECTS, indent=2)),
        ("d.txt", json.dumps([*OBJECTS, {}, {"text": None, "label": ""}])),
        ("d.json", json.dumps([OBJECTS[0], {"Text": "two\nlines", "label ": "007"}, OBJECTS[2]])),
        ("d.json", json.dumps({"version": 1, "authors": [{"name": "A"}], "data": OBJECTS})),
        ("d.json", json.dumps({"data": OBJECTS})),
        ("d.json", json.dumps(pd.DataFrame(OBJECTS).to_dict("list"))),
        *(("d.json", pd.DataFrame(OBJECTS).to_json(orient=way)) for way in ("columns", "index", "split", "table")),
        ("d.json", pd.DataFrame(OBJECTS, index=list("abc")).to_json()),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_ways_that_people_save_a_table(tmp_path, name, data):
    assert read(tmp_path, name, data) == EPISODES


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("d.csv", "", "no rows"),
        ("d.csv", "txt,label\na,b", "`txt`"),
        ("d.csv", "text,label\na,b\nc,d\ne,f,g", "d.csv:4: has 3 values"),
        ("d.csv", 'text,label\na,b\n"c,d\ne,f', "d.csv:3: has a stray quote"),
        ("d.csv", "text,label\na,b\nc,", "d.csv:3: 'label' is empty"),
        ("d.csv", "text,label,label\na,b,c", "two columns named 'label'"),
        ("d.csv", "text,label\né,b\n".encode("utf-8-sig") + b"\xff,c", "d.csv is not valid UTF-8"),
        ("d.xlsx", b"PK\x03\x04", "damaged"),
        ("d.xls", b"\xd0\xcf\x11\xe0", "password"),
        ("d.csv", f"```csv\n{CLEAN}```\n", "Markdown"),
        ("d.jsonl", '{"text": "a", "label": "b",}', "comma"),
        ("d.jsonl", '// rows\n{"text": "a", "label": "b"}', "comment"),
        ("d.jsonl", str(OBJECTS[0]), "json.dumps"),
        ("d.csv", b"\x1f\x8b\x08", "gzip"),
        ("d.parquet", b"PAR1 cut off here", "valid Parquet"),
        ("d.parquet", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("d.csv", "Text,TEXT,label\na,b,c", "'Text' and 'TEXT'"),
        ("d.json", json.dumps({"train": OBJECTS, "test": OBJECTS}), "'train' and 'test'"),
        ("d.json", json.dumps({"text": ["a", "b"], "label": ["c"]}), "'text' has 2, 'label' has 1"),
        ("d.json", json.dumps({"data": [*OBJECTS, 4]}), "d.json, row 4: is not a JSON object"),
        ("d.json", json.dumps([*OBJECTS, {"text": "a"}]), "d.json, row 4: 'label' is missing"),
        ("d.json", json.dumps({"data": OBJECTS}, indent=1).replace('"007"', "007"), "d.json:9: is not valid JSON"),
        ("d.json", json.dumps({"columns": ["text", "label"], "data": [["a"]]}), "row 1 of 'data'"),
        ("d.jsonl", '{"text": "a", "label": "b"}\n{"text": ', "d.jsonl:2: is not valid JSON"),
        ("d.jsonl", '{"text": "a", "label": NaN}', "not finite"),
        ("d.jsonl", '{"text": "a", "label": ["b", "c"]}', "single label"),
        ("d.jsonl", '{"text": ' + "[" * 100_000, "d.jsonl:1: is not valid JSON: a value is nested more than 64"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_read_is_named_with_its_line(tmp_path, name, data, message):
    assert message in refusal(tmp_path, name, data).replace(str(tmp_path), "")


cell = st.text('ab,;|\t"\né ', min_size=1).map(str.strip).filter(bool)


tricky = st.sampled_from(["NA", "None", "null", "007", "1.0", "1e3", "TRUE", "2024-01-02", "$20", "-"])
tables = st.lists(st.tuples(cell, cell | tricky), min_size=1, max_size=8)


@settings(max_examples=40)
@given(
    tables,
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    st.sampled_from(["", "Tickets\r\n", "Tickets, March; all\r\n\r\n"]),
    st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
)
def test_what_is_written_is_read(tmp_path_factory, rows, delimiter, encoding, title, ending):
    text = (title + separated(delimiter, rows)).replace("\r\n", ending)
    assert read(tmp_path_factory.getbasetemp(), "d.csv", text.encode(encoding)) == rows


@settings(max_examples=6)
@given(tables)
def test_every_format_gives_the_same_episodes(tmp_path_factory, rows):
    folder, frame = tmp_path_factory.getbasetemp(), pd.DataFrame(rows, columns=["text", "label"], dtype=object)
    assert read(folder, "d.json", frame.to_json()) == rows
    assert read(folder, "d.xlsx", workbook(rows)) == rows
    with duckdb.connect() as database:
        database.from_df(frame).write_parquet(str(folder / "d.parquet"))
    assert read(folder, "d.parquet") == rows


@given(st.sampled_from(["d.csv", "d.json"]), st.lists(st.sampled_from([*',;\t\n"{}[]:\0é1', '"text"', '"label"'])))
def test_any_text_is_read_or_refused(tmp_path_factory, name, pieces):
    (path := tmp_path_factory.getbasetemp() / name).write_text("".join(pieces), encoding="utf-8")
    try:
        assert read_table(path, ["text", "label"]).rows
    except UserError as error:
        assert str(error).startswith(str(path))


def test_quotes_in_tsv(tmp_path, capsys):
    assert read(tmp_path, "d.tsv", 'text\tlabel\n"Great" film\tred\n') == [('"Great" film', "red")]
    read(tmp_path, "d.tsv", 'text\tlabel\n"open\tred\nlost\tred\nsize 15"\tred\n')
    assert "d.tsv:2: " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "data", "notice"),
    [
        ("d.csv", "text,label\na,Red\nb,red ", "'Red' = 'red'"),
        ("d.csv", "text,label\na,b\nText,Label", "line 3"),
        ("d.csv", "text,label,\na,b,\nc,d,e", "d.csv:3: "),
        ("d.jsonl", '{"text": "a", "label": "b"}\n{"text": "\\ud83d", "label": "b"}', "d.jsonl:2: "),
        ("d.csv", "text,label\ncafé,b\nc,d".encode("cp1252"), "Windows-1252"),
        ("d.csv", "text,label\né,b\n".encode() + b"\xff,c", "Windows-1252"),
    ],
)
def test_what_is_doubtful_is_read_with_a_notice(tmp_path, capsys, name, data, notice):
    assert len(read(tmp_path, name, data)) == 2
    assert notice in capsys.readouterr().out


def test_what_the_first_release_read_keeps_its_ids(tmp_path):
    rows = [
        {"text": f" row {n}\r\n", "label": ["Red", "red", 1.0, True][n % 4], "Note": 1, "note": 2} for n in range(8)
    ]
    rows.append({"text": "last", "label": "007", "NOTE": None})

    def ids(**keys):
        task = load(tmp_path, "d.jsonl", "\n".join(map(json.dumps, rows)), **keys)
        splits = split_episodes(task, TaskConfig.parse(kind="qa", data="d"), [])
        return "".join(item.id[:2] for item in splits.items["heldout"])

    assert (ids(), ids(kind="qa"), ids(kind="command", command="true")) == ("2842d9f8", "288ff6f8", "3a7b81b5")


def test_a_lone_object_can_be_one_train_episode(tmp_path):
    (tmp_path / "d.csv").write_text(CLEAN)
    files = {"data": None, "train": "t.json", "search": "d.csv", "heldout": "d.csv"}
    (tmp_path / "t.json").write_text('{"text": [3, 1], "label": [1, 3]}')
    assert read(tmp_path, "t.json", kind="qa") == [(3, 1), (1, 3)]
    task = load_task(TaskConfig.parse(kind="qa", input="text", target="label", **files), tmp_path, print)
    assert (task.episodes[0].input, task.episodes[0].target) == ([3, 1], [1, 3])


def test_a_nul_byte_is_refused_with_its_line(tmp_path):
    message = refusal(tmp_path, "d.csv", "text,label\na,red\nb,red\0\n")
    assert "d.csv:3" in message and "NUL" in message
