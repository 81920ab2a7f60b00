import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaharness.config import TaskConfig
from metaharness.errors import UserError
from metaharness.tasks import load_task

CLEAN = 'text,label\n"café, please",NA\n"two\nlines",007\nsay 5" now,None\n'
EPISODES = [("café, please", "NA"), ("two\nlines", "007"), ('say 5" now', "None")]
OBJECTS = [{"text": text, "label": label} for text, label in EPISODES]


def read(folder, name, data):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    config = TaskConfig(kind="classification", data=name, input="text", target="label")
    return [(episode.input, episode.target) for episode in load_task(config, folder, print).episodes]


def separated(delimiter, rows=EPISODES):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([("text", "label"), *rows])
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *(("d.csv", CLEAN.encode(encoding)) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(("d.csv", CLEAN.replace("\n", ending)) for ending in ("\r\n", "\r")),
        *(("d.csv", separated(delimiter)) for delimiter in ";\t|"),
        ("d.csv", "Tickets export, March 2024\n" + CLEAN),
        ("d.csv", "sep=;\n" + separated(";")),
        ("d.csv", "Tickets,\n\n" + CLEAN + ",\n\n"),
        ("d.csv", CLEAN.replace("text,label", " Text , LABEL")),
        ("d.jsonl", "\n\n".join(map(json.dumps, OBJECTS))),
        ("d.json", json.dumps(OBJECTS, indent=2)),
    ],
)
def test_the_ways_that_people_save_a_table(tmp_path, name, data):
    assert read(tmp_path, name, data) == EPISODES


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("d.csv", "", "has no rows"),
        ("d.csv", "txt,label\na,b", "Did you mean `txt`"),
        ("d.csv", "text,label\na,b\nc,d\ne,f,g", "d.csv:4: has 3 values"),
        ("d.csv", 'text,label\na,b\n"c,d\ne,f', "d.csv:3: has a stray quote"),
        ("d.csv", "text,label\na,b\nc,", "d.csv:3: 'label' is empty"),
        ("d.csv", "text,label,label\na,b,c", "two columns named 'label'"),
        ("d.csv", "text,label\né,b\n".encode() + b"\xff,c", "d.csv:3: is not valid UTF-8"),
        ("d.xlsx", b"PK\x03\x04", "Save it as CSV"),
        ("d.jsonl", '{"text": "a", "label": "b"}\n{"text": ', "d.jsonl:2: is not valid JSON"),
        ("d.jsonl", '{"text": "a", "label": NaN}', "not finite"),
        ("d.jsonl", '{"text": "a", "label": ["b", "c"]}', "not a single label"),
        ("d.jsonl", '{"text": ' + "[" * 100_000, "d.jsonl:1: is not valid JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_read_is_named_with_its_line(tmp_path, name, data, message):
    with pytest.raises(UserError) as raised:
        read(tmp_path, name, data)
    assert message in str(raised.value)


cell = st.text('ab,;|\t"\né ', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cell, cell), min_size=1), st.sampled_from(",;\t"))
def test_what_is_written_is_read(tmp_path_factory, rows, delimiter):
    assert read(tmp_path_factory.getbasetemp(), "d.csv", separated(delimiter, rows)) == rows


def test_quotes_in_tsv(tmp_path, capsys):
    assert read(tmp_path, "d.tsv", 'text\tlabel\n"Great" film\tred\n') == [('"Great" film', "red")]
    read(tmp_path, "d.tsv", 'text\tlabel\n"open\tred\nlost\tred\nsize 15"\tred\n')
    assert "d.tsv:2: a quoted value here seems to hold whole rows" in capsys.readouterr().out
