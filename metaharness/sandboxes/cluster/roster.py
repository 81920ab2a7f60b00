"""Which nodes work for this command: those that join later are taken on, and those that were lost are tried again."""

import asyncio
import logging
import os
import time
from contextlib import chdir, suppress

import ray
from ray.exceptions import AuthenticationError, RayError

from metaharness.core.errors import InfrastructureError, UnavailableError, UserError
from metaharness.core.events import Listener, Notice
from metaharness.core.interrupts import in_thread
from metaharness.core.resources import PACKAGE
from metaharness.sandboxes.base import Launch, LostError
from metaharness.sandboxes.cluster.recipe import Recipe, code_digest
from metaharness.sandboxes.cluster.worker import Node, Worker

_LOOK_SECONDS = 2
_RETRY_SECONDS = 60  # for a node that was passed over
_VACANT_SECONDS = 20  # how long sandboxes wait when the last worker is lost
_START_RAY = (
    "Run `ray start` on this machine, as the cluster's head or as one of its nodes. RAY_ADDRESS picks a cluster."
)


def _join() -> None:
    address = os.environ.get("RAY_ADDRESS") or "auto"
    if address == "local" or "://" in address:  # the one would start a cluster, and the other is Ray Client
        raise UserError(f"RAY_ADDRESS is {address}, and not the HOST:PORT of a cluster's head", _START_RAY)
    try:
        # Ray puts the working directory on the workers' sys.path, so that must be a folder without modules.
        with chdir(PACKAGE / "templates"):
            ray.init(address, ignore_reinit_error=True, log_to_driver=False, logging_level=logging.CRITICAL)
    except AuthenticationError:
        fix = "Put the cluster's token in ~/.ray/auth_token, or in RAY_AUTH_TOKEN."
        raise UserError("the Ray cluster's token is missing or wrong", fix) from None
    except (ConnectionError, RuntimeError, ValueError, RayError) as error:
        raise InfrastructureError(
            f"no Ray cluster can be joined: {str(error).partition('. ')[0]}", _START_RAY
        ) from None


def _nodes() -> list[Node]:
    alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    found = (Node(node["NodeID"], node["NodeManagerAddress"], node["Resources"].get("CPU", 0)) for node in alive)
    return [node for node in found if node.cpus]


class Roster:
    def __init__(self, recipe: Recipe, emit: Listener) -> None:
        self._recipe = recipe
        self._code = code_digest()
        self._emit = emit
        self._hired: dict[Node, Worker] = {}
        self._tasks: dict[Node, asyncio.Task[None]] = {}
        self._last_loss = 0.0
        self.passed_over: dict[Node, str] = {}

    @property
    def workers(self) -> list[Worker]:
        return [worker for worker in self._hired.values() if not worker.lost.done()]

    async def open(self) -> None:
        await in_thread(_join)  # in the main thread, Ray would take over SIGTERM
        nodes = await in_thread(_nodes)
        self._take_on(nodes)
        while not all(node in self._hired or node in self.passed_over for node in nodes):
            await asyncio.sleep(0.05)
            self._take_on([])
        if not self.workers:
            reasons = "".join(f"\n{node.address}: {reason}" for node, reason in self.passed_over.items())
            fix = "A worker needs CPUs in Ray, and this machine's metaharness, Python and kind of sandbox."
            raise InfrastructureError(f"no node of the Ray cluster can run harnesses{reasons}", fix)
        self._watcher = asyncio.create_task(self._watch())

    async def choose(self, launch: Launch) -> Worker:
        """Where this harness has the fewest sandboxes for each CPU, and then where all have."""

        def load(worker: Worker) -> tuple[float, float]:
            same = sum(other.source is launch.source for other in worker.launches)
            return same / worker.node.cpus, len(worker.launches) / worker.node.cpus

        while not self.workers:
            await asyncio.sleep(0.1)
            if not self.workers and time.monotonic() > self._last_loss + _VACANT_SECONDS:
                raise UnavailableError("the Ray cluster has no worker left", "Start one, or see `ray status`.")
        return min(self.workers, key=load)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(RayError):
                self._take_on(await in_thread(_nodes))

    def _take_on(self, nodes: list[Node]) -> None:
        for node in [node for node, task in self._tasks.items() if task.done()]:
            self._tasks.pop(node).result()
        self._tasks |= {node: asyncio.create_task(self._employ(node)) for node in nodes if node not in self._tasks}

    async def _employ(self, node: Node) -> None:
        """Lasts for as long as the node is not to be tried again."""
        worker = Worker(node)
        try:
            await worker.hire(self._recipe, self._code)
        except LostError:
            # Ray lists a dead node for a while, and its loss has been told already.
            if node not in self._hired and node not in self.passed_over:
                self._emit(Notice(f"The node {node.address} is passed over: {worker.lost.result()}."))
            self.passed_over[node] = worker.lost.result()
            await asyncio.sleep(_RETRY_SECONDS)
            return
        self._hired[node] = worker
        self.passed_over.pop(node, None)
        reason = await asyncio.shield(worker.lost)
        self._last_loss = time.monotonic()
        self._emit(Notice(f"The worker {node.address} was lost: {reason}. Its episodes run again."))
