import csv
import io
import json
import re
import zipfile
from datetime import date

import duckdb
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metaharness.core.config import TaskConfig
from metaharness.core.errors import UserError
from metaharness.tasks import load_task
from metaharness.tasks.splits import split_episodes
from metaharness.tasks.tables import read_table

CLEAN = 'text,label\n"café, please",NA\n"two\nlines",007\nsay 5" now,None\n'
EPISODES = [("café, please", "NA"), ("two\nlines", "007"), ('say 5" now', "None")]
OBJECTS = [{"text": text, "label": label} for text, label in EPISODES]


def load(folder, name, data=None, **keys):
    if data is not None:
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    config = TaskConfig.parse(**{"kind": "classification", "data": name, "input": "text", "target": "label"} | keys)
    return load_task(config, folder, lambda notice: print(*vars(notice).values()))


def read(folder, name, data=None, **keys):
    return [(episode.input, episode.target) for episode in load(folder, name, data, **keys).episodes]


def refusal(folder, name, data=None, **keys):
    with pytest.raises(UserError) as raised:
        load(folder, name, data, **keys)
    return str(raised.value)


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
        ("d.csv", "", "has no rows"),
        ("d.csv", "txt,label\na,b", "Did you mean `txt`"),
        ("d.csv", "text,label\na,b\nc,d\ne,f,g", "d.csv:4: has 3 values"),
        ("d.csv", 'text,label\na,b\n"c,d\ne,f', "d.csv:3: has a stray quote"),
        ("d.csv", "text,label\na,b\nc,", "d.csv:3: 'label' is empty"),
        ("d.csv", "text,label,label\na,b,c", "two columns named 'label'"),
        ("d.csv", "text,label\né,b\n".encode() + b"\xff,c", "d.csv:3: is not valid UTF-8"),
        ("d.xlsx", b"PK\x03\x04", "is a damaged workbook"),
        ("d.xls", b"\xd0\xcf\x11\xe0", "Save it as .xlsx with no password"),
        ("d.csv", f"```csv\n{CLEAN}```\n", "Markdown code fence"),
        ("d.jsonl", '{"text": "a", "label": "b",}', "Remove the comma"),
        ("d.jsonl", '// rows\n{"text": "a", "label": "b"}', "Remove the comment"),
        ("d.jsonl", str(OBJECTS[0]), "Python's notation"),
        ("d.csv", b"\x1f\x8b\x08", "gzip"),
        ("d.parquet", b"PAR1 cut off here", "is not valid Parquet"),
        ("d.parquet", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("d.csv", "Text,TEXT,label\na,b,c", "has both 'Text' and 'TEXT'"),
        ("d.json", json.dumps({"train": OBJECTS, "test": OBJECTS}), "rows under both 'train' and 'test'"),
        ("d.json", json.dumps({"text": ["a", "b"], "label": ["c"]}), "'text' has 2, 'label' has 1"),
        ("d.json", json.dumps({"data": [*OBJECTS, 4]}), "d.json, row 4: is not a JSON object"),
        ("d.json", json.dumps([*OBJECTS, {"text": "a"}]), "d.json, row 4: 'label' is missing"),
        ("d.json", json.dumps({"data": OBJECTS}, indent=1).replace('"007"', "007"), "d.json:9: is not valid JSON"),
        ("d.json", json.dumps({"columns": ["text", "label"], "data": [["a"]]}), "row 1 of 'data'"),
        ("d.jsonl", '{"text": "a", "label": "b"}\n{"text": ', "d.jsonl:2: is not valid JSON"),
        ("d.jsonl", '{"text": "a", "label": NaN}', "not finite"),
        ("d.jsonl", '{"text": "a", "label": ["b", "c"]}', "not a single label"),
        ("d.jsonl", '{"text": ' + "[" * 100_000, "d.jsonl:1: is not valid JSON: a value is nested more than 64"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_read_is_named_with_its_line(tmp_path, name, data, message):
    assert message in refusal(tmp_path, name, data)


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
    assert "d.tsv:2: a quoted value here seems to hold whole rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "data", "notice"),
    [
        ("d.csv", "text,label\na,Red\nb,red ", "count as one: 'Red' = 'red'"),
        ("d.csv", "text,label\na,b\nText,Label", "line 3 looks like a header, and was kept"),
        ("d.csv", "text,label,\na,b,\nc,d,e", "d.csv:3: values under no column name"),
        ("d.jsonl", '{"text": "a", "label": "b"}\n{"text": "\\ud83d", "label": "b"}', "d.jsonl:2: half a character"),
    ],
)
def test_what_is_doubtful_is_read_with_a_notice(tmp_path, capsys, name, data, notice):
    assert len(read(tmp_path, name, data)) == 2 and notice in capsys.readouterr().out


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


def workbook(rows=EPISODES, change=lambda sheet: None, xml=()):
    """`xml` are replacements in the saved parts, for what only other programs write."""
    book, saved, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in [("text", "label"), *rows]:
        book.active.append(row)
    change(book.active)
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new:
        parts = {name: old.read(name).decode() for name in old.namelist()}
        for pattern, replacement in xml:
            assert any(re.search(pattern, text) for text in parts.values())
            parts = {name: re.sub(pattern, lambda _, new=replacement: new, text) for name, text in parts.items()}
        for name, text in parts.items():
            new.writestr(name, text)
    return changed.getvalue()


def test_a_sheet_as_people_lay_it_out(tmp_path, capsys):
    def lay_out(sheet):
        sheet.move_range("A1:B4", rows=2, cols=1)
        sheet.move_range("B6:C6", rows=1_000_000)
        sheet["A1"], sheet["F3"], sheet["F4"], sheet["F5"] = "Tickets", "unused", "#REF!", "=1+1"
        sheet.merge_cells("A1:F1")
        sheet.row_dimensions[4].hidden = True
        sheet.parent.create_sheet("Notes", 0).append(["Ask Ann"])
        sheet.parent.copy_worksheet(sheet.parent["Notes"]).append(["text", "label"])
        sheet.parent["Notes Copy"].sheet_state = "hidden"

    xml = [(r'<dimension ref="\w+:\w+"', '<dimension ref="A1"'), ("two\n", "two_x000D_\n")]
    assert read(tmp_path, "d.xlsx", workbook(change=lay_out, xml=xml)) == EPISODES
    said = capsys.readouterr().out
    assert "'Sheet' was read, and not 'Notes'" in said and "row 4: hidden" in said and "unused" not in said
    assert read(tmp_path, "d.xlsx", kind="command", command="true") == EPISODES
    assert "row 4: 'unused' is the error #REF!" in capsys.readouterr().out


def test_cells_are_read_as_the_sheet_shows_them(tmp_path, capsys):
    shown = [(7, "000", "007"), (1.0, "General", "1"), (1, "0.0", "1.0"), (0.1 + 0.2, "General", "0.3")]
    shown += [(0.5, "0%", "50%"), (-1200, "#,##0", "-1,200"), (-7, "000", "-007"), (True, "General", "TRUE")]
    shown += [(1e-7, "General", "0.0000001"), ("_x005F_x000D_", "@", "_x000D_"), ("_xD83D__xDE00_", "@", "😀")]
    doubtful = {"1.25": (1.25, "0.0"), "2024-01-02": (date(2024, 1, 2), "d-mmm"), str(10**16): (10**16, "General")}

    def labels(cells):
        def formatted(sheet):
            for row, (_, form, *_) in enumerate(cells, 2):
                sheet.cell(row, 2).number_format = form

        return [label for _, label in read(tmp_path, "d.xlsx", workbook([("a", c[0]) for c in cells], formatted))]

    assert labels(shown) == [text for *_, text in shown] and capsys.readouterr().out == ""
    for text, cell in doubtful.items():
        assert labels([cell]) == [text] and re.search(f"row 2: 'label' .*{text}", capsys.readouterr().out)


def test_merged_labels_and_saved_formulas(tmp_path):
    saved = [(r"<v\s*/>|<v></v>", "<v>2</v>")]
    data = workbook([("a", "red"), ("b",), ("c", "=1+1")], lambda sheet: sheet.merge_cells("B2:B3"), saved)
    assert read(tmp_path, "d.xlsx", data) == [("a", "red"), ("b", "red"), ("c", "2")]


@pytest.mark.parametrize(
    ("rows", "xml", "message"),
    [
        ([("a", "#N/A")], [], "d.xlsx, sheet 'Sheet', row 2: 'label' is the error #N/A"),
        ([("a", "=1+1")], [], "formula with no saved result"),
        ([("a", "=1+1")], [(r"<v\s*/>|<v></v>", "<v>0</v>")], "formula with no saved result"),
        ([("a", "b"), ("c",)], [], "row 3: 'label' is empty"),
        ([("a", "b"), ("c", "d")], [('<row r="3"', '<row r="2"')], "row 2 occurs twice"),
        ([], [("</sheetData>", "")], "is a damaged workbook"),
        ([], [("</sheetData>", " " * 17_000_000 + "</sheetData>")], "unpacks to more than 100 times its size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_sheet_cannot_give_is_named(tmp_path, rows, xml, message):
    assert message in refusal(tmp_path, "d.xlsx", workbook(rows, xml=xml))


def test_sheets_that_could_each_be_meant(tmp_path):
    data = workbook(change=lambda sheet: sheet.parent.copy_worksheet(sheet).delete_rows(2))
    assert "`sheet` under [task]: 'Sheet', 'Sheet Copy'" in refusal(tmp_path, "d.xlsx", data)
    assert "Did you mean `Sheet Copy`" in refusal(tmp_path, "d.xlsx", sheet="Sheet Cpy")
    assert read(tmp_path, "d.xlsx", sheet="sheet copy") == EPISODES[1:]


def parquet(path, query):
    with duckdb.connect() as database:
        database.sql(query).write_parquet(str(path), compression="zstd")
    return path


def test_parquet_values_become_json(tmp_path):
    query = """SELECT 0.1::FLOAT AS f, 1.50 AS d, DATE '2024-01-02' AS day, 'é'::VARCHAR.encode() AS b, NULL AS n,
        [{'at': TIMESTAMPTZ '2024-01-02 03:00+01', 'n': 1}] AS l, MAP {1: true} AS m, 'nan'::DOUBLE AS nan,
        '\\xff'::BLOB AS image, 'inf'::DOUBLE AS inf, 5 AS __index_level_0__"""
    table = read_table(parquet(tmp_path / "d.parquet", query), [])
    row = {"f": 0.1, "d": "1.50", "day": "2024-01-02", "b": "é", "l": [{"at": "2024-01-02 02:00:00+00", "n": 1}]}
    assert table.rows == [(1, row | {"m": {"1": True}} | dict.fromkeys(["n", "nan", "image", "inf"]))]
    assert table.review(["f", "b"]) == [] and "DECIMAL" in table.review(["d"])[0] and "NaN" in table.review(["nan"])[0]
    for name, message in (("image", "bytes that are not UTF-8"), ("inf", "not finite")):
        with pytest.raises(UserError, match=f"row 1: '{name}' .*{message}"):
            table.review([name])


def test_a_parquet_path_is_only_a_path(tmp_path):
    (folder := tmp_path / "label=wrong").mkdir()
    parquet(folder / "d1.parquet", "SELECT 'other' AS text, 'file' AS label")
    parquet(tmp_path / "d", "VALUES ('a', '007'), (NULL, NULL)").rename(folder / "d[1]*.parquet")
    assert read(folder, "d[1]*.parquet", input="col0", target="col1") == [("a", "007")]
    assert read(folder, "d1.parquet") == [("other", "file")]


def test_files_past_the_limits_are_refused(tmp_path):
    parquet(tmp_path / "rows.parquet", "SELECT true AS text FROM range(2000001)")
    assert "more than 2 million rows" in refusal(tmp_path, "rows.parquet")
    parquet(tmp_path / "deep.parquet", f"SELECT {'[' * 70}1{']' * 70} AS text")
    assert "nested more than 64 deep" in refusal(tmp_path, "deep.parquet")
    with (tmp_path / "d.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    assert "larger than 1 GB" in refusal(tmp_path, "d.csv")
