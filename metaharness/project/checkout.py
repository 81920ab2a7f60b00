"""Reads a commit of the user's repository into a scratch folder, and leaves the repository as it is."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from metaharness.core.errors import UserError
from metaharness.core.trees import make_folder

_LINK, _SUBMODULE = "120000", "160000"  # git's modes
# Each of these would write to the repository, or run a program of its own, when our index is written.
_SETTINGS = ("core.splitIndex=false", "core.sparseCheckout=false", "core.fsmonitor=false", "core.hooksPath=/dev/null")


def _git(
    repository: Path, *arguments: str, index: Path | None = None, given: str = "", accept: tuple[int, ...] = (0,)
) -> str:
    """Run git and return what it prints. A hook's GIT_DIR or GIT_INDEX_FILE does not reach it."""
    if not shutil.which("git"):
        raise UserError("a git ref cannot be read, because git is not installed", "Install git.")
    variables = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG)", name)}
    if index:
        variables["GIT_INDEX_FILE"] = str(index)
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    command = ["git", "--literal-pathspecs", *settings, *arguments]
    done = subprocess.run(
        command, cwd=repository, env=variables, input=os.fsencode(given), capture_output=True, check=False
    )
    if done.returncode not in accept:
        raise UserError(f"git {arguments[0]} failed", done.stderr.decode(errors="replace").strip(), where=repository)
    return os.fsdecode(done.stdout)


def _object(repository: Path, name: str) -> str:
    return _git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", name, accept=(0, 1)).strip()


def find_commit(repository: Path, ref: str) -> str | None:
    """Return the hash of the commit that `ref` names, if the repository has that commit."""
    found = _object(repository, ref)
    if not re.fullmatch("[0-9a-f]+", found):  # git also answers for a range or a negation
        return None
    return _object(repository, f"{found}^{{commit}}") or None


def how_to_fetch(repository: Path, ref: str) -> str:
    """Say how to get a ref that the repository lacks."""
    if find_commit(repository, f"origin/{ref}"):
        return f"Did you mean `origin/{ref}`?"
    is_shallow = _git(repository, "rev-parse", "--is-shallow-repository").strip() == "true"
    branch = shlex.quote(ref.removeprefix("origin/"))
    if not is_shallow:
        return f"If it is on the remote, run `git fetch origin {branch}` and use `--against FETCH_HEAD`."
    if re.search("[~^]", ref):
        return (
            "This clone is shallow. Run `git fetch --unshallow`, or give actions/checkout a larger `fetch-depth`: "
            "2 reaches HEAD^, and 0 fetches everything."
        )
    return (
        f"This clone is shallow. Run `git fetch --depth=1 origin {branch}` and use `--against FETCH_HEAD`, "
        "or give actions/checkout `fetch-depth: 0`."
    )


class Checkout:
    """A partial copy of a commit in the folder `top`, made through an index of its own at `index`.

    Git writes the files, so line endings, filters and modes are those that the working tree would get.
    """

    def __init__(self, repository: Path, commit: str, top: Path, index: Path) -> None:
        self._repository = repository
        self._index = index
        self.top = top
        make_folder(top)
        self._git("read-tree", commit)
        self._pending: dict[str, tuple[str, str]] = {}  # the mode and hash of each path that is not written yet
        for line in filter(None, self._git("ls-files", "--stage", "-z").split("\0")):
            details, _, name = line.partition("\t")
            mode, sha, _ = details.split()
            self._pending[name] = mode, sha
        self._write([name for name, (mode, _) in self._pending.items() if mode == _LINK])  # a path may lead through one

    def _git(self, *arguments: str, given: str = "") -> str:
        return _git(self._repository, *arguments, index=self._index, given=given)

    def _write(self, names: list[str]) -> None:
        self._git("checkout-index", f"--prefix={self.top}/", "-z", "--stdin", given="\0".join(names))
        for name in names:
            mode, sha = self._pending.pop(name)
            if mode == _SUBMODULE and (self._repository / name / ".git").exists():
                self._write_submodule(name, sha)

    def _write_submodule(self, name: str, commit: str) -> None:
        repository = self._repository / name
        if not find_commit(repository, commit):
            fix = f"Run `git -C {shlex.quote(str(repository))} fetch origin {commit}`."
            raise UserError(f"the submodule {name} lacks the commit {commit[:12]}", fix)
        inner = Checkout(repository, commit, self.top / name, self._index.with_name(f"index-{commit}"))
        inner.fetch(inner.top)

    def twin(self, path: Path) -> Path:
        """Return the place in the copy of a path of the working tree. A path outside the repository is its own."""
        path = Path(os.path.normpath(path))
        return self.top / path.relative_to(self._repository) if path.is_relative_to(self._repository) else path

    def fetch(self, path: Path) -> bool:
        """Write a file or folder of the copy, and say whether the commit has it. No link may lead out of the copy."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.top):
            return False
        wanted = real.relative_to(self.top)
        # An entry above the path is a submodule that holds it.
        self._write([name for name in self._pending if _overlap(name, wanted.as_posix())])
        return real.exists()

    def changed(self, paths: Iterable[Path]) -> list[str]:
        """List the files at or under these paths of the working tree that differ from the commit's."""
        inside = [str(path) for path in map(Path.resolve, paths) if path.is_relative_to(self._repository)]
        if not inside:
            return []
        listed = self._git("ls-files", "-z", "--modified", "--others", "--exclude-standard", "--", *inside)
        return sorted(set(filter(None, listed.split("\0"))))


def _overlap(one: str, other: str) -> bool:
    return other in (".", one) or one.startswith(f"{other}/") or other.startswith(f"{one}/")
