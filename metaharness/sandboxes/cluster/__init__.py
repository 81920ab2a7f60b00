"""The Ray executor. Harnesses' sandboxes start on the nodes of a cluster, and only their streams come back.

The driver is the machine on which the command runs. Model calls, grading and the archive stay there.

    sandbox.py    the `Sandbox` that the rest of the package sees
    node_pool.py  which nodes are in use, and which of them gets the next sandbox
    node.py       the driver's connection to one node
    actor.py      what runs on a node
    recipe.py     what a node is told, so that it opens the same sandbox as the driver
"""

import importlib.util
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from metaharness.core.errors import UserError
from metaharness.core.events import Activity, Listener
from metaharness.sandboxes.base import Sandbox

if TYPE_CHECKING:
    from metaharness.sandboxes.cluster.sandbox import ClusterSandbox

_RAY_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray's handler takes SIGTERM for a crash.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    # Without these two, Ray tries a cluster that is gone 20 times, for 40 seconds each.
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": "5",
}


async def on_cluster(local: Sandbox, project: Path, private: Collection[Path], emit: Listener) -> "ClusterSandbox":
    """Join the Ray cluster, and return a sandbox that runs on every node that can open the same one as `local`."""
    if not importlib.util.find_spec("ray"):
        raise UserError('executor = "ray" needs Ray', "Install metaharness with its extra: metaharness[ray]")
    for name, value in _RAY_DEFAULTS.items():
        os.environ.setdefault(name, value)
    # Under `uv run`, Ray would upload the working directory to every node, and the held-out data with it.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"

    # Ray reads the variables above when it is imported, so these imports come after them.
    from metaharness.sandboxes.cluster.node_pool import NodePool
    from metaharness.sandboxes.cluster.recipe import Recipe
    from metaharness.sandboxes.cluster.sandbox import ClusterSandbox

    emit(Activity("joining the Ray cluster"))
    pool = NodePool(Recipe.from_sandbox(local, project, private), emit)
    await pool.open()
    return ClusterSandbox(local, pool)
