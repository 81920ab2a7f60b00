"""Bytes to text."""

import codecs
import re
from pathlib import Path

from metaharness.core.errors import UserError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    # With no mark, UTF-16 shows in the zero halves of the first characters.
    rb"([^\0]\0){2}": "utf-16-le",
    rb"(\0[^\0]){2}": "utf-16-be",
}
_RESAVE = "Save it as CSV or JSONL in UTF-8, or as xlsx or Parquet."


def decode(path: Path, notices: list[str]) -> str:
    data = path.read_bytes()
    encoding = next((name for mark, name in _MARKS.items() if re.match(mark, data)), "utf-8")
    if encoding.startswith("utf-8") and (at := data.find(b"\0")) >= 0:
        raise UserError("has a NUL byte", _RESAVE, where=f"{path}:{len(data[: at + 1].splitlines())}")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        where = f"{path}:{len(data[: error.start + 1].splitlines())}"
        # Any valid multi-byte character means that this is damaged UTF-8, not a Windows file.
        if encoding != "utf-8" or not data.decode(errors="ignore").isascii():
            raise UserError(f"is not valid {encoding.upper().removesuffix('-SIG')}", _RESAVE, where=where) from None
        try:
            text = data.decode("cp1252")
        except UnicodeDecodeError:
            raise UserError("is neither UTF-8 nor Windows-1252", _RESAVE, where=where) from None
        notices.append(f"{path.name} is not UTF-8, so it was read as Windows-1252.")
    if text.startswith("```") and text.rstrip().endswith("```"):
        raise UserError("is wrapped in a Markdown code fence", "Delete its first and last lines.", where=path)
    return plain_newlines(text).removesuffix("\x1a")


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
