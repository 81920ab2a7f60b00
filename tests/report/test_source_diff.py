"""Diffs of source files."""

import difflib
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaharness.core.files.trees import File
from metaharness.report.builders.source_diff import changed_files, unified_diff

pytestmark = pytest.mark.unit

lines = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\x0c\n"]), max_size=15)


@given(lines, lines)
def test_an_ordinary_diff_is_difflibs(old, new):
    assert unified_diff("".join(old), "".join(new), "a", "b") == "".join(difflib.unified_diff(old, new, "a", "b"))


@pytest.mark.parametrize("count", [3, 20_000], ids=["short", "long"])
@pytest.mark.parametrize(("old_end", "new_end"), [("", "\n"), ("\0é\r\n", "\0é"), ("", "")])
def test_git_applies_a_diff(tmp_path, count, old_end, new_end):
    old = "\n".join(str(number % 150) for number in range(count)) + old_end
    new = "\n".join(str(number % 150) if number % 7 else "x" for number in range(count)) + new_end
    (tmp_path / "f").write_bytes(old.encode())
    subprocess.run(["git", "apply"], input=unified_diff(old, new, "a/f", "b/f").encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "f").read_bytes() == new.encode()


def test_each_kind_of_change_is_listed():
    long_text = b"line\n" * 2000
    old = {"same": File(b"1"), "gone": File(long_text), "mode": File(b"1"), "image": File(b"\xff")}
    new = {"same": File(b"1"), "new": File(long_text), "mode": File(b"1", executable=True), "image": File(b"\xfe")}
    changes = {change.path: change for change in changed_files(old, new)}

    kinds = {path: change.change for path, change in changes.items()}
    assert kinds == {"gone": "deleted", "image": "modified", "mode": "modified", "new": "added"}
    assert changes["gone"].patch.startswith("--- a/gone\n+++ /dev/null\n@@ -1,2000 +0,0 @@\n-line\n")
    assert changes["new"].patch.startswith("--- /dev/null\n+++ b/new\n@@ -0,0 +1,2000 @@\n+line\n")
    assert "executable" in changes["mode"].patch and "@@" not in changes["image"].patch
