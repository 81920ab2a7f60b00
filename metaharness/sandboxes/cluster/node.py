"""The driver's connection to the actor on one node."""

import asyncio
import logging
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from metaharness.core.errors import MetaharnessError
from metaharness.core.interrupts import in_thread
from metaharness.sandboxes.base import NodeLostError
from metaharness.sandboxes.cluster.actor import SandboxActor
from metaharness.sandboxes.cluster.recipe import Recipe
from metaharness.sandboxes.docker.engine import ENGINE_ERRORS
from metaharness.sandboxes.docker.images import export_image
from metaharness.sandboxes.launch import Launch
from metaharness.sandboxes.shared.packages import SETUP_SECONDS

logger = logging.getLogger(__name__)

_FIRST_PING_SECONDS = 60
_PING_SECONDS = 10  # Ray itself can take a minute to declare a silent node dead.
# Each running guest has a `read` call waiting, and those must never keep a ping from running.
_MAX_CONCURRENT_CALLS = 10_000
_REMOTE_ACTOR: Any = ray.remote(SandboxActor)


class Node(NamedTuple):
    """A machine of the cluster, as Ray lists it."""

    id: str
    address: str
    cpus: float


class NodeConnection:
    """Calls the `SandboxActor` on one node.

    Whatever goes wrong, the connection is lost for good, and every call then raises `NodeLostError`.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        # The launches of the guests that are running on the node.
        self.launches: list[Launch] = []
        # Resolves to the reason when the connection is lost.
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._actor: Any = None

    async def open(self, recipe: Recipe, driver_code_digest: str) -> None:
        """Start the actor, and have it open the driver's sandbox."""
        actor_class = _REMOTE_ACTOR.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.node.id, soft=False),
            num_cpus=0,
            max_restarts=0,
            max_concurrency=_MAX_CONCURRENT_CALLS,
        )
        self._actor = await in_thread(actor_class.remote)
        await self.ping(_FIRST_PING_SECONDS)
        self._heartbeat = asyncio.create_task(self._ping_until_lost())
        if await self.call("code_digest") != driver_code_digest:
            raise self._mark_lost("its metaharness differs from this machine's")
        if recipe.image and not await self.call("has_image", recipe.image):
            await self._send_image(recipe.image)
        await self.call("open", recipe)

    async def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the actor and return its result. Stop waiting as soon as the connection is lost."""
        if not self.lost.done():
            answer = getattr(self._actor, method).remote(*arguments).future()
            await asyncio.wait([_when_done(answer), self.lost], return_when=asyncio.FIRST_COMPLETED)
        if self.lost.done():
            raise self._mark_lost(self.lost.result())
        try:
            return answer.result()
        except RayError as error:
            raise self._mark_lost(_describe(error)) from None

    async def ping(self, timeout: int = _PING_SECONDS) -> None:
        """Raise `NodeLostError` unless the actor answers within `timeout` seconds."""
        answer = asyncio.create_task(self.call("ping"))
        try:
            # The seconds are counted one by one and not read off the clock, so a stall of the driver loses no node.
            for _ in range(timeout):
                await asyncio.wait([answer], timeout=1)
                if answer.done():
                    answer.result()
                    return
        finally:
            answer.cancel()
        raise self._mark_lost(f"it did not answer for {timeout}s")

    async def _ping_until_lost(self) -> None:
        with suppress(NodeLostError):
            while True:
                await asyncio.sleep(1)
                await self.ping()

    async def _send_image(self, image: str) -> None:
        logger.info("Copying the image %s to the node %s", image, self.node.address)
        try:
            chunks = await in_thread(lambda: export_image(image))
            async with asyncio.timeout(SETUP_SECONDS):  # The SDK sets no limit on reading a stream.
                while True:
                    chunk = await in_thread(lambda: next(chunks, b""))
                    if not chunk:
                        break
                    await self.call("receive_image_chunk", chunk)
        except ENGINE_ERRORS as error:
            raise self._mark_lost(f"the image cannot be copied to it ({error})") from None
        await self.call("import_image")

    def _mark_lost(self, reason: str) -> NodeLostError:
        """Give the node up, and return the error to raise. The first reason is the one that is kept."""
        if not self.lost.done():
            self.lost.set_result(reason)
            # The actor is killed because it may only be slow, and may still have sandboxes running.
            threading.Thread(target=_kill_actor, args=[self._actor], daemon=True).start()
        return NodeLostError(f"the worker {self.node.address} was lost: {self.lost.result()}")


def _when_done(answer: Future[Any]) -> asyncio.Future[Any]:
    """Return a future that resolves when `answer` does.

    Unlike `asyncio.wrap_future`, it stays quiet if the answer comes when nobody waits or the loop has closed.
    """
    loop = asyncio.get_running_loop()
    done: asyncio.Future[None] = loop.create_future()

    def notify(_: object) -> None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(done.set_result, None)

    answer.add_done_callback(notify)
    return done


def _kill_actor(actor: Any) -> None:
    with suppress(RayError):
        ray.kill(actor)


def _describe(error: RayError) -> str:
    """Say for the user why a call to a node failed."""
    if isinstance(error, RayTaskError):
        if isinstance(error.cause, MetaharnessError):
            return error.cause.problem
        return repr(error.cause)
    # When an actor cannot be created, Ray gives the cause only as a traceback in its message.
    last_line = str(error).strip().rpartition("\n")[2]
    if last_line.startswith(("Import", "Module")):
        return f"it cannot load metaharness ({last_line})"
    return "its process or node ended"
