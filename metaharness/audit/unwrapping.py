"""A harness's files as text, with the usual encodings undone."""

import ast
import base64
import bz2
import codecs
import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

_LARGEST = 20 * 1024**2  # of all that one file unpacks to
_DEEPEST = 3
_BLOB = re.compile(r"[A-Za-z0-9+/_=-]{16,}(?:\n[A-Za-z0-9+/=]{4,})*")
_BASE85 = re.compile(r"[0-9A-Za-z!#$%&()*+;<=>?@^_`{|}~-]{40,}")
_DECODING_FAULTS = (ValueError, OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


def parsed(text: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        return ast.parse(text)
    return None


def _constants(text: str) -> Iterator[bytes]:
    """Python's strings as they are at run time: unescaped, and joined where they are written in pieces."""
    for node in ast.walk(parsed(text) or ast.Module([], [])):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            yield node.value if isinstance(node.value, bytes) else node.value.encode(errors="replace")


def _unpacked(data: bytes) -> Iterator[bytes]:
    with suppress(*_DECODING_FAULTS):
        if data.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                yield from (archive.open(member).read(_LARGEST) for member in archive.infolist())
        elif data.startswith(b"BZh"):
            yield bz2.BZ2Decompressor().decompress(data, _LARGEST)
        elif data.startswith(b"\xfd7zXZ"):
            yield lzma.LZMADecompressor(memlimit=10 * _LARGEST).decompress(data, _LARGEST)
        elif data[:1] in (b"\x1f", b"x"):
            yield zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, _LARGEST)
        elif data[:2] in (b"\xff\xfe", b"\xfe\xff"):
            yield data.decode("utf-16").encode()


def _decoded(text: str) -> Iterator[bytes]:
    for blob in _BLOB.findall(text):
        bare = blob.replace("\n", "").strip("=").rpartition("=")[2]
        with suppress(ValueError):
            is_hex = re.fullmatch(r"([0-9a-fA-F]{2})+", bare)
            yield bytes.fromhex(bare) if is_hex else base64.urlsafe_b64decode(bare + "==")
    for blob in _BASE85.findall(text):
        with suppress(ValueError):
            yield base64.b85decode(blob)


def unwrapped(name: str, data: bytes) -> list[str]:
    texts: dict[str, None] = {}
    room, layer = _LARGEST + len(data), [data]
    if name.endswith(".py"):
        layer += _constants(data.decode(errors="replace"))
    for depth in range(_DEEPEST + 1):
        inner: list[bytes] = []
        for part in layer:
            text = part.decode(errors="replace")
            readable = depth == 0 or text.count("\ufffd") * 5 < len(text)
            if readable and text in texts:
                continue
            texts |= {text: None} if readable else {}
            for found in (found for way in (_unpacked(part), _decoded(text * readable)) for found in way):
                if (room := room - len(found)) < 0:
                    break
                inner.append(found)
        layer = inner
    plain = data.decode(errors="replace")
    return [*texts, codecs.encode(plain, "rot13"), plain[::-1]]
