"""Turns the bytes of a user's file into text. Every reader of users' text files goes through this module."""

from collections.abc import Callable
from pathlib import Path

import chardet

from metaharness.core.errors import UserError

_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_WINDOWS_1252 = "cp1252"


def read_text(path: Path, *, warn: Callable[[str], None] | None = None) -> str:
    """Return the text of a file. See `decode_text`."""
    return decode_text(path.read_bytes(), path, warn=warn)


def decode_text(data: bytes, where: Path | str, *, warn: Callable[[str], None] | None = None) -> str:
    """Return the bytes as text, with plain newlines and no byte-order mark.

    Nearly any bytes are valid Windows-1252, even damaged UTF-8, so that encoding is accepted only for a caller that
    passes `warn` to tell the user. Raises UserError, which names `where` and the line, if the bytes are not text.
    """
    accepted = [*_UNICODE, _WINDOWS_1252] if warn else _UNICODE
    detected = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=accepted, no_match_encoding="utf-8", compat_names=False
    )
    encoding = detected["encoding"] or "utf-8"  # chardet names none for text with many control characters.
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        name = encoding.removesuffix("-sig").upper()
        raise UserError(f"is not {name} text", "Save the file as UTF-8.", where=f"{where}:{line}") from None
    text = normalise_newlines(text)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError("has a NUL byte, so it is not text", "Save the file as UTF-8 text.", where=f"{where}:{line}")
    if warn and encoding == _WINDOWS_1252 and not text.isascii():
        warn(
            f"{Path(where).name} is not valid UTF-8, so it was read as Windows-1252. "
            "If letters come out wrong, such as Ã© for é, save the file as UTF-8."
        )
    return text


def normalise_newlines(text: str) -> str:
    """Return the text with a plain newline for every line ending."""
    return text.replace("\r\n", "\n").replace("\r", "\n")
