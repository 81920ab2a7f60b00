"""The Ray actor that runs on each node. It starts ordinary sandboxes there and moves their bytes without reading them.

The messages of its errors are shown at the driver after the node's address, so they call the node "it".
"""

import asyncio
import os
import subprocess
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from metaharness.core.errors import InfrastructureError
from metaharness.sandboxes.base import Sandbox, Streams
from metaharness.sandboxes.channel import START_SECONDS
from metaharness.sandboxes.cluster.recipe import Recipe, code_digest
from metaharness.sandboxes.docker import images
from metaharness.sandboxes.docker.engine import ENGINE_ERRORS
from metaharness.sandboxes.launch import Launch

# Ray sends data of this size with the call itself. More would go through its object store, which spills to disk.
CHUNK_BYTES = 64 * 1024
# Waits in the background for its input to close, and then removes the folder $0.
_REMOVE_AT_END_OF_INPUT = 'exec 3<&0; (cat <&3; sleep 1; rm -rf "$0") >/dev/null 2>&1 &'


class _Guest(NamedTuple):
    streams: Streams
    cleanup: AsyncExitStack


class SandboxActor:
    """Every method is a coroutine, so that Ray runs the calls side by side in one event loop.

    The driver gives each guest a number, by which it refers to the guest in later calls.
    """

    _sandbox: Sandbox

    def __init__(self) -> None:
        self._scratch = _make_scratch_folder()
        self._image_file = self._scratch / "image.tar"
        self._guests: dict[int, _Guest] = {}
        tempfile.tempdir = str(self._scratch)

    async def ping(self) -> None:
        pass

    async def code_digest(self) -> str:
        return code_digest()

    async def has_image(self, image: str) -> bool:
        try:
            return await asyncio.to_thread(images.has_image, image)
        except ENGINE_ERRORS:
            raise InfrastructureError("its Docker engine cannot be reached") from None

    async def receive_image_chunk(self, data: bytes) -> None:
        with self._image_file.open("ab") as file:
            await asyncio.to_thread(file.write, data)

    async def import_image(self) -> None:
        """Load the chunks that were received into this node's engine."""
        with self._image_file.open("rb") as file:
            self._image_file.unlink()
            await asyncio.to_thread(images.import_image, file)

    async def open(self, recipe: Recipe) -> None:
        self._sandbox = await recipe.open(self._scratch / "wheels")

    async def start(self, number: int, launch: Launch) -> bytes:
        """Start a guest and return its first bytes. No candidate's code has run yet, so a failure is this node's."""
        async with AsyncExitStack() as cleanup:
            streams = await cleanup.enter_async_context(self._sandbox.start(launch))
            first_bytes = b""
            with suppress(TimeoutError):
                async with asyncio.timeout(START_SECONDS):
                    first_bytes = await streams.reader.read(CHUNK_BYTES)
            if not first_bytes:
                raise InfrastructureError(f"its sandbox did not start ({streams.exit_message() or 'no reason given'})")
            self._guests[number] = _Guest(streams, cleanup.pop_all())
            return first_bytes

    async def read(self, number: int) -> bytes | str:
        """Return the guest's next bytes or, once it has ended, its exit message as text."""
        if number not in self._guests:  # Ray may let `stop` overtake this call.
            return ""
        streams = self._guests[number].streams
        data = await streams.reader.read(CHUNK_BYTES)
        if not data:
            return streams.exit_message()
        return data

    async def write(self, number: int, data: bytes) -> None:
        if number in self._guests:
            self._guests[number].streams.write(data)

    async def stop(self, number: int) -> None:
        await self._guests.pop(number).cleanup.aclose()


def _make_scratch_folder() -> Path:
    """Make a folder that is removed when this process ends.

    Ray kills an actor and its children without warning. So a grandchild does the removal, when a pipe from here closes.
    """
    folder = tempfile.mkdtemp(prefix="metaharness-")
    read_end, _write_end_left_open = os.pipe()
    subprocess.run(["sh", "-c", _REMOVE_AT_END_OF_INPUT, folder], stdin=read_end, start_new_session=True, check=True)
    os.close(read_end)
    return Path(folder)
