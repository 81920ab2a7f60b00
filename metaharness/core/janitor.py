"""Clears up after a process, also after kill -9: its scratch folders, its children and its containers.

A process keeps its scratch in one folder, on which it holds a lock. A janitor waits for it to end. If that is killed
too, the next process finds the folder unlocked. This file is also the janitor's script, and imports nothing of ours.
"""

import atexit
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_PREFIX = "metaharness-run-"
_LABEL = "metaharness.run"
_ALIVE, _ENGINE, _CHILD = "alive", "engine", "child-"
_SWEEPS = 3  # the engine may still be making a container that was asked for just before the kill
_starting = threading.Lock()


def scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="metaharness-", dir=_folder(), ignore_cleanup_errors=True)


def label() -> dict[str, str]:
    """What marks a container as this process's."""
    folder = _folder()
    if not (folder / _ENGINE).exists():
        (folder / _ENGINE).write_text(_engine())
    return {_LABEL: folder.name}


@contextmanager
def watching(child: int) -> Iterator[None]:
    """If this process ends inside the context, the janitor kills that child and its family."""
    mark = _folder() / f"{_CHILD}{child}"
    mark.touch()
    try:
        yield
    finally:
        mark.unlink(missing_ok=True)


def _engine() -> str:
    return os.environ.get("DOCKER_HOST", "")


def _folder() -> Path:
    with _starting:
        folder = _hire(os.getpid())
        folder.mkdir(0o700, exist_ok=True)  # a long search outlasts the system's tidying of old files
        return folder


@cache
def _hire(pid: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.urandom(4).hex()}"))
    lock = os.open(folder, os.O_RDONLY)  # the janitor shares it, so that no other clears the folder before it has
    fcntl.flock(lock, fcntl.LOCK_EX)
    (folder / _ALIVE).touch()
    command, nothing = [sys.executable, "-P", __file__, str(folder)], subprocess.DEVNULL
    janitor = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=nothing, stderr=nothing, cwd="/", start_new_session=True, pass_fds=[lock]
    )
    atexit.register(_dismiss, janitor, pid)
    return folder


def _dismiss(janitor: "subprocess.Popen[bytes]", pid: int) -> None:
    if os.getpid() == pid:
        with suppress(subprocess.TimeoutExpired):
            janitor.communicate(b"done\n", timeout=3)


def _remove_containers(folder: Path, sweeps: int) -> bool:
    """False if they must be left for another time."""
    if not (folder / _ENGINE).exists():
        return True
    if (folder / _ENGINE).read_text() != _engine():
        return False
    import docker
    from docker.errors import APIError, DockerException

    try:
        api = docker.from_env(timeout=20).api
        for sweep in range(sweeps):
            time.sleep(sweep)
            for container in api.containers(all=True, filters={"label": f"{_LABEL}={folder.name}"}):
                with suppress(APIError):  # it may be removing itself
                    api.remove_container(container["Id"], force=True, v=True)
    except (DockerException, OSError):
        return False
    return True


def _clear(folder: Path, sweeps: int) -> None:
    for inner in folder.glob("metaharness-*"):
        shutil.rmtree(inner, ignore_errors=True)
    if _remove_containers(folder, sweeps):
        shutil.rmtree(folder, ignore_errors=True)


def _clear_abandoned(folder: Path) -> None:
    """Raises OSError if it is not a folder, or is in use. Only one that has been locked is marked as alive."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid == os.geteuid() and (folder / _ALIVE).exists():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _clear(folder, 1)
    finally:
        os.close(descriptor)


def kill_family(pid: int) -> None:
    """Kills a process, its descendants and the process group that it leads, if it leads one."""
    import psutil

    family = []
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        family = [*parent.children(recursive=True), parent]
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


def _serve(own: Path) -> None:
    for folder in own.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            _clear_abandoned(folder)
    orderly = sys.stdin.readline()  # empty if the process that holds the other end was killed
    time.sleep(0 if orderly else 1)  # its sandboxes are still ending
    for mark in own.glob(f"{_CHILD}*"):  # not in abandoned folders, whose ids other processes may have by now
        kill_family(int(mark.name.removeprefix(_CHILD)))
    _clear(own, 1 if orderly else _SWEEPS)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
