# DEPRECATED: use metaharness.core.files.decoding.read_text(path, warn=notices.append)
from pathlib import Path

from metaharness.core.files.decoding import read_text


def decode(path: Path, notices: list[str]) -> str:
    return read_text(path, warn=notices.append).removesuffix("\x1a")
