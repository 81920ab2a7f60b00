"""A sheet is read as it is shown, and a cell that cannot be used is named."""

import re
from datetime import date

import pytest
from support.tables import EPISODES, read, refusal, workbook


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
    assert re.search("'Sheet'.*'Notes'", said)
    assert "row 4: hidden" in said
    assert "unused" not in said
    assert read(tmp_path, "d.xlsx", kind="command", command="true") == EPISODES
    assert re.search("row 4: 'unused' .*#REF!", capsys.readouterr().out)


@pytest.mark.unit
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


@pytest.mark.unit
def test_merged_labels_and_saved_formulas(tmp_path):
    saved = [(r"<v\s*/>|<v></v>", "<v>2</v>")]
    data = workbook([("a", "red"), ("b",), ("c", "=1+1")], lambda sheet: sheet.merge_cells("B2:B3"), saved)
    assert read(tmp_path, "d.xlsx", data) == [("a", "red"), ("b", "red"), ("c", "2")]


@pytest.mark.unit
@pytest.mark.parametrize(
    ("rows", "xml", "message"),
    [
        ([("a", "#N/A")], [], "d.xlsx, sheet 'Sheet', row 2: 'label' is the error #N/A"),
        ([("a", "=1+1")], [], "row 2: 'label' is a formula"),
        ([("a", "=1+1")], [(r"<v\s*/>|<v></v>", "<v>0</v>")], "row 2: 'label' is a formula"),
        ([("a", "b"), ("c",)], [], "row 3: 'label' is empty"),
        ([("a", "b"), ("c", "d")], [('<row r="3"', '<row r="2"')], "row 2 is out of order"),
        ([("a", "b"), ("c", "d")], [('<row r="2"', '<row r="6"')], "row 3 is out of order"),
        ([("a", "b")], [('r="A2"', 'r="C2"')], "row 2 are out of order"),
        ([], [("</sheetData>", "")], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_sheet_cannot_give_is_named(tmp_path, rows, xml, message):
    assert message in refusal(tmp_path, "d.xlsx", workbook(rows, xml=xml))


@pytest.mark.unit
def test_a_merged_column_and_a_damaged_sheet_that_are_not_used_do_no_harm(tmp_path):
    def add_notes(sheet):
        sheet.merge_cells("D1:D2")
        notes = sheet.parent.create_sheet("Notes")
        notes["A1"].hyperlink = "http://example.test"

    xml = [('ref="D1:D2"', 'ref="D1:Z1048576"'), ('(?<=<hyperlink )([^>]*)r:id="rId1"', 'ref="?"')]
    assert read(tmp_path, "d.xlsx", workbook(change=add_notes, xml=xml)) == EPISODES


@pytest.mark.unit
def test_a_date_in_an_east_asian_format_is_not_taken_for_a_number_in_silence(tmp_path, capsys):
    def format_label(sheet):
        sheet["B2"].number_format = "0"

    data = workbook([("a", 45000)], format_label, [('numFmtId="1"', 'numFmtId="31"')])
    assert read(tmp_path, "d.xlsx", data) == [("a", "45000")]
    assert "row 2: 'label'" in capsys.readouterr().out


@pytest.mark.unit
def test_sheets_that_could_each_be_meant(tmp_path):
    data = workbook(change=lambda sheet: sheet.parent.copy_worksheet(sheet).delete_rows(2))
    assert "'Sheet', 'Sheet Copy'" in refusal(tmp_path, "d.xlsx", data)
    assert "`Sheet Copy`" in refusal(tmp_path, "d.xlsx", sheet="Sheet Cpy")
    assert read(tmp_path, "d.xlsx", sheet="sheet copy") == EPISODES[1:]


@pytest.mark.unit
def test_a_workbook_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("metaharness.tasks.tables.workbook.MAX_XML_BYTES", 2**20)
    padded = workbook(xml=[("</sheetData>", " " * 2**20 + "</sheetData>")])
    assert "1 MB" in refusal(tmp_path, "d.xlsx", padded)
