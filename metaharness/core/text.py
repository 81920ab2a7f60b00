"""Text from a harness, a model or a data file, made plain for the place where it is shown."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~]|\$(?![\d.,]+$)|:(?=//)|(?<=www)\.")  # a bare address would become a link
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def safe(text: str) -> str:
    """With escape codes, and the marks that reorder a line, written out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def safe_json(text: str) -> str:
    """The same for a JSON document, whose value stays as it is."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def markdown(value: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", safe(" ".join(str(value).split())))


def spreadsheet(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def csv_line(cells: list[str]) -> str:
    """Before Python 3.13, the csv module leaves a carriage return unquoted unless lines end with one."""
    quoted = ('"' + cell.replace('"', '""') + '"' if re.search('[",;\t\r\n]', cell) else cell for cell in cells)
    return (",".join(quoted) or '""') + "\n"
