"""`metaharness.Container`: a Docker container for the `World` of a Python task. This class is public."""

import asyncio
import io
import math
import posixpath
import tarfile
from collections.abc import Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import docker

from metaharness.core import amounts
from metaharness.core.errors import UnavailableError
from metaharness.core.files.writing import write_atomically
from metaharness.sandboxes.docker import podman
from metaharness.sandboxes.docker.engine import ENGINE_ERRORS, UNREACHABLE
from metaharness.sandboxes.docker.episode_resources import CURRENT_EPISODE
from metaharness.sandboxes.docker.images import STANDARD_IMAGE, find_or_pull
from metaharness.sandboxes.docker.world import Disk, WorldContainer, WorldSpec, shell

T = TypeVar("T")

_DISK_PATH = "/world"
_HOME = f"{_DISK_PATH}/home"
_USER_ID = 1000
_RUN_IN_HOME = ["sh", "-c", f'cd "$HOME" 2>/dev/null || cd {_DISK_PATH}; unset OLDPWD; exec "$@"', "sh"]
_MAX_PROCESSES = 128
_MIN_MEMORY = 16 * 1024**2
_KEPT_OUTPUT_BYTES = 64 * 1024

_PAGE_BYTES = 4096
_SPARE_ENTRIES = 16  # Folders and empty files take no page, so a disk has a few more entries than pages.
_LONG_LINK_LENGTH = 128  # A link whose target is at least this long takes a page.
_TAR_BYTES_PER_ENTRY = 8192  # The overhead in a tar of an entry with the longest possible name.
_COPY_ATTEMPTS = 5
_CANNOT_COPY = "the files keep changing while they are read, or are sparse and longer than the disk"


