"""Turns the bytes of a user's file into text. Every reader of users' text files goes through this module."""

from collections.abc import Callable
from pathlib import Path

from metaharness.core.errors import UserError

_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_WINDOWS = "cp1252"


def read_text(path: Path, *, warn: Callable[[str], None] | None = None) -> str:
    """Return the text of a file. See `decode_text`."""
    return decode_text(path.read_bytes(), path, warn=warn)


def decode_text(data: bytes, where: Path | str, *, warn: Callable[[str], None] | None = None) -> str:
    """Return UTF-8, UTF-16 or UTF-32 bytes as text, with "\\n" for every line ending and no byte-order mark.

    Nearly any bytes are valid Windows-1252, including damaged UTF-8, so reading them that way is only a guess. The
    guess is made only for a caller that passes `warn`, which is then given a message for the user.

    Raises UserError, which names `where` and the line, if the bytes cannot be decoded.
    """
    import chardet  # Imported here because most commands that import this module never decode a file.

    detected = chardet.detect(
        data,
        max_bytes=max(len(data), 1),
        include_encodings=[*_UNICODE, _WINDOWS] if warn else _UNICODE,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    # chardet names no encoding for text with many control characters, such as a terminal's colour codes.
    encoding = detected["encoding"] or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(data[: error.start + 1].splitlines())
        name = encoding.removesuffix("-sig").upper()
        raise UserError(f"is not {name} text", "Save the file as UTF-8.", where=f"{where}:{line}") from None
    if warn and encoding == _WINDOWS and not text.isascii():
        warn(
            f"{Path(where).name} is not valid UTF-8, so it was read as Windows-1252. "
            "If letters come out wrong, such as Ã© for é, save the file as UTF-8."
        )
    return normalise_newlines(text)


def normalise_newlines(text: str) -> str:
    """Return the text with "\\n" for every line ending."""
    return text.replace("\r\n", "\n").replace("\r", "\n")
