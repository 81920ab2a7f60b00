"""The driver's handle on one node's actor. Whatever goes wrong with it, the worker is lost, and for good."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import docker
import ray
from docker.errors import DockerException
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from metaharness.core.errors import MetaharnessError
from metaharness.core.interrupts import in_thread
from metaharness.sandboxes.base import Launch, LostError
from metaharness.sandboxes.cluster.actor import Sandboxes
from metaharness.sandboxes.cluster.recipe import Recipe
from metaharness.sandboxes.interpreter import SETUP_SECONDS

_FIRST_ANSWER_SECONDS = 60
_SILENT_SECONDS = 10  # Ray's own verdict on a silent node can take a minute
_IMAGE_CHUNK = 16 * 1024**2
_ACTOR: Any = ray.remote(Sandboxes)


class Node(NamedTuple):
    id: str
    address: str
    cpus: float


class Worker:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.launches: list[Launch] = []
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()  # with the reason
        self._actor: Any = None

    async def hire(self, recipe: Recipe, code: str) -> None:
        place = NodeAffinitySchedulingStrategy(self.node.id, soft=False)
        # Each open sandbox has a read waiting, and none of them may keep a ping from its turn.
        options = _ACTOR.options(scheduling_strategy=place, num_cpus=0, max_restarts=0, max_concurrency=10_000)
        self._actor = await in_thread(options.remote)
        await self.ping(_FIRST_ANSWER_SECONDS)
        self._pulse = asyncio.create_task(self._keep_pulse())
        if await self.call("code") != code:
            raise self._lose("its metaharness differs from this machine's")
        if recipe.config.image and not await self.call("has_image", recipe.config.image):
            await self._send_image(recipe.config.image)
        await self.call("open", recipe)

    async def call(self, method: str, *arguments: object) -> Any:
        if not self.lost.done():
            answer = getattr(self._actor, method).remote(*arguments).future()
            await asyncio.wait([_arrival(answer), self.lost], return_when=asyncio.FIRST_COMPLETED)
        if self.lost.done():
            raise self._lose(self.lost.result())
        try:
            return answer.result()
        except RayError as error:
            raise self._lose(_reason(error)) from None

    async def ping(self, patience: int = _SILENT_SECONDS) -> None:
        """Silence is counted in ticks and not by the clock, so that a stall on the driver loses no worker."""
        answer = asyncio.create_task(self.call("ping"))
        try:
            for _ in range(patience):
                if (await asyncio.wait([answer], timeout=1))[0]:
                    answer.result()
                    return
        finally:
            answer.cancel()
        raise self._lose(f"it did not answer for {patience}s")

    async def _keep_pulse(self) -> None:
        with suppress(LostError):
            while True:
                await asyncio.sleep(1)
                await self.ping()

    async def _send_image(self, image: str) -> None:
        try:
            chunks: Iterator[bytes] = await in_thread(
                lambda: docker.from_env(timeout=3600).api.get_image(image, _IMAGE_CHUNK)
            )
            async with asyncio.timeout(SETUP_SECONDS):  # the SDK sets no limit on reading a stream
                while chunk := await in_thread(partial(next, chunks, b"")):
                    await self.call("add_to_image", chunk)
        except (DockerException, OSError) as error:
            raise self._lose(f"the image cannot be copied to it ({error})") from None
        await self.call("load_image")

    def _lose(self, reason: str) -> LostError:
        if not self.lost.done():
            self.lost.set_result(reason)
            # It may only be slow, and still have sandboxes.
            threading.Thread(target=_dismiss, args=[self._actor], daemon=True).start()
        return LostError(f"the worker {self.node.address} was lost: {self.lost.result()}")


def _arrival(answer: Future[Any]) -> asyncio.Future[Any]:
    """Unlike `wrap_future`, this is silent about an answer that comes when nobody waits, or the loop has closed."""
    loop = asyncio.get_running_loop()
    arrived: asyncio.Future[None] = loop.create_future()

    def tell(_: object) -> None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(arrived.set_result, None)

    answer.add_done_callback(tell)
    return arrived


def _dismiss(actor: Any) -> None:
    with suppress(RayError):
        ray.kill(actor)


def _reason(error: RayError) -> str:
    if isinstance(error, RayTaskError):
        return error.cause.problem if isinstance(error.cause, MetaharnessError) else repr(error.cause)
    last = str(error).strip().rpartition("\n")[2]
    return (
        f"it cannot load metaharness ({last})" if last.startswith(("Import", "Module")) else "its process or node ended"
    )