class Container:
    """A container in which only /world can be written. Its methods block.

    Commands start in /world/home. They run as an ordinary user who owns only that folder, unless `root` is set. `image`
    defaults to the sandbox's image. `disk` is the size of /world, and the attribute `disk` gives it in bytes.

    With `keep`, /world is saved to that tar file after each command, and starts from the file if it exists.

    Bad arguments raise ValueError, and a failure of the Docker engine raises ConnectionError.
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
        disk_bytes = _parse_size("disk", disk, minimum=_PAGE_BYTES)
        memory_bytes = _parse_size("memory", memory, minimum=_MIN_MEMORY)
        if disk_bytes % _PAGE_BYTES:
            raise ValueError(f"disk must be a whole number of pages, of {_PAGE_BYTES} bytes each")
        if not 0.01 <= cpus < math.inf:
            raise ValueError("cpus must be 0.01 or more")

        self.disk = disk_bytes
        self._disk = Disk(_DISK_PATH, disk_bytes, entries=disk_bytes // _PAGE_BYTES + _SPARE_ENTRIES)
        self._user = "0:0" if root else f"{_USER_ID}:{_USER_ID}"
        self._keep = None if keep is None else Path(keep)
        self._saved = _load_disk(self._keep, disk_bytes)

        episode = CURRENT_EPISODE.get()
        if episode and not image:
            image = episode.image
        with ExitStack() as cleanup:
            self._loop = asyncio.new_event_loop()
            cleanup.callback(self._loop.close)
            try:
                client = docker.from_env()
                cleanup.callback(client.close)
                if keep and podman.is_podman(client.api):
                    raise ValueError("`keep` needs Docker, because Podman drops the owners of the files that it copies")
                fix = "Name an image that this engine has."
                image_id = find_or_pull(client, image or STANDARD_IMAGE, lambda event: None, fix)
            except ENGINE_ERRORS as error:
                raise ConnectionError(UNREACHABLE) from error
            spec = WorldSpec(
                image=image_id,
                memory=memory_bytes + disk_bytes,  # The disk is in memory, and counts towards the limit.
                processes=_MAX_PROCESSES,
                cpus=cpus,
                workdir="/",
                variables={"HOME": _HOME, "TMPDIR": _HOME, "LANG": "C.UTF-8"},
                network=network,
                disk=self._disk,
            )
            self._world = WorldContainer(client, spec)
            cleanup.callback(lambda: self._wait(self._world.remove()))
            self._wait(self._world.start((_DISK_PATH, _with_absolute_outward_links(self._saved))))
            self._cleanup = cleanup.pop_all()
        if episode:
            episode.cleanup.callback(self.close)
            episode.container_count += 1

    def run(self, command: str, *, timeout: float = 60, stdin: str = "") -> dict[str, Any]:
        """Run a line in a new shell. Return `stdout`, `stderr` and `return_code`, which is None after a timeout."""
        if not isinstance(command, str) or not isinstance(stdin, str) or "\0" in command:
            raise ValueError("a command and its input must be text, and a command has no null character")
        words = [*_RUN_IN_HOME, *shell(command)]
        running = self._world.run(words, timeout=timeout, keep=_KEPT_OUTPUT_BYTES, user=self._user, stdin=stdin)
        result = self._wait(running)
        stderr = result.err.text
        if self._keep and self._copy_and_save_disk() is None:
            stderr += f"\n[not saved: {_CANNOT_COPY}]"
        return {"stdout": result.out.text, "stderr": stderr, "return_code": result.status}

    def files(self) -> dict[str, bytes]:
        """Return each plain file under /world, by its full path. Nothing runs in the container to read them."""
        archive = self._copy_and_save_disk()
        if archive is None:
            raise ValueError(_CANNOT_COPY)
        files = {}
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            for member in tar:
                file = tar.extractfile(member) if member.isfile() else None
                if file:
                    raw_name = member.name.removeprefix("./").encode(errors="surrogateescape")
                    files[f"{_DISK_PATH}/{raw_name.decode(errors='backslashreplace')}"] = file.read()
        return files

    def close(self) -> None:
        """Remove the container with its processes. One that a `World` made is also removed when its episode ends."""
        self._cleanup.close()

    def _wait(self, work: Coroutine[None, None, T]) -> T:
        if self._loop.is_closed():
            work.close()
            raise ValueError("the container is closed")
        try:
            return self._loop.run_until_complete(work)
        except UnavailableError as error:
            raise ConnectionError(error.problem) from error

    def _copy_and_save_disk(self) -> bytes | None:
        """Copy the disk, and save the copy to `keep`. If the copy fails, the last good one stays in that file."""
        archive = self._copy_disk()
        if archive and self._keep and archive != self._saved:
            write_atomically(self._keep, archive)
            self._saved = archive
        return archive

    def _copy_disk(self) -> bytes | None:
        """Return the disk as a tar, or None if no copy can be made that would fit back on the disk."""
        max_tar_bytes = self._disk.size + _TAR_BYTES_PER_ENTRY * self._disk.entries
        for _ in range(_COPY_ATTEMPTS):
            archive = self._wait(self._world.get(_DISK_PATH, max_tar_bytes))
            if archive is None:
                return None
            try:
                fits = _disk_usage(archive) <= self._disk.size
            except tarfile.TarError:  # The tar is cut short if a process shrinks the file that is being read.
                continue
            return archive if fits else None
        return None


def _parse_size(name: str, value: int | str, minimum: int) -> int:
    try:
        size = amounts.size(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if size < minimum:
        raise ValueError(f"{name} must be {minimum:,} bytes or more")
    return size


def _load_disk(keep: Path | None, disk_bytes: int) -> bytes:
    """Return the tar that the disk starts from."""
    if keep is None or not keep.exists():
        return _empty_disk()
    archive = keep.read_bytes()
    try:
        usage = _disk_usage(archive)
    except tarfile.TarError:
        raise ValueError(f"{keep} is damaged") from None
    if usage > disk_bytes:
        raise ValueError(f"the files in {keep} do not fit on a disk of {disk_bytes:,} bytes")
    return archive


def _empty_disk() -> bytes:
    """Return a tar that holds only the user's home folder."""
    home = tarfile.TarInfo("home")
    home.type = tarfile.DIRTYPE
    home.mode = 0o755
    home.uid = _USER_ID
    home.gid = _USER_ID
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(home)
    return buffer.getvalue()


def _disk_usage(archive: bytes) -> int:
    """Return the bytes that a tar's contents take on the disk, which gives out whole pages."""
    pages = 0
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if member.isfile():
                pages += math.ceil(member.size / _PAGE_BYTES)
            elif member.issym() and len(member.linkname) >= _LONG_LINK_LENGTH:
                pages += 1
    return pages * _PAGE_BYTES


def _with_absolute_outward_links(archive: bytes) -> bytes:
    """Rewrite each relative link that leads out of the disk. The engine unpacks such a link only as a full path."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(archive)) as old, tarfile.open(fileobj=buffer, mode="w") as new:
        for member in old:
            if member.issym():
                _make_absolute_if_outward(member)
            new.addfile(member, old.extractfile(member) if member.isfile() else None)
    return buffer.getvalue()


def _make_absolute_if_outward(link: tarfile.TarInfo) -> None:
    folder = posixpath.dirname(link.name) or "."
    target = posixpath.normpath(f"{folder}/{link.linkname}")
    if target.split("/")[0] == "..":
        link.linkname = posixpath.normpath(posixpath.join(_DISK_PATH, folder, link.linkname))
        # A long target is also in this header, which would override the new one.
        link.pax_headers = {key: value for key, value in link.pax_headers.items() if key != "linkpath"}
