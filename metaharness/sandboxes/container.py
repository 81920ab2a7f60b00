"""`metaharness.Container`: a Docker container for the `World` of a Python task."""

import asyncio
import io
import math
import posixpath
import tarfile
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import docker
from docker.errors import DockerException

from metaharness.core import amounts
from metaharness.core.errors import UnavailableError
from metaharness.core.trees import write_atomically
from metaharness.sandboxes.episode_resources import LENT
from metaharness.sandboxes.images import STANDARD_IMAGE, find_or_pull
from metaharness.sandboxes.world import Disk, World, WorldSpec, shell

T = TypeVar("T")
_FOLDER = "/world"
_USER = 1000
_PAGE = 4096
_SPARE_ENTRIES = 16  # folders and empty files take no page
_LONG_LINK = 128  # from this length, a link takes one
_TAR_OVERHEAD = 8192  # for an entry with the longest of names
_PROCESSES = 128
_KEPT_OUTPUT = 64 * 1024
_TRIES = 5
_UNCOPIED = "the files keep changing while they are read, or are sparse and longer than the disk"


class Container:
    """Only /world can be written. Commands start in /world/home, which is all that a user who is not `root` owns.

    With `keep`, /world is saved in that tar file after each command, and starts from it if it exists. `disk` is
    its size in bytes.
    """

    def __init__(
        self,
        image: str | None = None,
        *,
        root: bool = False,
        network: bool = False,
        disk: int | str = "16MB",
        memory: int | str = "256MB",
        cpus: float = 1.0,
        keep: Path | str | None = None,
    ) -> None:
        size, room = _size("disk", disk, _PAGE), _size("memory", memory, 16 * 1024**2)
        if size % _PAGE:
            raise ValueError(f"disk must be a whole number of pages, of {_PAGE} bytes each")
        if not 0.01 <= cpus < math.inf:
            raise ValueError("cpus must be 0.01 or more")
        self._disk = Disk(_FOLDER, size, size // _PAGE + _SPARE_ENTRIES)
        self.disk = size
        self._user = "0:0" if root else f"{_USER}:{_USER}"
        self._keep = None if keep is None else Path(keep)
        self._saved = self._keep.read_bytes() if self._keep and self._keep.exists() else _empty()
        try:
            if _weight(self._saved) > size:
                raise ValueError(f"the files in {keep} do not fit on a disk of {size:,} bytes")
        except tarfile.TarError:
            raise ValueError(f"{keep} is damaged") from None
        lent, home = LENT.get(), f"{_FOLDER}/home"
        with ExitStack() as undo:
            self._loop = asyncio.new_event_loop()
            undo.callback(self._loop.close)
            try:
                client = docker.from_env()
                undo.callback(client.close)
                name = image or (lent and lent.image) or STANDARD_IMAGE
                found = find_or_pull(client, name, lambda _: None, "Name an image that this engine has.")
            except (DockerException, OSError) as error:
                raise ConnectionError("the Docker engine cannot be reached") from error
            variables = {"HOME": home, "TMPDIR": home, "LANG": "C.UTF-8"}
            spec = WorldSpec(found, room + size, _PROCESSES, cpus, "/", variables, network, self._disk)
            self._world = World(client, spec)
            undo.callback(lambda: self._wait(self._world.remove()))
            self._wait(self._world.start((_FOLDER, _with_links_anchored(self._saved))))
            self._undo = undo.pop_all()
        if lent:
            lent.closing.callback(self.close)
            lent.containers += 1

    def _wait(self, work: Coroutine[None, None, T]) -> T:
        if self._loop.is_closed():
            work.close()
            raise ValueError("the container is closed")
        try:
            return self._loop.run_until_complete(work)
        except UnavailableError as error:
            raise ConnectionError(error.problem) from error

    def run(self, command: str, *, timeout: float = 60, stdin: str = "") -> dict[str, Any]:
        """Run a line in a new shell. Gives `stdout`, `stderr` and `return_code`, which is None if it timed out."""
        if not (isinstance(command, str) and isinstance(stdin, str)) or "\0" in command:
            raise ValueError("a command and its input must be text, and a command has no null character")
        line = ["sh", "-c", f'cd "$HOME" 2>/dev/null || cd {_FOLDER}; unset OLDPWD; exec "$@"', "sh", *shell(command)]
        ran = self._wait(self._world.run(line, timeout=timeout, keep=_KEPT_OUTPUT, user=self._user, stdin=stdin))
        unsaved = f"\n[not saved: {_UNCOPIED}]" if self._keep and self._copy() is None else ""
        return {"stdout": ran.out.text, "stderr": ran.err.text + unsaved, "return_code": ran.status}

    def files(self) -> dict[str, bytes]:
        """Each plain file under /world, by its full path. They are read from outside: nothing runs in the world."""
        if (archive := self._copy()) is None:
            raise ValueError(_UNCOPIED)
        found = {}
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    name = member.name.removeprefix("./").encode(errors="surrogateescape")
                    found[f"{_FOLDER}/{name.decode(errors='backslashreplace')}"] = file.read()
        return found

    def _copy(self) -> bytes | None:
        """A copy that could not be put back never takes the place of one that can."""
        archive = self._whole_archive()
        if archive and self._keep and archive != self._saved:
            write_atomically(self._keep, archive)
            self._saved = archive
        return archive

    def _whole_archive(self) -> bytes | None:
        disk = self._disk
        for _ in range(_TRIES):
            archive = self._wait(self._world.get(_FOLDER, disk.size + _TAR_OVERHEAD * disk.entries))
            with suppress(tarfile.TarError):  # it is cut short where a process shrinks the file that is being read
                return None if archive is None or _weight(archive) > disk.size else archive
        return None

    def close(self) -> None:
        """Remove it, with its processes. One that a `World` made is also removed when its episode ends."""
        self._undo.close()


def _size(name: str, value: int | str, least: int) -> int:
    try:
        size = amounts.size(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if size < least:
        raise ValueError(f"{name} must be {least:,} bytes or more")
    return size


def _weight(archive: bytes) -> int:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        links = sum(member.issym() and len(member.linkname) >= _LONG_LINK for member in tar)
        return _PAGE * (links + sum(math.ceil(member.size / _PAGE) for member in tar if member.isfile()))


def _with_links_anchored(archive: bytes) -> bytes:
    """The engine refuses to unpack a link that climbs out of the folder, but takes the same target as a full path."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(archive)) as old, tarfile.open(fileobj=buffer, mode="w") as new:
        for member in old:
            folder = posixpath.dirname(member.name) or "."
            if member.issym() and posixpath.normpath(f"{folder}/{member.linkname}").split("/")[0] == "..":
                member.linkname = posixpath.normpath(posixpath.join(_FOLDER, folder, member.linkname))
                member.pax_headers = {key: value for key, value in member.pax_headers.items() if key != "linkpath"}
            new.addfile(member, old.extractfile(member) if member.isfile() else None)
    return buffer.getvalue()


def _empty() -> bytes:
    buffer, home = io.BytesIO(), tarfile.TarInfo("home")
    home.type, home.mode, home.uid, home.gid = tarfile.DIRTYPE, 0o755, _USER, _USER
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(home)
    return buffer.getvalue()
