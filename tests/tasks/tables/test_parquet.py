"""Parquet values become JSON values, within the limits on size."""

import duckdb
import pytest
from support.tables import read, refusal

from metaharness.core.errors import UserError
from metaharness.tasks.tables import read_table

pytestmark = pytest.mark.unit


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
    assert (
        table.check_columns(["f", "b"]) == []
        and "DECIMAL" in table.check_columns(["d"])[0]
        and "NaN" in table.check_columns(["nan"])[0]
    )
    for name, message in (("image", "UTF-8"), ("inf", "not finite")):
        with pytest.raises(UserError, match=f"row 1: '{name}' .*{message}"):
            table.check_columns([name])


def test_a_parquet_path_is_only_a_path(tmp_path):
    (folder := tmp_path / "label=wrong").mkdir()
    parquet(folder / "d1.parquet", "SELECT 'other' AS text, 'file' AS label")
    parquet(tmp_path / "d", "VALUES ('a', '007'), (NULL, NULL)").rename(folder / "d[1]*.parquet")
    assert read(folder, "d[1]*.parquet", input="col0", target="col1") == [("a", "007")]
    assert read(folder, "d1.parquet") == [("other", "file")]


def test_files_past_the_limits_are_refused(tmp_path):
    parquet(tmp_path / "rows.parquet", "SELECT true AS text FROM range(2000001)")
    assert "2 million rows" in refusal(tmp_path, "rows.parquet")
    parquet(tmp_path / "deep.parquet", f"SELECT {'[' * 70}1{']' * 70} AS text")
    assert "64 deep" in refusal(tmp_path, "deep.parquet")
    with (tmp_path / "d.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    assert "1 GB" in refusal(tmp_path, "d.csv")
