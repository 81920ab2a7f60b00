"""Tracks which nodes run sandboxes for this command. Nodes that join later are added, and lost ones are retried."""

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
from metaharness.sandboxes.base import NodeLostError
from metaharness.sandboxes.cluster.node import Node, NodeConnection
from metaharness.sandboxes.cluster.recipe import Recipe, code_digest
from metaharness.sandboxes.launch import Launch

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2  # How often the cluster's nodes are listed.
_RETRY_SECONDS = 60  # How long until a skipped node is tried again.
_NO_NODES_SECONDS = 20  # How long a start waits for a new node after the last one was lost.
_START_RAY = (
    "Run `ray start` on this machine, as the cluster's head or as one of its nodes. RAY_ADDRESS picks a cluster."
)


class NodePool:
    """The nodes that have opened the recipe's sandbox."""

    def __init__(self, recipe: Recipe, emit: Listener) -> None:
        # The nodes that could not open the sandbox, with the reason for each.
        self.skipped: dict[Node, str] = {}
        self._recipe = recipe
        self._code_digest = code_digest()
        self._emit = emit
        self._connections: dict[Node, NodeConnection] = {}  # This includes the lost ones.
        self._tasks: dict[Node, asyncio.Task[None]] = {}
        self._last_loss_time = 0.0

    @property
    def live(self) -> list[NodeConnection]:
        """The connections that can start a guest now."""
        return [connection for connection in self._connections.values() if not connection.lost.done()]

    async def open(self) -> None:
        """Join the cluster, and wait until each of its nodes is connected or skipped."""
        await in_thread(_join_cluster)  # In the main thread, Ray would take over SIGTERM.
        nodes = await in_thread(_list_nodes)
        self._connect_new(nodes)
        while not all(node in self._connections or node in self.skipped for node in nodes):
            await asyncio.sleep(0.05)
            self._collect_finished_tasks()
        if not self.live:
            lines = ["no node of the Ray cluster can run harnesses"]
            lines += [f"{node.address}: {reason}" for node, reason in self.skipped.items()]
            fix = "A worker needs CPUs in Ray, and this machine's metaharness, Python and kind of sandbox."
            raise InfrastructureError("\n".join(lines), fix)
        self._watcher = asyncio.create_task(self._watch_for_nodes())

    async def choose(self, launch: Launch) -> NodeConnection:
        """Return the node with the fewest guests of this harness for each CPU, and then the fewest guests in all."""

        def load(connection: NodeConnection) -> tuple[float, float]:
            same_harness = sum(other.source is launch.source for other in connection.launches)
            return same_harness / connection.node.cpus, len(connection.launches) / connection.node.cpus

        while not self.live:
            await asyncio.sleep(0.1)
            if not self.live and time.monotonic() > self._last_loss_time + _NO_NODES_SECONDS:
                raise UnavailableError("the Ray cluster has no worker left", "Start one, or see `ray status`.")
        return min(self.live, key=load)

    async def _watch_for_nodes(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(RayError):
                nodes = await in_thread(_list_nodes)
                self._collect_finished_tasks()
                self._connect_new(nodes)

    def _collect_finished_tasks(self) -> None:
        """Forget the tasks that have ended, so that their nodes can be tried again. Pass on what they raised."""
        for node, task in list(self._tasks.items()):
            if task.done():
                del self._tasks[node]
                task.result()

    def _connect_new(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node not in self._tasks:
                self._tasks[node] = asyncio.create_task(self._use_node(node))

    async def _use_node(self, node: Node) -> None:
        """Connect to a node, and return only when it is time to try that node again."""
        connection = NodeConnection(node)
        try:
            await connection.open(self._recipe, self._code_digest)
        except NodeLostError:
            self._skip(node, connection.lost.result())
            await asyncio.sleep(_RETRY_SECONDS)
            return
        logger.info("Connected to the node %s, which has %g CPUs", node.address, node.cpus)
        self._connections[node] = connection
        self.skipped.pop(node, None)

        reason = await asyncio.shield(connection.lost)
        logger.info("Lost the node %s", node.address)
        self._last_loss_time = time.monotonic()
        self._emit(Notice(f"The worker {node.address} was lost: {reason}. Its episodes run again."))

    def _skip(self, node: Node, reason: str) -> None:
        # Ray goes on listing a dead node for a while, and the user has been told of its loss already.
        already_reported = node in self._connections or node in self.skipped
        if not already_reported:
            self._emit(Notice(f"The node {node.address} is skipped: {reason}."))
        self.skipped[node] = reason


def _join_cluster() -> None:
    address = os.environ.get("RAY_ADDRESS") or "auto"
    # "local" would start a new cluster, and a URL would use Ray Client.
    if address == "local" or "://" in address:
        raise UserError(f"RAY_ADDRESS is {address}, but must be the HOST:PORT of a cluster's head", _START_RAY)
    try:
        # Ray puts the working directory on the nodes' sys.path, so it must be a folder without modules.
        with chdir(PACKAGE / "templates"):
            ray.init(address, ignore_reinit_error=True, log_to_driver=False, logging_level=logging.CRITICAL)
    except AuthenticationError:
        fix = "Put the cluster's token in ~/.ray/auth_token, or in RAY_AUTH_TOKEN."
        raise UserError("the Ray cluster's token is missing or wrong", fix) from None
    except (ConnectionError, RuntimeError, ValueError, RayError) as error:
        first_sentence = str(error).partition(". ")[0]
        raise InfrastructureError(f"no Ray cluster can be joined: {first_sentence}", _START_RAY) from None


def _list_nodes() -> list[Node]:
    """Return the live nodes that have CPUs."""
    nodes = []
    for entry in ray.nodes():  # type: ignore[no-untyped-call]
        if entry["Alive"] and entry["Resources"].get("CPU"):
            nodes.append(Node(entry["NodeID"], entry["NodeManagerAddress"], entry["Resources"]["CPU"]))
    return nodes
