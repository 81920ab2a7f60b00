"""Makes text from a harness, a model or a data file safe to show in a terminal, in Markdown or in a spreadsheet."""

import re

# Unicode normalisation takes quadratic time over a run of combining marks, so untrusted text is cut at such runs.
LONG_COMBINING_RUN = re.compile(r"((?:[^\w\x00-\x7f\u2500-\u259f]|[\uff9e\uff9f]){200})")

# Control characters other than tab and newline, the marks that reorder a line, and halves of surrogate pairs.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*_\[\]<>|&~]"
    r"|\$(?![\d.,]+$)"  # A dollar sign would start a formula, unless it starts a final amount.
    r"|:(?=//)|(?<=www)\."  # A bare address would become a link.
)
_FORMULA_START = re.compile(r"[\t\r]|[\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_MAX_NAMES_SHOWN = 5


def escape_controls(text: str) -> str:
    """Write out control characters, such as a terminal's escape codes, so that they are shown and not obeyed."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_json_controls(text: str) -> str:
    """Write out the control characters in a JSON document, without changing its value."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def escape_markdown(value: object) -> str:
    """Return a value as one line of Markdown that is rendered literally."""
    line = " ".join(str(value).split())
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_controls(line))


def escape_formula(text: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would otherwise run as a formula."""
    if _FORMULA_START.match(text) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def csv_line(cells: list[str]) -> str:
    """Return one line of CSV, ending in a newline.

    The csv module is not used because, before Python 3.13, it leaves a carriage return in a cell unquoted unless lines
    end with one.
    """
    line = ",".join(_csv_cell(cell) for cell in cells)
    if not line:
        return '""\n'  # Readers skip a line with nothing on it.
    return line + "\n"


def _csv_cell(cell: str) -> str:
    if re.search('[",;\t\r\n]', cell):
        return '"' + cell.replace('"', '""') + '"'
    return cell


def show_names(names: list[str]) -> str:
    """Join the first five names with commas, and say how many more there are."""
    shown = ", ".join(names[:_MAX_NAMES_SHOWN])
    if len(names) > _MAX_NAMES_SHOWN:
        return f"{shown} and {len(names) - _MAX_NAMES_SHOWN} more"
    return shown
