"""Users' text files are decoded exactly, or the user is told."""

import pytest

from metaharness.core.errors import UserError
from metaharness.core.files.decoding import decode_text

pytestmark = pytest.mark.unit

SHORT_TEXTS = ["", "a", "é", "a,b\n", "café,naïve\n", "it\u2019s €5", "\x1b[1mbold\x1b[0m", "+AGE-", "日本語 😀"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_short_unicode_files_are_read_exactly_and_with_no_warning(encoding):
    warnings = []
    for text in SHORT_TEXTS:
        assert decode_text(text.encode(encoding), "file") == text
        assert decode_text(text.encode(encoding), "file", warn=warnings.append) == text
    assert warnings == []


@pytest.mark.parametrize("text", ["é,a", "café,naïve\n", "it\u2019s €5", "a,b\n" * 100_000 + "é,c\n"], ids=len)
def test_windows_1252_is_read_only_with_a_warning(text):
    warnings = []
    assert decode_text(text.encode("cp1252"), "d.csv", warn=warnings.append) == text
    assert len(warnings) == 1
    assert "d.csv" in warnings[0]
    with pytest.raises(UserError, match="UTF-8"):
        decode_text(text.encode("cp1252"), "d.csv")


def test_one_bad_byte_in_utf8_is_never_passed_over_in_silence():
    damaged = "café\nnaïve\n".encode() + b"\xff\n"
    with pytest.raises(UserError, match=r"^d\.csv:3: "):
        decode_text(damaged, "d.csv")
    warnings = []
    decode_text(damaged, "d.csv", warn=warnings.append)
    assert "Windows-1252" in warnings[0]


def test_every_line_ending_becomes_a_newline():
    assert decode_text(b"a\r\nb\rc\n", "file") == "a\nb\nc\n"


def test_a_nul_byte_is_refused_with_its_line():
    with pytest.raises(UserError, match=r"^q\.sql:2: .*NUL"):
        decode_text(b"SELECT 1 AS a,\r\n2 AS b\0, 3 AS c", "q.sql")
