"""candidates.git. Objects are written directly, so no git program, hook or user setting takes part."""

import hashlib
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

from metaharness.core.resources import default_variable, without_variables
from metaharness.core.text import safe
from metaharness.core.trees import File, Tree, write_atomically

# Otherwise GitPython refuses to be imported on a machine that has no git program.
with default_variable("GIT_PYTHON_REFRESH", "quiet"):
    from git import Actor, Commit, Repo
    from git.objects.fun import traverse_tree_recursive, tree_entries_from_data, tree_to_stream
    from gitdb import GitDB, IStream

_AUTHOR = Actor("metaharness", "metaharness@localhost")
_FOLDER, _PLAIN, _EXECUTABLE = 0o40000, 0o100644, 0o100755


class Repository:
    def __init__(self, path: Path) -> None:
        self._path = path
        if not (path / "HEAD").exists():
            for folder in ("objects", "refs/heads"):
                (path / folder).mkdir(parents=True, exist_ok=True)
            write_atomically(path / "config", b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n")
            write_atomically(path / "HEAD", b"ref: refs/heads/candidate/c000\n")
        with without_variables("GIT_"):
            self._repo = Repo(path, expand_vars=False)
        self._objects: Any = GitDB(str(path / "objects"))
        self._repo.odb = self._objects  # the default would run git, under the caller's GIT_* variables

    def store(self, tree: Tree) -> str:
        entries = []
        folders: dict[str, Tree] = {}
        for path, file in tree.items():
            name, _, rest = path.partition("/")
            if rest:
                folders.setdefault(name, {})[rest] = file
            else:
                entries.append((self._put("blob", file.data), _EXECUTABLE if file.executable else _PLAIN, name))
        entries += [(bytes.fromhex(self.store(inner)), _FOLDER, name) for name, inner in folders.items()]
        entries.sort(key=lambda entry: (entry[2] + "/" * (entry[1] == _FOLDER)).encode())  # git's order
        buffer = BytesIO()
        tree_to_stream(entries, buffer.write)
        return self._put("tree", buffer.getvalue()).hex()

    def _put(self, kind: str, data: bytes) -> bytes:
        return bytes(self._objects.store(IStream(kind, len(data), BytesIO(data))).binsha)

    def load(self, tree: str) -> Tree:
        return {
            path: File(self._objects.stream(sha).read(), mode == _EXECUTABLE)
            for sha, mode, path in traverse_tree_recursive(self._objects, bytes.fromhex(tree), "")
        }

    def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        commit = Commit.create_from_tree(
            self._repo,
            self._repo.tree(tree),
            safe(message),  # `git log` prints it as it is
            parent_commits=[Commit(self._repo, bytes.fromhex(parent)) for parent in parents],
            author=_AUTHOR,
            committer=_AUTHOR,
        )
        return commit.hexsha

    def merge(self, base: str, ours: str, theirs: str) -> tuple[str | None, list[str]]:
        """The three-way merge of trees, with renames followed. There is no tree if some paths are in conflict."""
        import pygit2  # it is slow to load, and seldom needed

        repository = pygit2.Repository(str(self._path))
        merged = repository.merge_trees(base, ours, theirs)
        if merged.conflicts is not None:
            return None, sorted({entry.path for conflict in merged.conflicts for entry in conflict if entry})
        return str(merged.write_tree(repository)), []

    def drop(self, reference: str) -> None:
        (self._path / "refs" / reference).unlink(missing_ok=True)
        if (packed := self._path / "packed-refs").exists():  # after `git gc`
            lines = packed.read_bytes().splitlines(keepends=True)
            write_atomically(packed, b"".join(n for n in lines if not n.endswith(f" refs/{reference}\n".encode())))

    def fault(self, branch: str, commit: str, tree: str) -> str:
        """What is wrong with a candidate's branch, or with any object that it leads to."""
        try:
            if self._repo.heads[branch].commit.hexsha != commit:
                return f"its branch {branch} does not point at its commit"
            if not self._checked(bytes.fromhex(commit)).startswith(f"tree {tree}\n".encode()):
                return "its commit has other files"
            pending = [bytes.fromhex(tree)]
            while pending:
                for sha, mode, _ in tree_entries_from_data(self._checked(pending.pop())):
                    pending += [sha] if self._checked(sha) is not None and mode == _FOLDER else []
        except Exception as error:  # noqa: BLE001 - a damaged object can fail in any way
            return f"its commit or its files are damaged or missing ({type(error).__name__})"
        return ""

    def _checked(self, sha: bytes) -> bytes:
        stream = self._objects.stream(sha)
        data: bytes = stream.read()
        if hashlib.sha1(b"%s %d\0%s" % (stream.type, len(data), data)).digest() != sha:
            raise ValueError("an object does not match its hash")
        return data

    def point(self, reference: str, sha: str) -> None:
        write_atomically(self._path / "refs" / reference, f"{sha}\n".encode())
