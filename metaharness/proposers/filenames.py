"""Refuses the files of a proposal that would damage the archive's git repository, or a checkout of it.

A proposer is untrusted, and one such file would make `git fsck` or a push fail for every later candidate.
"""

import re
import unicodedata

from metaharness.core.files.trees import Tree

# On every platform, git also checks the short names and the streams by which Windows reaches these two files.
_GITMODULES = re.compile(r"(\.gitmodules|gitmod~\d|(?:g|gi|gi7|gi7e|gi7eb|gi7eba)?~\d+)[. ]*(:.*)?", re.IGNORECASE)
_GITATTRIBUTES = re.compile(
    r"(\.gitattributes|gitatt~\d|(?:g|gi|gi7|gi7d|gi7d2|gi7d29)?~\d+)[. ]*(:.*)?", re.IGNORECASE
)
_MAX_ATTRIBUTES_LINE = 2047


def drop_unportable_files(tree: Tree, seed: Tree) -> tuple[Tree, str]:
    """Return the acceptable files, and what is wrong with the first one that is not, or "" if all are.

    Two names may not differ only in case or Unicode form, because some filesystems take them for one. Whatever the
    user's seed already has is acceptable.
    """
    seed_paths = {path for name in seed for path in _path_and_folders(name)}
    spellings = {}  # The first spelling of each path, by its folded form. The seed's spellings come first.
    for name in sorted(tree):
        for path in _path_and_folders(name):
            if path in seed_paths:
                spellings[_folded(path)] = path

    accepted: Tree = {}
    problems = []
    for name, file in sorted(tree.items()):
        new_paths = [path for path in _path_and_folders(name) if path not in seed_paths]
        if clash := _claim_spellings(new_paths, spellings):
            problems.append(f"{clash!r} and {spellings[_folded(clash)]!r} differ only in case or Unicode form")
        elif seed.get(name) != file and _git_may_refuse(name, file.data):
            problems.append(f"git refuses, or may refuse, a file such as {name!r}")
        else:
            accepted[name] = file
    return accepted, problems[0] if problems else ""


def _path_and_folders(name: str) -> list[str]:
    """Return "a", "a/b" and "a/b/c" for "a/b/c"."""
    parts = name.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()


def _claim_spellings(paths: list[str], spellings: dict[str, str]) -> str | None:
    """Add the paths to `spellings`. Stop at the first that is already there in another spelling, and return it."""
    for path in paths:
        first_spelling = spellings.setdefault(_folded(path), path)
        if first_spelling != path:
            return path
    return None


def _git_may_refuse(name: str, data: bytes) -> bool:
    """A harness has no submodules, so any .gitmodules is refused. git checks most of the values in that file."""
    *folders, file_name = name.split("/")
    if any(_GITMODULES.fullmatch(folder) or _GITATTRIBUTES.fullmatch(folder) for folder in folders):
        return True
    if _GITMODULES.fullmatch(file_name):
        return True
    if _GITATTRIBUTES.fullmatch(file_name):
        return any(len(line) > _MAX_ATTRIBUTES_LINE for line in data.split(b"\n"))
    return False
