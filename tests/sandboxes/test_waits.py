"""No wait is without a limit, and nothing outlives a command, whenever it is cancelled."""

import asyncio
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

import docker
import psutil
import pytest
from conftest import ROOT, slow
from docker.errors import ImageNotFound
from support.project import eventually, harness

from metaharness.core import janitor
from metaharness.core.config import SandboxConfig
from metaharness.core.errors import InfrastructureError, UnavailableError
from metaharness.sandboxes import open_sandbox
from metaharness.sandboxes.channel import start_guest
from metaharness.sandboxes.docker import images, world
from metaharness.sandboxes.shared import host_python
from metaharness.sandboxes.shared.child_process import spawn

# Like a bubblewrap that is starting, it has a fork that holds the pipes, ignores them and does not die with it.
FORKS = ["sh", "-c", "(sleep 600 & echo $! > new; mv new fork); exec sleep 600"]


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def kill(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def containers():
    labels = [f"{name}={value}" for name, value in janitor.label().items()]
    return docker.from_env().api.containers(all=True, filters={"label": labels})


async def stay_in(context):
    async with context:
        await asyncio.Event().wait()


async def cancel_until_done(task):
    """Cancels again and again, as a failing task group, a time limit and Ctrl-C together can."""
    async with asyncio.timeout(60):
        while task.cancel():
            await asyncio.sleep(0.001)
    assert task.cancelled()


@pytest.mark.parametrize("turns", range(1, 13))
def test_a_start_that_is_cancelled_at_any_turn_of_the_loop_ends_and_leaves_no_fork(tmp_path, turns):
    async def main():
        task = asyncio.create_task(stay_in(spawn(FORKS, {"PATH": os.environ["PATH"]}, tmp_path)))
        for _ in range(turns):
            await asyncio.sleep(0)
        assert eventually((tmp_path / "fork").exists)  # the loop stands still meanwhile
        fork = int((tmp_path / "fork").read_text())
        try:
            task.cancel()
            await asyncio.wait([task], timeout=10)
            assert task.cancelled()
            assert eventually(lambda: not is_running(fork), 10)
        finally:
            kill(fork)

    asyncio.run(main())


@pytest.mark.parametrize("sandbox", ["process", "bubblewrap", slow("docker")], indirect=True)
def test_a_sandbox_that_is_cancelled_while_it_starts_leaves_nothing(tmp_path, sandbox):
    async def main():
        opened = await open_sandbox(SandboxConfig.parse(**sandbox), tmp_path, [], print)
        before = set(psutil.Process().children())
        for delay in (0, 0.001, 0.003, 0.01, 0.03, 0.1):
            task = asyncio.create_task(stay_in(start_guest(opened, "harness")))
            await asyncio.sleep(delay)
            await cancel_until_done(task)
        assert set(psutil.Process().children()) <= before

    asyncio.run(main())
    if sandbox["kind"] == "docker":
        assert eventually(lambda: not containers())


def test_a_world_is_removed_though_its_start_and_its_removal_are_cancelled(image):
    async def main():
        made = world.WorldContainer(docker.from_env(), world.WorldSpec(image, memory=2**26, processes=16))
        for step in (made.start, made.remove):
            task = asyncio.create_task(step())
            await asyncio.sleep(0)
            await cancel_until_done(task)
        assert made.container
        assert not containers()

    asyncio.run(main())


def test_a_connection_to_a_container_is_closed_without_a_collection(image):
    async def main():
        made = world.WorldContainer(docker.from_env(), world.WorldSpec(image, memory=2**26, processes=16))
        try:
            await made.start()
            await made.run(["true"], timeout=60, keep=0)
        finally:
            await made.remove()

    def handed_over():
        return [item for item in gc.get_objects() if type(item) is socket.SocketIO and "_response" in vars(item)]

    gc.collect()
    gc.disable()
    try:
        before = len(handed_over())
        asyncio.run(main())
        assert len(handed_over()) <= before
    finally:
        gc.enable()


def test_a_frozen_sandbox_does_not_outlive_a_killed_search(project, tmp_path):
    """A sandbox that is stopped cannot see its input close, and neither can a bubblewrap that is starting."""
    record = tmp_path / "episode"
    lines = [f"os.symlink(str(os.getpid()), {str(record)!r})", "time.sleep(600)"]
    project.write("harness/harness.py", harness(*lines, top="import os, time"))
    project.configure(search={"concurrency": 1})
    with project.start("search", "--candidates", 0) as search:
        try:
            assert eventually(record.is_symlink)
            episode = psutil.Process(int(record.readlink().name))
            family = [episode, *episode.parents()[:2]]
            family[-1].suspend()
        finally:
            search.kill()
    try:
        next_command = "from metaharness.core import janitor; janitor.scratch().cleanup()"  # clears abandoned folders
        subprocess.run([sys.executable, "-c", next_command], check=True)
        assert eventually(lambda: not any(is_running(member.pid) for member in family))
    finally:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@pytest.fixture
def never():
    """A call that does not return during the test."""
    over = threading.Event()
    yield lambda *_, **__: over.wait()
    over.set()


def test_an_engine_that_goes_silent_is_given_up(monkeypatch, never):
    def absent(name):
        raise ImageNotFound(name)

    monkeypatch.setattr(images, "SETUP_SECONDS", 0.05)
    monkeypatch.setattr(world, "_ENGINE_SECONDS", 0.05)
    client = SimpleNamespace(
        images=SimpleNamespace(get=absent, pull=never, build=never), api=SimpleNamespace(get_archive=never)
    )
    with pytest.raises(InfrastructureError, match="pull"):
        images.find_or_pull(client, "image", print, "")
    with pytest.raises(InfrastructureError, match="build"):
        images.build(client, "image")
    with pytest.raises(UnavailableError):
        asyncio.run(world.WorldContainer(client, world.WorldSpec("image", memory=1, processes=1)).read("/file"))


def test_an_installer_that_hangs_is_ended(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(host_python, "SETUP_SECONDS", 0.2)
    monkeypatch.setattr(host_python, "_installers", lambda: [["sh", "-c", "sleep 600", "sh"]])
    with pytest.raises(InfrastructureError, match="installation"):
        host_python.prepare_host_python(["anything"], tmp_path)


@pytest.mark.slow
def test_a_search_behind_a_refusing_proxy_ends_by_itself(bubblewrap):
    command = [sys.executable, "-m", "evals.refusing_proxy", "--runs", "3"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
