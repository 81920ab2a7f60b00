"""A candidate as a patch that `git apply` takes: modes, empty files and binary files included."""

import base64
import hashlib
import os
import re
import string
import zlib
from pathlib import Path

from metaharness.archive.store import Archive
from metaharness.core.globs import repository_of
from metaharness.core.records import Candidate
from metaharness.core.seed import differences
from metaharness.core.trees import File, Tree
from metaharness.report.diffs import unified

_LINE = 52  # bytes in a line of a binary patch


def origin_of(archive: Archive, candidate: Candidate) -> Candidate:
    """The seed that it grew from. What the user has changed since is then no part of the patch."""
    for ancestor in archive.lineage(candidate):
        if ancestor.base or ancestor.origin == "seed":
            return archive.candidates.get(ancestor.base, ancestor)
    return archive.find("seed")


def top_of(seed: Path, project: Path) -> Path:
    """Where a patch's paths start: at the top of the repository that holds the seed or, without one, at the project."""
    return repository_of(seed) or (project if seed.is_relative_to(project) else seed)


def write_patch(old: Tree, new: Tree, seed: Path, project: Path) -> bytes:
    top, changes = top_of(seed, project), {}
    for name in differences(old, new):
        real = Path(os.path.realpath(seed / name))  # a link was read as a copy, so its target takes the change
        if real == seed / name or not real.is_relative_to(seed):
            changes[name] = name
        else:
            changes.setdefault(real.relative_to(seed).as_posix(), name)
    return b"".join(
        _file((seed / path).relative_to(top).as_posix(), old.get(name), new.get(name))
        for path, name in sorted(changes.items())
        if path == name or name in new
    )


def _quoted(path: str) -> str:
    return '"' + path.replace('"', '\\"') + '"' if re.search(r'[" ]', path) else path


def _mode(file: File) -> str:
    return "100755" if file.executable else "100644"


def _blob(file: File | None) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(file.data), file.data)).hexdigest() if file else "0" * 40


def _file(path: str, old: File | None, new: File | None) -> bytes:
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    lines = [f"diff --git {a} {b}"]
    if old and new and old.executable != new.executable:
        lines += [f"old mode {_mode(old)}", f"new mode {_mode(new)}"]
    elif new and not old:
        lines.append(f"new file mode {_mode(new)}")
    elif old and not new:
        lines.append(f"deleted file mode {_mode(old)}")
    head = "\n".join([*lines, f"index {_blob(old)}..{_blob(new)}\n"]).encode()
    before, after = (file.data if file else b"" for file in (old, new))
    if before == after:
        return head
    if b"\0" in before or b"\0" in after:
        return head + b"GIT binary patch\n" + _literal(after) + _literal(before)
    texts = [data.decode(errors="surrogateescape") for data in (before, after)]
    hunks = unified(texts[0], texts[1], a if old else "/dev/null", b if new else "/dev/null")
    return head + hunks.encode(errors="surrogateescape")


def _literal(data: bytes) -> bytes:
    packed, lengths = zlib.compress(data), (string.ascii_uppercase + string.ascii_lowercase).encode()
    parts = (packed[at : at + _LINE] for at in range(0, len(packed), _LINE))
    lines = (lengths[len(part) - 1 : len(part)] + base64.b85encode(part, pad=True) + b"\n" for part in parts)
    return b"literal %d\n%s\n" % (len(data), b"".join(lines))
