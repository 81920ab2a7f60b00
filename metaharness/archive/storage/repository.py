"""candidates.git, the bare repository that holds the source of every candidate.

Objects and refs are written directly, so no git program, hook or user setting takes part.
"""

import hashlib
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

from metaharness.core.files.trees import File, Tree
from metaharness.core.files.writing import write_atomically
from metaharness.core.resources import default_variable, without_variables
from metaharness.core.text import escape_controls

# Without this setting, GitPython refuses to be imported on a machine that has no git program.
with default_variable("GIT_PYTHON_REFRESH", "quiet"):
    from git import Actor, Commit, Repo
    from git.objects.fun import traverse_tree_recursive, tree_entries_from_data, tree_to_stream
    from gitdb import GitDB, IStream

BranchFault = Literal["wrong_commit", "wrong_tree", "damaged_objects"]
_TreeEntry = tuple[bytes, int, str]  # An object's binary id, its mode and its name.

_AUTHOR = Actor("metaharness", "metaharness@localhost")
_FOLDER_MODE = 0o40000
_FILE_MODE = 0o100644
_EXECUTABLE_MODE = 0o100755


class Repository:
    """The git repository at a path, which is created if it does not exist. Trees and commits go by their hex ids."""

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
        self._repo.odb = self._objects  # The default object database would run git, with the caller's GIT_* variables.

    def store(self, tree: Tree) -> str:
        """Store a folder's files, and return the id of their git tree."""
        entries: list[_TreeEntry] = []
        subfolders: dict[str, Tree] = {}
        for path, file in tree.items():
            name, _, rest = path.partition("/")
            if rest:
                subfolders.setdefault(name, {})[rest] = file
            else:
                mode = _EXECUTABLE_MODE if file.executable else _FILE_MODE
                entries.append((self._store_object("blob", file.data), mode, name))
        for name, subfolder in subfolders.items():
            entries.append((bytes.fromhex(self.store(subfolder)), _FOLDER_MODE, name))

        buffer = BytesIO()
        tree_to_stream(sorted(entries, key=_git_order), buffer.write)
        return self._store_object("tree", buffer.getvalue()).hex()

    def _store_object(self, kind: str, data: bytes) -> bytes:
        stored = self._objects.store(IStream(kind, len(data), BytesIO(data)))
        return bytes(stored.binsha)

    def load(self, tree: str) -> Tree:
        """Return the files of a git tree."""
        files: Tree = {}
        for object_id, mode, path in traverse_tree_recursive(self._objects, bytes.fromhex(tree), ""):
            files[path] = File(self._objects.stream(object_id).read(), mode == _EXECUTABLE_MODE)
        return files

    def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        """Commit a stored tree, and return the commit's id. No branch is moved."""
        commit = Commit.create_from_tree(
            self._repo,
            self._repo.tree(tree),
            escape_controls(message),  # A proposer wrote the message, and `git log` would print its control characters.
            parent_commits=[Commit(self._repo, bytes.fromhex(parent)) for parent in parents],
            author=_AUTHOR,
            committer=_AUTHOR,
        )
        return commit.hexsha

    def merge(self, base: str, ours: str, theirs: str) -> tuple[str | None, list[str]]:
        """Merge three trees, following renames. Return the merged tree and [], or None and the paths in conflict."""
        import pygit2  # It is slow to load, and seldom needed.

        repository = pygit2.Repository(str(self._path))
        merged = repository.merge_trees(base, ours, theirs)
        if merged.conflicts is None:
            return str(merged.write_tree(repository)), []
        paths: set[str] = set()
        for conflict in merged.conflicts:
            paths.update(entry.path for entry in conflict if entry)
        return None, sorted(paths)

    def set_ref(self, ref: str, object_id: str) -> None:
        """Point a ref, such as `heads/promoted`, at an object."""
        write_atomically(self._path / "refs" / ref, f"{object_id}\n".encode())

    def delete_ref(self, ref: str) -> None:
        """Delete a ref if it exists, even if `git gc` has packed it."""
        (self._path / "refs" / ref).unlink(missing_ok=True)
        packed_refs = self._path / "packed-refs"
        if packed_refs.exists():
            ending = f" refs/{ref}\n".encode()
            lines = packed_refs.read_bytes().splitlines(keepends=True)
            write_atomically(packed_refs, b"".join(line for line in lines if not line.endswith(ending)))

    def check_branch(self, branch: str, commit: str, tree: str) -> BranchFault | None:
        """Check that a branch points at this commit, that the commit has this tree, and that its files are intact."""
        try:
            if self._repo.heads[branch].commit.hexsha != commit:
                return "wrong_commit"
            if not self._read_verified(bytes.fromhex(commit)).startswith(f"tree {tree}\n".encode()):
                return "wrong_tree"
            self._verify_tree(bytes.fromhex(tree))
        except Exception:  # noqa: BLE001 - reading a damaged object can fail in any way
            return "damaged_objects"
        return None

    def _verify_tree(self, tree_id: bytes) -> None:
        for object_id, mode, _ in tree_entries_from_data(self._read_verified(tree_id)):
            if mode == _FOLDER_MODE:
                self._verify_tree(object_id)
            else:
                self._read_verified(object_id)

    def _read_verified(self, object_id: bytes) -> bytes:
        """Return an object's contents. Raises ValueError if they do not hash to its id."""
        stream = self._objects.stream(object_id)
        data: bytes = stream.read()
        header = b"%s %d\0" % (stream.type, len(data))
        if hashlib.sha1(header + data).digest() != object_id:
            raise ValueError("an object does not match its hash")
        return data


def _git_order(entry: _TreeEntry) -> bytes:
    """Git sorts the entries of a tree by name, as if each folder's name ended in a slash."""
    _, mode, name = entry
    return f"{name}/".encode() if mode == _FOLDER_MODE else name.encode()
