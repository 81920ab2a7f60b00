"""A harness's files as text, with the usual encodings undone."""

import ast
import base64
import bz2
import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

from metaharness.core.files.trees import Tree
from metaharness.core.harness.parsing import choose_files_to_parse, parse_python

_LARGEST = 20 * 1024**2  # of all that one harness unpacks to
_LEAST_COST, _FAILURE_COST = 500, _LARGEST // 64  # a stream may fail at its very end, with all the work done
_DEEPEST = 3
_PACKED = re.compile(rb"PK\x03\x04|BZh[1-9]1AY|\xfd7zXZ|\x1f\x8b\x08|x[\x01\x5e\x9c\xda]|\xff\xfe|\xfe\xff")
_BLOB = re.compile(r"[A-Za-z0-9+/_=-]{16,}(?:\n[A-Za-z0-9+/=]{4,})*+")
_BASE85 = re.compile(r"[0-9A-Za-z!#$%&()*+;<=>?@^_`{|}~-]{40,}")
_DECODING_FAULTS = (ValueError, OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OverflowError)


def _constants(text: str) -> Iterator[bytes]:
    """Python's strings as they are at run time: unescaped, and joined where they are written in pieces."""
    for node in ast.walk(parse_python(text)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            yield node.value if isinstance(node.value, bytes) else node.value.encode(errors="replace")


def _unpacked(data: bytes, most: int) -> Iterator[bytes]:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist():
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise NotImplementedError  # zipfile would unpack all of it, however little is asked for
                yield archive.open(member).read(most)
    elif data.startswith(b"BZh"):
        yield bz2.BZ2Decompressor().decompress(data, most)
    elif data.startswith(b"\xfd7zXZ"):
        yield lzma.LZMADecompressor(memlimit=10 * _LARGEST).decompress(data, most)
    elif data.startswith((b"\x1f", b"x")):
        yield zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, most)
    else:
        yield data.decode("utf-16", errors="replace").encode()


def _decoded(text: str) -> Iterator[bytes]:
    for blob in _BLOB.findall(text):
        bare = blob.replace("\n", "").strip("=").rpartition("=")[2]
        with suppress(ValueError):
            is_hex = len(bare) % 2 == 0 and re.fullmatch(r"[0-9a-fA-F]+", bare)
            yield bytes.fromhex(bare) if is_hex else base64.urlsafe_b64decode(bare + "==")
    for blob in _BASE85.findall(text):
        with suppress(ValueError):
            yield base64.b85decode(blob)


class SourceTexts:
    """`partial` names the files of which only the plain text was read in full, as the work is bounded."""

    def __init__(self, source: Tree) -> None:
        python = {name: file.data for name, file in source.items() if name.endswith(".py")}
        self._source, self._parsed = source, choose_files_to_parse(python)
        self._room = _LARGEST
        self.partial = python.keys() - self._parsed

    def __iter__(self) -> Iterator[str]:
        for name, file in sorted(self._source.items(), key=lambda pair: (len(pair[1].data), pair[0])):
            plain = file.data.decode(errors="replace")
            yield from self._layers(name, [file.data, *(_constants(plain) if name in self._parsed else ())])
            yield codecs.encode(plain, "rot13")
            yield plain[::-1]

    def _layers(self, name: str, layer: list[bytes]) -> Iterator[str]:
        seen: set[str] = set()
        for depth in range(_DEEPEST + 1):
            inner: dict[bytes, None] = {}
            for part in layer:
                text = part.decode(errors="replace")
                readable = depth == 0 or text.count("\ufffd") * 5 < len(text)
                if readable and text in seen:
                    continue
                if readable:
                    seen.add(text)
                    yield text
                inner |= dict.fromkeys(_decoded(text * readable))
                inner |= dict.fromkeys(self._unpacked(name, part))
            layer = list(inner)

    def _unpacked(self, name: str, data: bytes) -> Iterator[bytes]:
        if not _PACKED.match(data):
            return
        try:
            for found in _unpacked(data, self._room + 1) if self._room >= 0 else ():
                self._room -= max(len(found), _LEAST_COST)
                yield found
                if self._room < 0:
                    break
        except RuntimeError:  # a password, or a method that is not read
            self.partial.add(name)
        except _DECODING_FAULTS:
            self._room -= _FAILURE_COST
        if self._room < 0:
            self.partial.add(name)
