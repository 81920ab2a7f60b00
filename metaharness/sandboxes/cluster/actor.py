"""What runs on a worker: it starts ordinary sandboxes there and moves their bytes, which it never interprets."""

import asyncio
import os
import subprocess
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import docker
from docker.errors import DockerException, ImageNotFound

from metaharness.core.errors import InfrastructureError
from metaharness.core.trees import write_tree
from metaharness.sandboxes import open_sandbox
from metaharness.sandboxes.base import Launch, Sandbox, Streams
from metaharness.sandboxes.channel import START_SECONDS
from metaharness.sandboxes.cluster.recipe import Recipe, code_digest

CHUNK = 64 * 1024  # Ray sends so little with the call itself, and not through its object store, which spills to disk


def _scratch_folder() -> Path:
    """Removed when this process ends. Ray ends it with no warning, and its children too, so a grandchild does that."""
    folder = tempfile.mkdtemp(prefix="metaharness-")
    script = 'exec 3<&0; (cat <&3; sleep 1; rm -rf "$0") >/dev/null 2>&1 &'
    reader, _held = os.pipe()
    subprocess.run(["sh", "-c", script, folder], stdin=reader, start_new_session=True, check=True)
    os.close(reader)
    return Path(folder)


class Sandboxes:
    """Every method is a coroutine, so that Ray runs them side by side in one event loop."""

    _sandbox: Sandbox

    def __init__(self) -> None:
        self._scratch = _scratch_folder()
        tempfile.tempdir = str(self._scratch)
        self._running: dict[int, tuple[Streams, AsyncExitStack]] = {}

    async def ping(self) -> None:
        pass

    async def code(self) -> str:
        return code_digest()

    async def has_image(self, image: str) -> bool:
        try:
            await asyncio.to_thread(lambda: docker.from_env().images.get(image))
        except ImageNotFound:
            return False
        except (DockerException, OSError):
            raise InfrastructureError("its Docker engine cannot be reached") from None
        return True

    async def add_to_image(self, data: bytes) -> None:
        with (self._scratch / "image.tar").open("ab") as file:
            await asyncio.to_thread(file.write, data)

    async def load_image(self) -> None:
        path = self._scratch / "image.tar"
        with path.open("rb") as file:
            path.unlink()
            await asyncio.to_thread(lambda: docker.from_env(timeout=3600).images.load(file))

    async def open(self, recipe: Recipe) -> None:
        folder = self._scratch / "wheels"
        write_tree(recipe.wheels, folder)
        self._sandbox = await open_sandbox(recipe.config, folder, recipe.private, lambda event: None)
        if difference := recipe.difference(self._sandbox):
            raise InfrastructureError(difference)

    async def start(self, number: int, launch: Launch) -> bytes:
        """The sandbox's greeting. No candidate code has run by then, so without one the fault is this worker's."""
        async with AsyncExitStack() as stack:
            streams = await stack.enter_async_context(self._sandbox.start(launch))
            with suppress(TimeoutError):
                async with asyncio.timeout(START_SECONDS):
                    greeting = await streams.reader.read(CHUNK)
                if greeting:
                    self._running[number] = streams, stack.pop_all()
                    return greeting
            raise InfrastructureError(f"its sandbox did not start ({streams.last_words() or 'no reason given'})")

    async def read(self, number: int) -> bytes | str:
        """The next bytes or, once the sandbox has ended, its last words."""
        if number not in self._running:  # Ray may let `stop` overtake
            return ""
        streams, _ = self._running[number]
        return await streams.reader.read(CHUNK) or streams.last_words()

    async def write(self, number: int, data: bytes) -> None:
        if number in self._running:
            self._running[number][0].write(data)

    async def stop(self, number: int) -> None:
        await self._running.pop(number)[1].aclose()
